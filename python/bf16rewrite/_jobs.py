"""Work on samples. Each function takes the options of its command, and those of a policy, as keywords.

`progress` shows a bar; by default, only on a terminal or in a notebook.
"""

import html
import importlib.util
import json
import warnings
from functools import cached_property
from typing import Any

from ._arrays import Array, Sample, add_arrays, read_arrays
from ._callbacks import Job, Metric, Samples, as_sequence
from ._model import Model, Source, calibrate, input_names, load
from ._native import Error, FilePath, UsageError, check, each_text, encode, ffi, lib, own, printable, text_of
from ._options import Policy, take_policy
from ._peer import time_against_onnxruntime


class Report:
    """What a command would print: `str` gives its text, and `figures` its JSON."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.passed = bool(lib.bf16r_report_passed(handle))
        self.figures: dict[str, Any] = json.loads(self._text("json") or "{}")
        is_warning = ffi.new("int *")
        self.remarks = []
        for remark in each_text(lib.bf16r_report_remark, handle, is_warning):
            self.remarks.append(printable(remark))
            if is_warning[0]:
                warnings.warn(self.remarks[-1], stacklevel=3)

    def _text(self, form: str) -> str | None:
        text = lib.bf16r_report_text(self._handle, encode(form))
        return text_of(text) if text else None

    def save(self, path: FilePath, form: str = "html") -> None:
        """As "text" or "json"; a comparison also as "html"."""
        check(lib.bf16r_report_save(self._handle, encode(form), encode(path)))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self._text("text") or ""

    def _repr_html_(self) -> str | None:
        """In a frame, so that the page's styles stay out of the notebook."""
        page = self._text("html")
        return (
            page and f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(page)}" width="100%" height="600"></iframe>'
        )


class Tuning(Report):
    def __init__(self, handle: Any, source: Model, policy: Any) -> None:
        super().__init__(handle)
        self._source, self._policy = source, policy

    @property
    def policy(self) -> Policy:
        """Raises if the limits were not met."""
        if self._policy is None:
            raise Error(f"no policy that was tried meets the limits\n{self}")
        policy = Policy()
        policy._handle = self._policy
        return policy

    @cached_property
    def model(self) -> Model:
        """The model, rewritten by that policy."""
        return self._source.rewrite(policy=self.policy)


class Training(Report):
    def __init__(self, handle: Any, model: Model) -> None:
        super().__init__(handle)
        self.model = model


def handle_of(policy: Policy | None) -> Any:
    return policy._handle if policy else ffi.NULL


def add_timing(job: Job, reference: Model, candidate: Model, sample: Sample, threads: int) -> list[str]:
    """Gives remarks. The comparison stands without a timing, and has the better words for a bad sample."""
    try:
        timing = time_against_onnxruntime(reference, candidate, sample, threads)
    except Exception as error:  # ONNX Runtime's have no base of their own
        return [printable(f"not timed against ONNX Runtime: {error}")]
    lib.bf16r_options_set_timing(job.options, encode(timing.peer), timing.peer_seconds, timing.own_seconds)
    return []


def compare(
    model: Source,
    samples: Samples,
    candidate: Source | None = None,
    *,
    metric: Metric | None = None,
    progress: bool | None = None,
    timing: bool = True,
    **options: Any,
) -> Report:
    """How far the model's rewrite, or a `candidate`, is from it. `metric` is as in `tune`.

    With `timing`, where ONNX Runtime is installed: also how much faster that runs than the model does there.
    """
    reference, listed, policy = load(model), as_sequence(samples), take_policy(options)
    if candidate is not None and policy:
        raise UsageError("give a candidate or a policy, not both")
    if policy:
        policy = calibrate(reference, policy, listed, {**options, "judged": True})
    other = reference.rewrite(policy=policy) if candidate is None else load(candidate)

    job = Job(options, progress)
    job.set_metric(metric, listed)
    is_timed = timing and not options.get("carry") and importlib.util.find_spec("onnxruntime")
    remarks = add_timing(job, reference, other, listed[0], int(options.get("threads") or 0)) if is_timed else []
    arguments = reference._handle, other._handle, job.samples(listed, input_names(reference))
    report = Report(*job.call(lib.bf16r_compare, *arguments, results=["report"]))
    report.remarks += remarks
    return report


def tune(
    model: Source, samples: Samples, *, metric: Metric | None = None, progress: bool | None = None, **options: Any
) -> Tuning:
    """Keeps in fp32 the cheapest nodes that meet the limits.

    `metric(outputs, sample)` scores one sample, and higher is better. `max_drop` limits how far its mean may fall.
    """
    source, listed, policy = load(model), as_sequence(samples), take_policy(options)
    job = Job(options, progress)
    job.set_metric(metric, listed)
    arguments = source._handle, handle_of(policy), job.samples(listed, input_names(source))
    tuned, report = job.call(lib.bf16r_tune, *arguments, results=["policy", "report"])
    return Tuning(report, source, tuned)


def take_precision(amp: bool, options: dict[str, Any]) -> Policy | None:
    return take_policy(options) or (Policy() if amp else None)


def gradients(
    model: Source, inputs: Sample, output_gradients: Sample | None = None, *, amp: bool = False, **options: Any
) -> dict[str, Array]:
    """Of the inputs and the weights; in mixed precision with `amp` or a policy. `output_gradients` default to ones."""
    source, policy = load(model), take_precision(amp, options)
    given = ffi.NULL
    if output_gradients is not None:
        given = own("arrays", lib.bf16r_arrays_new())
        add_arrays(given, output_gradients)

    job = Job(options, progress=False)
    arguments = source._handle, handle_of(policy), job.samples([inputs], input_names(source)), given
    arrays, report = job.call(lib.bf16r_gradients, *arguments, results=["arrays", "report"])
    Report(report)  # for its warnings
    return read_arrays(arrays)


def train(
    model: Source,
    data: Samples,
    validation: Samples | None = None,
    *,
    labels: str = "labels",
    amp: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Training:
    """Fine-tunes the weights. A sample holds many examples along its first axis, and their `labels`."""
    source, policy = load(model), take_precision(amp, options)
    job = Job({"labels": labels, **options}, progress)
    names = [*input_names(source), labels]
    held_out = ffi.NULL if validation is None else job.samples(as_sequence(validation), names)
    arguments = source._handle, handle_of(policy), job.samples(as_sequence(data), names), held_out
    trained, report = job.call(lib.bf16r_train, *arguments, results=["model", "report"])
    return Training(report, Model(trained))
