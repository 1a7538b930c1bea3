"""Export public pretrained decoders with their KV caches, into an ignored folder."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

from export_models import FOLDER
from samples import SENTENCES, Feeds, speech_features

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
WHISPER, T5 = "openai/whisper-tiny", "google-t5/t5-small"
PROMPT_LENGTH = 32


def encode(name: str, folder: Path) -> Feeds:
    """What an encoder gives its decoder, and the tokens with which that starts."""
    encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    start = [transformers.AutoConfig.from_pretrained(name).decoder_start_token_id]
    if name == WHISPER:
        feeds = {"input_features": speech_features()["input_features"][:1]}
        return {"prompt": np.array(start), "encoder_hidden_states": encoder.run(None, feeds)[0]}
    text = "translate English to German: " + " ".join(SENTENCES[:3])
    feeds = dict(transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="np"))
    return {
        "prompt": np.array(start),
        "encoder_hidden_states": encoder.run(None, feeds)[0],
        "encoder_attention_mask": feeds["attention_mask"],
    }


def save_start(name: str, folder: Path) -> None:
    """Writes start.npz: a prompt, an empty cache, and the encoder's part if there is one."""
    if (folder / "encoder_model.onnx").exists():
        start = encode(name, folder)
    else:
        ids = transformers.AutoTokenizer.from_pretrained(name)(" ".join(SENTENCES))["input_ids"]
        start = {"prompt": np.array(ids[:PROMPT_LENGTH])}
    for past in onnxruntime.InferenceSession(folder / "model.onnx").get_inputs():
        if past.name.startswith("past_key_values"):
            start[past.name] = np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
    np.savez(folder / "start.npz", allow_pickle=False, **start)


def with_optimum(name: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(name, folder, task=f"{task}-with-past", do_validation=False)
    if (folder / "decoder_model_merged.onnx").exists():
        (folder / "decoder_model_merged.onnx").rename(folder / "model.onnx")
        (folder / "decoder_model.onnx").unlink()
        (folder / "decoder_with_past_model.onnx").unlink()
    save_start(name, folder)


class WithFlatCache(torch.nn.Module):
    """A causal language model that takes and gives its cache as plain tensors, named as optimum names them."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = tensors
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        # The model's own way to a causal mask uses vmap, which TorchScript cannot trace.
        keys_at = torch.arange(mask.shape[1])
        visible = (keys_at <= keys_at[past[0].shape[2] :, None]) & mask[:, None, None].bool()
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        mask = bias if torch.jit.is_tracing() else mask
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def with_torch(name: str, folder: Path, dynamo: bool, opset: int) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    config, batch, tokens, past = model.config, 2, 5, 7
    caches = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "all_tokens"},
        "position_ids": {0: "batch", 1: "tokens"},
    }
    axes |= {f"past_key_values.{cache}": {0: "batch", 2: "past_tokens"} for cache in caches}
    arguments = (
        torch.ones(batch, tokens, dtype=torch.int64),
        torch.ones(batch, past + tokens, dtype=torch.int64),
        torch.arange(past, past + tokens).repeat(batch, 1),
        *(torch.zeros(batch, config.num_key_value_heads, past, config.head_dim) for _ in caches),
    )
    sizes: dict[str, Any] = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(
        WithFlatCache(model),
        arguments,
        folder / "model.onnx",
        input_names=list(axes),
        output_names=["logits", *(f"present.{cache}" for cache in caches)],
        dynamo=dynamo,
        opset_version=opset,
        **sizes,
    )
    save_start(name, folder)


def for_llama_cpp(name: str, folder: Path) -> None:
    """A Llama's matrices in bf16, without a tokeniser: the benchmark gives token ids."""
    import gguf

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for torch_name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if torch_name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, where transformers pairs the two halves of a head.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.BF16 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(torch_name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def for_genai(name: str, folder: Path) -> None:
    """As onnxruntime-genai's own builder writes it, in fp32. It needs a newer transformers than optimum allows."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-t", scratch, "transformers>=5"], check=True)
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", name, "-p", "fp32", "-e", "cpu"]
        builder += ["-o", str(folder), "-c", f"{scratch}/cache", "--extra_options", "hf_token=false"]
        subprocess.run(builder, env=os.environ | {"PYTHONPATH": scratch}, check=True)


EXPORTS: dict[str, Callable[[Path], None]] = {
    "smollm2": partial(with_optimum, SMOLLM2, "text-generation"),
    "smollm2-torchscript": partial(with_torch, SMOLLM2, dynamo=False, opset=17),
    "smollm2-dynamo": partial(with_torch, SMOLLM2, dynamo=True, opset=20),
    "smollm2-attention-op": partial(with_torch, SMOLLM2, dynamo=True, opset=23),
    "smollm2-gguf": partial(for_llama_cpp, SMOLLM2),
    "smollm2-genai": partial(for_genai, SMOLLM2),
    "gpt2": partial(with_optimum, GPT2, "text-generation"),
    "whisper-tiny": partial(with_optimum, WHISPER, "automatic-speech-recognition"),
    "t5-small": partial(with_optimum, T5, "text2text-generation"),
}


def ensure(name: str) -> Path:
    """The model's folder, which appears only once it is whole."""
    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as temporary:
            partial_folder = Path(temporary) / name
            partial_folder.mkdir()
            EXPORTS[name](partial_folder)
            partial_folder.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(EXPORTS)} (default: all)")
    for name in parser.parse_args().names or EXPORTS:
        print(ensure(name))


if __name__ == "__main__":
    main()
