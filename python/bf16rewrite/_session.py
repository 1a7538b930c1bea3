"""Running a model."""

import os
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import Array, Received, Sample, dense, describe, dtype_of
from ._model import TYPE_NAMES, Source, TensorInfo, load
from ._native import check, each_text, encode, lib, make, printable


class Session:
    """Runs a model as it is, like `onnxruntime.InferenceSession`. With `threads` 0, it uses the cores that are free.

    Calls from several threads take turns. To run side by side, give each thread a session of the same `Model`: they
    share its weights. Without a `seed`, each session's random ops draw other numbers.

    With `last_token`, a language model gives the scores of the last token alone, and does not compute the others.

    Further options, such as `to` and `weights_only`, are those of `Model.rewrite`, which is then applied first.
    """

    def __init__(
        self, model: Source, threads: int = 0, seed: int | None = None, last_token: bool = False, **options: Any
    ) -> None:
        self.model = load(model).rewrite(**options) if options else load(model)
        self._context = make("context", lib.bf16r_context_new, self.model._handle, threads)
        if last_token:
            check(lib.bf16r_context_set_option(self._context, b"last-token", 1))
        if seed is not None:
            lib.bf16r_context_set_seed(self._context, seed % 2**64)
        self._output_names = [output.name for output in self.get_outputs()]
        numbers = {name: number for number, name in TYPE_NAMES.items()}
        self._dtypes = {
            given.name: dtype_of(numbers[given.type]) for given in self.get_inputs() if given.type in numbers
        }
        self._inputs: dict[str, Array] = {}  # the library reads them in place
        self._warnings = 0
        self._lock = threading.Lock()
        _sessions.add(self)

    def get_inputs(self) -> list[TensorInfo]:
        return self.model.get_inputs()

    def get_outputs(self) -> list[TensorInfo]:
        return self.model.get_outputs()

    def run(self, output_names: Sequence[str] | None, input_feed: Sample) -> list[Array]:
        """The outputs of those names, or all. An array must have its input's type; a list is converted."""
        inputs = {
            name: dense(value if hasattr(value, "dtype") else np.asarray(value, self._dtypes.get(name)))
            for name, value in input_feed.items()
        }
        with self._lock:
            lib.bf16r_clear_inputs(self._context)
            self._inputs = inputs
            for name, array in inputs.items():
                check(lib.bf16r_set_input(self._context, *describe(name, array)))
            check(lib.bf16r_try(self._context))

            for warning in each_text(lib.bf16r_context_warning, self._context, first=self._warnings):
                self._warnings += 1
                warnings.warn(printable(warning), stacklevel=2)
            received = Received()
            outputs = [self._fetch(name, received) for name in output_names or self._output_names]
            lib.bf16r_commit(self._context)
            return outputs

    def _fetch(self, name: str, received: Received) -> Array:
        check(lib.bf16r_get_output(self._context, encode(name), *received.outputs))
        return received.copy()

    def carry(self, pairs: Mapping[str, str]) -> None:
        """Makes outputs the next run's inputs, as in {"present.*": "past_key_values.*"}.

        A cache then grows in place. Leave it out of `output_names`, or it is copied at each run.
        """
        with self._lock:
            for output, carried in pairs.items():
                check(lib.bf16r_carry(self._context, encode(output), encode(carried)))

    def reset(self) -> None:
        """Starts the carried inputs anew."""
        with self._lock:
            lib.bf16r_reset(self._context)


def _renew_locks() -> None:
    """The thread that held one is not in the child."""
    for session in _sessions:
        session._lock = threading.Lock()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)
