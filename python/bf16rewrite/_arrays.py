"""NumPy's arrays as the library's, and back."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import UsageError, check, each_text, encode, ffi, lib

Array: TypeAlias = NDArray[Any]
Sample = Mapping[str, ArrayLike]

# NumPy's names, by ONNX's numbers.
TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
NUMBERS = {name: number for number, name in TYPES.items()}


@cache
def dtype_of(number: int) -> np.dtype[Any]:
    if TYPES[number] != "bfloat16":
        return np.dtype(TYPES[number])
    # It takes half a second and 15 MB to load, so only those who use it pay.
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


@cache
def number_of(dtype: np.dtype[Any]) -> int | None:
    return NUMBERS.get(dtype.name)


def dense(value: ArrayLike) -> Array:
    """The array itself if it lies as the library reads it, and else a copy."""
    array = np.asarray(value)
    return np.require(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, "CA")


def describe(name: str, array: Array) -> tuple[Any, ...]:
    """A dense array as the library's parameters: name, type, rank, dims and data."""
    if not number_of(array.dtype):
        raise UsageError(f'"{name}" is an array of {array.dtype}, which no model can take')
    return encode(name), number_of(array.dtype), array.ndim, array.shape, ffi.cast("void *", array.ctypes.data)


class Received:
    """Where the library describes an array of its own."""

    def __init__(self) -> None:
        self.outputs = tuple(map(ffi.new, ("bf16r_type *", "int *", "const int64_t **", "const void **")))

    def copy(self) -> Array:
        number, rank, dims, data = (output[0] for output in self.outputs)
        shape, dtype = ffi.unpack(dims, rank) if rank else [], dtype_of(number)
        array = np.empty(shape, dtype)
        ffi.memmove(ffi.cast("void *", array.ctypes.data), data, math.prod(shape) * dtype.itemsize)
        return array


def add_arrays(handle: Any, sample: Sample) -> None:
    for name, value in sample.items():
        array = dense(value)
        check(lib.bf16r_arrays_add(handle, *describe(name, array)))


def read_arrays(handle: Any) -> dict[str, Array]:
    received = Received()
    return {name: received.copy() for name in each_text(lib.bf16r_arrays_get, handle, *received.outputs)}
