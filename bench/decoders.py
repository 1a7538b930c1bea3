"""Each runtime as a decoder: it takes some more tokens, and gives the logits of the last."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from peer import SESSIONS

Feeds = dict[str, np.ndarray]
PAST, PRESENT = "past_key_values.", "present."


class Decoder(Protocol):
    def reset(self) -> None: ...
    def step(self, tokens: list[int]) -> np.ndarray: ...


class OnnxDecoder:
    """Makes the inputs of an exported decoder, but for its cache. `given` has an empty cache and the encoder's part."""

    def __init__(self, given: Feeds, inputs: list[str]) -> None:
        self.empty = {name: array for name, array in given.items() if name.startswith(PAST)}
        self.encoder = {name: array for name, array in given.items() if name.startswith("encoder")}
        self.inputs, self.length, self.cache = inputs, 0, dict(self.empty)

    def reset(self) -> None:
        self.length, self.cache = 0, dict(self.empty)

    def feeds(self, tokens: list[int]) -> Feeds:
        positions = np.arange(self.length, self.length + len(tokens))
        feeds = self.encoder | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length + len(tokens)), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([self.length > 0]),
        }
        self.length += len(tokens)
        return {name: array for name, array in feeds.items() if name in self.inputs}

    def keep(self, results: Feeds) -> np.ndarray:
        """A merged decoder gives empty tensors for the encoder's cache once it has one."""
        for name, array in results.items():
            if name.startswith(PRESENT) and array.size:
                self.cache[name.replace(PRESENT, PAST)] = array
        return results["logits"][0, -1]


class Ours(OnnxDecoder):
    def __init__(self, kind: str, folder: Path, given: Feeds, threads: int) -> None:
        self.session = SESSIONS[kind](folder / "model.onnx", threads)
        self.session.carry({PRESENT + "*": PAST + "*"})
        super().__init__(given, [tensor.name for tensor in self.session.get_inputs()])

    def reset(self) -> None:
        super().reset()
        self.session.reset()

    def step(self, tokens: list[int]) -> np.ndarray:
        return self.session.run(["logits"], self.feeds(tokens))[0][0, -1]


class OnnxRuntime(OnnxDecoder):
    """The caller feeds the cache back."""

    def __init__(self, kind: str, folder: Path, given: Feeds, threads: int) -> None:
        self.session = SESSIONS[kind](folder / "model.onnx", threads)
        self.outputs = [tensor.name for tensor in self.session.get_outputs()]
        super().__init__(given, [tensor.name for tensor in self.session.get_inputs()])

    def step(self, tokens: list[int]) -> np.ndarray:
        return self.keep(dict(zip(self.outputs, self.session.run(None, self.feeds(tokens) | self.cache), strict=True)))


class OpenVino(OnnxDecoder):
    def __init__(self, folder: Path, given: Feeds, threads: int) -> None:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        model = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
        self.request = model.create_infer_request()
        super().__init__(given, [port.any_name for port in model.inputs])

    def step(self, tokens: list[int]) -> np.ndarray:
        results = self.request.infer(self.feeds(tokens) | self.cache, share_inputs=True)
        return self.keep({port.any_name: array for port, array in results.items()})


class LlamaCpp:
    """With its default cache, in f16. Like ours, it computes the logits of a prompt's last token only."""

    def __init__(self, folder: Path, given: Feeds, threads: int) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        llama_cpp.llama_backend_init()
        path = folder.with_name(f"{folder.name}-gguf") / "model.gguf"
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 2304, threads, threads
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def step(self, tokens: list[int]) -> np.ndarray:
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        if self.api.llama_decode(self.context, self.api.llama_batch_get_one(ids, len(tokens))):
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits_ith(self.context, -1), [self.vocabulary])


DECODERS: dict[str, Callable[[Path, Feeds, int], Decoder]] = {
    "ours": partial(Ours, "last-token"),
    "weights-only": partial(Ours, "weights-only"),
    "provider": partial(OnnxRuntime, "provider"),
    "onnxruntime": partial(OnnxRuntime, "onnxruntime"),
    "openvino": OpenVino,
    "llama.cpp": LlamaCpp,
}
