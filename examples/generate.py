"""Generating text on the provider. It needs: pip install 'optimum-onnx[onnxruntime]'"""

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

import bf16rewrite

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = ORTModelForCausalLM.from_pretrained(NAME, export=True, provider=bf16rewrite.register())

question = [{"role": "user", "content": "What is the capital of France?"}]
prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=24)[0]))
