"""One long call into the library, which calls back for samples, scores and progress."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from ._arrays import Array, Sample, add_arrays, read_arrays
from ._native import UsageError, check, ffi, lib, own, text_of
from ._options import make_options

Metric = Callable[[dict[str, Array], Any], float]
Samples = Iterable[Sample] | Sample
CANCEL = 1


def as_sequence(samples: Samples) -> Sequence[Sample]:
    """Each sample is read several times, so a generator is kept in memory. A dataset is read by index."""
    if isinstance(samples, Mapping):
        return [samples]
    listed: Any = samples if hasattr(samples, "__len__") and hasattr(samples, "__getitem__") else list(samples)
    if not len(listed):
        raise UsageError("there are no samples")
    return listed


class Job:
    """An exception in a callback, Ctrl-C too, cancels the call and is raised again after it."""

    def __init__(self, options: Mapping[str, Any], progress: bool | None) -> None:
        self.options = make_options(options)
        self.exception: BaseException | None = None
        self._callbacks: list[Any] = []
        self._progress = progress
        lib.bf16r_options_set_progress(self.options, self._callback("bf16r_progress", self._show), ffi.NULL)

    def _callback(self, kind: str, function: Callable[..., None]) -> Any:
        def call(_argument: Any, *arguments: Any) -> int:
            function(*arguments)
            return 0

        def keep(_kind: Any, exception: BaseException, _traceback: Any) -> None:
            self.exception = exception

        self._callbacks.append(ffi.callback(f"{kind} *", call, error=CANCEL, onerror=keep))
        return self._callbacks[-1]

    def _show(self, event: int, text: Any, done: float) -> None:
        if event == lib.BF16R_STATUS:
            self._bar.set_description_str(text_of(text), refresh=False)
            self._bar.update(max(done, 0) - self._bar.n)
        elif event == lib.BF16R_PLAN or not self._bar.disable:
            self._bar.write(text_of(text))

    def samples(self, samples: Sequence[Sample], names: Collection[str]) -> Any:
        """Only the arrays of these names go in; the rest of a sample is the metric's."""

        def read(index: int, arrays: Any) -> None:
            sample = samples[index]
            if not isinstance(sample, Mapping):
                raise UsageError(f"sample {index} is a {type(sample).__name__}, and must be a dict of arrays")
            add_arrays(arrays, {name: sample[name] for name in names if name in sample})

        handle = own("samples", lib.bf16r_samples_new())
        lib.bf16r_samples_set_reader(handle, len(samples), self._callback("bf16r_sample_reader", read), ffi.NULL)
        return handle

    def set_metric(self, metric: Metric | None, samples: Sequence[Sample]) -> None:
        if metric is None:
            return

        def score(index: int, outputs: Any, result: Any) -> None:
            result[0] = float(metric(read_arrays(outputs), samples[index]))

        lib.bf16r_options_set_metric(self.options, self._callback("bf16r_metric", score), ffi.NULL)

    def call(self, function: Callable[..., Any], *arguments: Any, results: Sequence[str]) -> list[Any]:
        """Gives the handles of those kinds, which follow the options among the function's parameters."""
        from tqdm.auto import tqdm

        made = [ffi.new(f"bf16r_{kind} **") for kind in results]
        disable = None if self._progress is None else not self._progress
        with tqdm(total=1, leave=False, disable=disable, miniters=0, bar_format="{l_bar}{bar}| {elapsed}") as self._bar:
            error = function(*arguments, self.options, *made)

        handles = [own(kind, pointer[0]) if pointer[0] else None for kind, pointer in zip(results, made, strict=True)]
        if self.exception:
            lib.bf16r_error_free(error)
            raise self.exception
        check(error)
        return handles
