"""NumPy's arrays as the library's, and back."""

import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import UsageError, check, each_text, encode, ffi, lib

Array = NDArray[Any]
Sample = Mapping[str, ArrayLike]

# By ONNX's number: ONNX Runtime's name, and NumPy's type.
TYPES = {
    1: ("float", np.float32), 2: ("uint8", np.uint8), 3: ("int8", np.int8), 4: ("uint16", np.uint16), 5: ("int16", np.int16),
    6: ("int32", np.int32), 7: ("int64", np.int64), 9: ("bool", np.bool_), 10: ("float16", np.float16), 11: ("double", np.float64),
    12: ("uint32", np.uint32), 13: ("uint64", np.uint64), 16: ("bfloat16", ml_dtypes.bfloat16),
}
NUMBERS = {np.dtype(dtype): number for number, (_, dtype) in TYPES.items()}


def dense(value: ArrayLike) -> Array:
    """The array itself if it lies as the library reads it, and else a copy."""
    array = np.asarray(value)
    return np.require(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, "CA")


def describe(name: str, array: Array) -> tuple[Any, ...]:
    """A dense array as the library's parameters: name, type, rank, dims and data."""
    if array.dtype not in NUMBERS:
        raise UsageError(f'"{name}" is an array of {array.dtype}, which no model can take')
    return encode(name), NUMBERS[array.dtype], array.ndim, array.shape, ffi.cast("void *", array.ctypes.data)


class Received:
    """Where the library describes an array of its own."""

    def __init__(self) -> None:
        self.outputs = tuple(map(ffi.new, ("bf16r_type *", "int *", "const int64_t **", "const void **")))

    def copy(self) -> Array:
        number, rank, dims, data = (output[0] for output in self.outputs)
        shape, dtype = ffi.unpack(dims, rank) if rank else [], np.dtype(TYPES[number][1])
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
