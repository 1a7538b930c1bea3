"""Models: loading, rewriting, explaining and saving."""

import json
import os
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

from ._arrays import TYPES
from ._callbacks import Job, Samples, as_sequence
from ._native import FilePath, check, each_text, encode, ffi, lib, make, make_text, printable, text_of
from ._options import Policy, make_options, take_policy

RENAMED = {"float32": "float", "float64": "double"}
TYPE_NAMES = {number: f"tensor({RENAMED.get(name, name)})" for number, name in TYPES.items()}


class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


def describe_tensor(name: str, number: int, rank: int, dims: Any, symbols: Any) -> TensorInfo:
    shape: list[int | str | None] = []
    for axis in range(rank):
        symbol = text_of(symbols[axis]) if symbols and symbols[axis] else None
        shape.append(dims[axis] if dims[axis] >= 0 else symbol)
    return TensorInfo(name, TYPE_NAMES.get(number, "other"), shape)


class Model:
    """A model never changes: `rewrite` gives a new one. Get the first from `load`."""

    def __init__(self, handle: Any, path: str | None = None) -> None:
        self._handle = handle
        self._path = path

    def rewrite(self, *, samples: Samples | None = None, **options: Any) -> "Model":
        """The model in mixed precision. It takes each policy option, `policy`, `opset` and `simulate`.

        `samples` give the means by which biases are corrected or, for `to="fp16"`, the tensors' ranges.
        """
        policy = take_policy(options) or Policy()
        if samples is not None:
            policy = calibrate(self, policy, samples, {})
        rewritten = Model(make("model", lib.bf16r_convert, self._handle, policy._handle, make_options(options)))
        for warning in each_text(lib.bf16r_model_warning, rewritten._handle):
            warnings.warn(printable(warning), stacklevel=2)
        return rewritten

    def explain(self) -> dict[str, Any]:
        """Every decision and cast of a rewritten model, with its reason."""
        return json.loads(make_text(lib.bf16r_explain, self._handle, b"json"))

    def summary(self) -> str:
        """What the rewrite did, in a few lines."""
        return make_text(lib.bf16r_explain, self._handle, b"summary")

    def why(self, name: str) -> str:
        """The chain of reasons for one node or tensor of a rewritten model."""
        return make_text(lib.bf16r_why, self._handle, encode(name))

    def save(self, path: FilePath) -> None:
        """The suffix, .onnx or .xml, chooses the format."""
        check(lib.bf16r_model_save(self._handle, encode(path)))

    def to_bytes(self) -> bytes:
        """As ONNX, in one piece."""
        data, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.bf16r_model_save_memory(self._handle, data, size))
        with ffi.gc(data[0], lib.bf16r_free) as owned:
            return ffi.buffer(owned, size[0])[:]

    def _as_onnx(self) -> str | bytes:
        """As ONNX Runtime takes it."""
        return self._path if self._path and self._path.endswith(".onnx") else self.to_bytes()

    def get_inputs(self) -> list[TensorInfo]:
        """Those without a default."""
        fields, has_default = type_fields(), ffi.new("int *")
        inputs = []
        for index, name in enumerate(each_text(lib.bf16r_model_input, self._handle)):
            check(lib.bf16r_model_input_type(self._handle, index, *fields, has_default))
            if not has_default[0]:
                inputs.append(describe_tensor(name, *(field[0] for field in fields)))
        return inputs

    def get_outputs(self) -> list[TensorInfo]:
        fields = type_fields()
        outputs = []
        for index, name in enumerate(each_text(lib.bf16r_model_output, self._handle)):
            check(lib.bf16r_model_output_type(self._handle, index, *fields))
            outputs.append(describe_tensor(name, *(field[0] for field in fields)))
        return outputs

    def __str__(self) -> str:
        return make_text(lib.bf16r_explain, self._handle, b"info")


def input_names(model: Model) -> list[str]:
    return list(each_text(lib.bf16r_model_input, model._handle))


def calibrate(model: Model, policy: Policy, samples: Samples, options: dict[str, Any]) -> Policy:
    job, calibrated = Job(options, progress=False), Policy()
    arguments = model._handle, policy._handle, job.samples(as_sequence(samples), input_names(model))
    calibrated._handle, _ = job.call(lib.bf16r_calibrate, *arguments, results=["policy", "report"])
    return calibrated


def type_fields() -> tuple[Any, ...]:
    return tuple(map(ffi.new, ("bf16r_type *", "int *", "const int64_t **", "const char *const **")))


Source = Model | FilePath | bytes | bytearray | memoryview | Serializable


def load(source: Source) -> Model:
    """From a path, from bytes, or from an `onnx.ModelProto`. If the file is overwritten, what still needs it raises."""
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return Model(make("model", lib.bf16r_model_load, encode(source)), os.path.abspath(os.fsdecode(source)))
    data = ffi.from_buffer(source if isinstance(source, bytes | bytearray | memoryview) else source.SerializeToString())
    return Model(make("model", lib.bf16r_model_load_memory, data, len(data)))
