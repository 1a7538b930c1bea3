"""As much of the C library as the benchmarks need. Import it before NumPy, which would load an older libstdc++."""

import ctypes
import os
from pathlib import Path
from typing import Any

LIBRARY = ctypes.CDLL(os.environ["BF16REWRITE_LIBRARY"])

import numpy as np  # noqa: E402

TYPES = {"float32": 1, "int64": 7, "bool": 9}
LIBRARY.bf16r_error_message.restype = ctypes.c_char_p
LIBRARY.bf16r_model_input.restype = LIBRARY.bf16r_model_output.restype = ctypes.c_char_p


def call(name: str, *arguments: Any) -> None:
    function = getattr(LIBRARY, f"bf16r_{name}")
    function.restype = ctypes.c_void_p
    if error := function(*(word.encode() if isinstance(word, str) else word for word in arguments)):
        raise RuntimeError(LIBRARY.bf16r_error_message(ctypes.c_void_p(error)).decode())


class Context:
    """A model in bf16, and one context of it."""

    def __init__(self, path: Path, threads: int) -> None:
        source, model, self.handle = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        call("model_load", str(path), ctypes.byref(source))
        call("rewrite", source, None, ctypes.byref(model))
        call("context_new", model, threads, ctypes.byref(self.handle))
        self.inputs = self._names(LIBRARY.bf16r_model_input, model)
        self.outputs = self._names(LIBRARY.bf16r_model_output, model)
        self._dims, self._rank, self._data = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_int(), ctypes.c_void_p()

    @staticmethod
    def _names(function: Any, model: ctypes.c_void_p) -> list[str]:
        names: list[str] = []
        while name := function(model, ctypes.c_size_t(len(names))):
            names.append(name.decode())
        return names

    def carry(self, output: str, to: str) -> None:
        call("carry", self.handle, output, to)

    def reset(self) -> None:
        LIBRARY.bf16r_reset(self.handle)

    def run(self, feeds: dict[str, np.ndarray]) -> None:
        for name, array in feeds.items():
            data = ctypes.c_void_p(array.ctypes.data)
            call("set_input", self.handle, name, TYPES[array.dtype.name], array.ndim, array.ctypes.shape, data)
        call("run", self.handle)

    def _get(self, output: str) -> None:
        places = (ctypes.byref(place) for place in (self._rank, self._dims, self._data))
        call("get_output", self.handle, output, None, *places)

    def result(self, output: str) -> np.ndarray:
        """A view of an fp32 result, until the next run."""
        self._get(output)
        floats = ctypes.cast(self._data, ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(floats, self._dims[: self._rank.value])

    def feed_back(self, output: str, to: str) -> None:
        self._get(output)
        call("set_input", self.handle, to, TYPES["float32"], self._rank, self._dims, self._data)
