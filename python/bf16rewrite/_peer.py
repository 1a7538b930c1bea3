"""How much faster a model runs here than where it runs today."""

import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import _bf16rewrite_hosts as hosts

from ._arrays import Sample
from ._model import Model
from ._session import Session

TURNS = 3
# In seconds. ONNX Runtime's threads spin for 50 ms after a run, and would slow the other side's turn.
SHORTEST_TURN, REST = 0.02, 0.06


class Timing(NamedTuple):
    peer: str
    peer_seconds: float
    own_seconds: float


def time_turn(run: Callable[[], Any]) -> list[float]:
    time.sleep(REST)
    run()
    times: list[float] = []
    while sum(times) < SHORTEST_TURN:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def time_in_turns(runs: Sequence[Callable[[], Any]]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(TURNS):
        for run, own in zip(runs, times, strict=True):
            own += time_turn(run)
    return list(map(statistics.median, times))


def time_against_onnxruntime(reference: Model, candidate: Model, sample: Sample, threads: int) -> Timing:
    """The reference on ONNX Runtime's CPU provider, and the candidate in a `Session`."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4
    with hosts.switched_off():
        theirs = onnxruntime.InferenceSession(reference._as_onnx(), settings, providers=["CPUExecutionProvider"])
    ours = Session(candidate, threads)

    names = [given.name for given in theirs.get_inputs() + theirs.get_overridable_initializers()]
    feed = {name: sample[name] for name in names if name in sample}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the comparison gives them too
        seconds = time_in_turns([lambda: theirs.run(None, feed), lambda: ours.run(None, feed)])
    return Timing(f"ONNX Runtime {onnxruntime.__version__}", *seconds)
