"""Python runs this at its start, in each process under `bf16rewrite exec`, which puts this folder on PYTHONPATH."""

import importlib.util
import json
import os
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))


def switch_on() -> None:
    """By its path, since this Python may be another than the one that has the package."""
    name = "_bf16rewrite_hosts"
    spec: Any = importlib.util.spec_from_file_location(name, os.path.join(HERE, "..", "..", f"{name}.py"))
    hosts = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hosts)
    if hosts.OPTIONS_VARIABLE in os.environ:
        hosts.switch_on(json.loads(os.environ[hosts.OPTIONS_VARIABLE]))


def run_the_hidden_one() -> None:
    """Debian and some environments have a module of this name too."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    own = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = own


if sys.version_info >= (3, 10):  # noqa: UP036
    switch_on()
run_the_hidden_one()
