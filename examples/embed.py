"""Sentence embeddings on the provider. It needs: pip install 'sentence-transformers[onnx]'"""

from sentence_transformers import SentenceTransformer

import bf16rewrite

settings = {"provider": bf16rewrite.register(), "export": True}
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx", model_kwargs=settings)

vectors = model.encode(["The harbour was quiet.", "No boat moved that morning.", "Prices rose for a third month."])
print(model.similarity(vectors, vectors))
