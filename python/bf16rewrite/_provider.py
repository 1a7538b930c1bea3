"""The execution provider for ONNX Runtime."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import _bf16rewrite_hosts as hosts

from ._native import UnsupportedError, UsageError
from ._options import Policy

PROVIDER = hosts.PROVIDER


class RegisteredName(str):
    """A worker process that is sent this name registers the provider as it receives it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return register, ()


def register() -> str:
    """Makes the provider known to ONNX Runtime, and gives its name, for `providers=[...]`."""
    import onnxruntime

    if complaint := hosts.complaint_about(onnxruntime):
        raise UnsupportedError(complaint)
    hosts.register(onnxruntime)
    return RegisteredName(PROVIDER)


def library_path() -> str:
    """The provider's file, for hosts that register it themselves: onnxruntime-genai, C, C# and Java."""
    return str(hosts.LIBRARY)


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


@contextlib.contextmanager
def provider_options(options: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Keywords as ONNX Runtime passes them on. They hold for as long as the block lasts."""
    texts = {name: as_text(value) for name, value in options.items() if value is not None}
    if not isinstance(options.get("policy"), Policy):
        yield texts
        return
    with tempfile.TemporaryDirectory() as folder:
        options["policy"].save(Path(folder, "policy.xml"))
        yield texts | {"policy": str(Path(folder, "policy.xml"))}


@contextlib.contextmanager
def enabled(**options: Any) -> Iterator[None]:
    """Sessions that are made inside, on any thread, and that would run on the CPU get the provider first."""
    with provider_options(options) as texts:
        hosts.switch_on(texts)
        try:
            yield
        finally:
            hosts.switch_off(texts)


class Placement:
    """What the provider has taken of a session, and what it has left and why. `figures` has it as JSON does."""

    def __init__(self, figures: dict[str, Any]) -> None:
        self.figures = figures

    def __repr__(self) -> str:
        return "\n".join(self.figures["summary"])


def placement(session: Any) -> Placement:
    """Of an `onnxruntime.InferenceSession`."""
    if PROVIDER not in session.get_providers():
        raise UsageError(f"the session's providers are {', '.join(session.get_providers())}, and ours is not one")
    with open(os.memfd_create("placement"), "rb") as file:
        session.set_ep_dynamic_options({f"ep.{PROVIDER}.report": f"/proc/self/fd/{file.fileno()}"})
        return Placement(json.load(file))
