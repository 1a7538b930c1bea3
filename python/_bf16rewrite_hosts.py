"""Puts the provider into sessions whose makers do not ask for it, in onnxruntime and in onnxruntime-genai.

`bf16rewrite exec` loads this into every Python process that it leads to. So it lies outside the package, and needs
nothing but the standard library.
"""

import contextlib
import contextvars
import functools
import importlib.abc
import importlib.util
import json
import os
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

PROVIDER = "Bf16RewriteExecutionProvider"
LIBRARY = Path(__file__).resolve().with_name("bf16rewrite") / "native" / "libbf16rewrite_provider.so"
OPTIONS_VARIABLE = "BF16REWRITE_EXEC"
OLDEST_ONNXRUNTIME = (1, 25)
# Azure's provider runs only its own remote calls, and stands first in every list of the available ones.
ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider", PROVIDER}
NO_POLICY = {"threads", "explain", "report", "take_all", "rewrite"}

Options = dict[str, str]

_lock = threading.RLock()
_switches: list[Options] = []  # the last is in force
_hooked: set[str] = set()
_is_exempt = contextvars.ContextVar("is_exempt", default=False)


def complaint_about(onnxruntime: ModuleType) -> str | None:
    if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2])) >= OLDEST_ONNXRUNTIME:
        return None
    return (
        f"onnxruntime {onnxruntime.__version__} would ignore this provider and run in fp32; "
        "run: pip install 'onnxruntime>=1.25'"
    )


def register(onnxruntime: ModuleType) -> None:
    with _lock:
        if all(device.ep_name != PROVIDER for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(PROVIDER, str(LIBRARY))


def options_in_force() -> Options | None:
    with _lock:
        return _switches[-1] if _switches and not _is_exempt.get() else None


def wrap(owner: type, method: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the method's place, and is given the method before its other arguments."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, method)
        setattr(owner, method, functools.wraps(original)(lambda *some, **named: wrapper(original, *some, **named)))

    return replace


def name_of(provider: Any) -> Any:
    return provider[0] if isinstance(provider, tuple) else provider


def gains_provider(onnxruntime: ModuleType, settings: Any, providers: Sequence[Any] | None) -> bool:
    """Whether the session would run on the CPU without us, and could run with us."""
    names, available = list(map(name_of, providers or [])), onnxruntime.get_available_providers()
    if names[:1] == [PROVIDER] or any(name in available and name not in ON_THE_CPU for name in names):
        return False
    if settings and not names and settings.has_providers():
        return False

    saves = settings and settings.optimized_model_filepath
    obstacle = "a session that saves its optimised model cannot use the provider" if saves else None
    if obstacle := obstacle or complaint_about(onnxruntime):
        warnings.warn(f"bf16rewrite: {obstacle}", stacklevel=5)
    return not obstacle


@contextlib.contextmanager
def with_original(options: Options, source: Any) -> Iterator[Options]:
    """A policy speaks of the user's file, and ONNX Runtime shows us only what it has made of a model's bytes."""
    if not isinstance(source, bytes) or options.keys() <= NO_POLICY:
        yield options
        return
    with open(os.memfd_create("model"), "wb") as file:
        file.write(source)
        file.flush()
        yield {"original": f"/proc/self/fd/{file.fileno()}"} | options


def with_ours_first(options: Options, providers: Sequence[Any] | None, each: Sequence[Any] | None) -> tuple[Any, Any]:
    """The providers and their options, in whichever of its two forms the caller has used."""
    providers = list(providers or ["CPUExecutionProvider"])
    others = [index for index, provider in enumerate(providers) if name_of(provider) != PROVIDER]
    if each is None or len(each) != len(providers):
        return [(PROVIDER, options), *(providers[index] for index in others)], each or None
    return [PROVIDER, *(providers[index] for index in others)], [options, *(each[index] for index in others)]


def hook_onnxruntime(onnxruntime: ModuleType) -> None:
    @contextlib.contextmanager
    def chosen(source: Any, settings: Any, providers: Any, each: Any) -> Iterator[tuple[Any, Any]]:
        options = options_in_force()
        if options is None or not gains_provider(onnxruntime, settings, providers):
            yield providers, each
            return
        register(onnxruntime)
        with with_original(options, source) as complete:
            yield with_ours_first(complete, providers, each)

    @wrap(onnxruntime.InferenceSession, "__init__")
    def create(
        original: Any,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **more: Any,
    ) -> None:
        with chosen(path_or_bytes, sess_options, providers, provider_options) as lists:
            original(session, path_or_bytes, sess_options, *lists, **more)

    @wrap(onnxruntime.InferenceSession, "set_providers")
    def recreate(original: Any, session: Any, providers: Any = None, provider_options: Any = None) -> None:
        # The session's options hold its present providers by now, so they say nothing of the user's wish.
        with chosen(None, None, providers, provider_options) as lists:
            original(session, *lists)


def names_no_provider(settings: Any) -> bool:
    """Of genai_config.json, or a part of it."""
    if isinstance(settings, dict):
        return not settings.get("provider_options") and all(map(names_no_provider, settings.values()))
    return not isinstance(settings, list) or all(map(names_no_provider, settings))


def hook_genai(genai: ModuleType) -> None:
    on_the_cpu: weakref.WeakSet[Any] = weakref.WeakSet()  # a Config does not tell its providers
    register_once = functools.cache(lambda: genai.register_execution_provider_library(PROVIDER, str(LIBRARY)))

    @wrap(genai.Config, "__init__")
    def read(original: Any, config: Any, folder: str) -> None:
        original(config, folder)
        with contextlib.suppress(OSError, ValueError):
            if names_no_provider(json.loads(Path(folder, "genai_config.json").read_bytes())):
                on_the_cpu.add(config)

    @wrap(genai.Config, "clear_providers")
    def clear(original: Any, config: Any) -> None:
        original(config)
        on_the_cpu.add(config)

    @wrap(genai.Config, "append_provider")
    def append(original: Any, config: Any, provider: str) -> None:
        original(config, provider)
        if provider.lower() != "cpu":
            on_the_cpu.discard(config)

    @wrap(genai.Model, "__init__")
    def load(original: Any, model: Any, source: Any) -> None:
        options = options_in_force()
        config = genai.Config(source) if options is not None and isinstance(source, str) else source
        if options is None or config not in on_the_cpu:
            original(model, source)
            return

        # The program may have registered it too, which is the one way in which this fails and the provider is there.
        with contextlib.suppress(RuntimeError):
            register_once()
        config.clear_providers()
        config.append_provider(PROVIDER)
        for name, value in options.items():
            config.set_provider_option(PROVIDER, name, value)
        try:
            original(model, config)
        finally:
            config.clear_providers()


HOOKS = {"onnxruntime": hook_onnxruntime, "onnxruntime_genai": hook_genai}


def hook(name: str, module: ModuleType) -> None:
    with _lock:
        if name not in _hooked:
            _hooked.add(name)
            HOOKS[name](module)


class ImportWatcher(importlib.abc.MetaPathFinder):
    """Hooks a host once it has been imported."""

    def __init__(self) -> None:
        self.searching = threading.local()

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in HOOKS or getattr(self.searching, "name", None) == name:
            return None
        self.searching.name = name
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching.name = None
        if not spec or not spec.loader:
            return spec

        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                hook(name, module)

        spec.loader.exec_module = execute_and_hook
        return spec


def switch_on(options: Options) -> None:
    """The hooks stay once they are in, and do nothing while no switch is on."""
    with _lock:
        _switches.append(options)
        if not any(isinstance(finder, ImportWatcher) for finder in sys.meta_path):
            sys.meta_path.insert(0, ImportWatcher())
        for name in HOOKS.keys() & sys.modules.keys():
            hook(name, sys.modules[name])


def switch_off(options: Options) -> None:
    """Blocks in several threads may end in any order."""
    with _lock:
        _switches[:] = [other for other in _switches if other is not options]


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    """For the calling thread alone."""
    token = _is_exempt.set(True)
    try:
        yield
    finally:
        _is_exempt.reset(token)
