"""The C library: its errors, its handles and its strings."""

import os
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ._declarations import ffi

NATIVE = Path(__file__).resolve().with_name("native")
# Binding now keeps all OpenMP calls with one runtime, even if PyTorch brings another later.
lib = ffi.dlopen(str(NATIVE / "libbf16rewrite.so.0"), os.RTLD_NOW)

FilePath = str | os.PathLike[str]


class Error(Exception):
    """A file or an input is wrong, or cannot be read or written."""


class UnsupportedError(Error):
    """Valid, but beyond what is implemented."""


class UsageError(Error, ValueError):
    """An option or an argument is wrong."""


def encode(text: FilePath) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise UsageError(f"{text!r} holds a NUL")
    return encoded


def text_of(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def take_text(pointer: Any) -> str:
    return text_of(ffi.gc(pointer, lib.bf16r_free))


def printable(text: str) -> str:
    """Names come from strangers' files."""
    return take_text(lib.bf16r_printable(encode(text)))


def check(error: Any) -> None:
    if not error:
        return
    kind = {lib.BF16R_UNSUPPORTED: UnsupportedError, lib.BF16R_USAGE: UsageError}.get(
        lib.bf16r_error_cause(error), Error
    )
    message = printable(text_of(lib.bf16r_error_message(error)))
    lib.bf16r_error_free(error)
    raise kind(message)


def own(kind: str, pointer: Any) -> Any:
    """A handle, such as a "model", that is freed when it is collected."""
    return ffi.gc(pointer, getattr(lib, f"bf16r_{kind}_free"))


def make(kind: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The handle that a function gives through its last parameter."""
    made = ffi.new(f"bf16r_{kind} **")
    check(function(*arguments, made))
    return own(kind, made[0])


def make_text(function: Callable[..., Any], *arguments: Any) -> str:
    made = ffi.new("char **")
    check(function(*arguments, made))
    return take_text(made[0])


def each_text(function: Callable[..., Any], handle: Any, *outputs: Any, first: int = 0) -> Iterator[str]:
    """What a function gives for each index, until it gives NULL."""
    for index in count(first):
        text = function(handle, index, *outputs)
        if not text:
            return
        yield text_of(text)
