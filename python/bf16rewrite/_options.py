"""Keyword arguments as policies and options. `fp32_ops=["Add"]` is the command line's `--fp32-ops Add`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ._native import FilePath, UsageError, check, encode, ffi, lib, own, text_of


class Option(NamedTuple):
    name: str
    form: int
    receiver: int
    value: str | None

    @property
    def keyword(self) -> str:
        return self.name.replace("-", "_")


def list_options() -> Iterator[Option]:
    form, receiver = ffi.new("bf16r_option_form *"), ffi.new("bf16r_option_receiver *")
    value, group = ffi.new("const char **"), ffi.new("const char **")
    for index in itertools.count():
        if not (name := lib.bf16r_option(index, form, receiver, value, group)):
            return
        yield Option(text_of(name), form[0], receiver[0], text_of(value[0]) if value[0] else None)


OPTIONS = list(list_options())
POLICY_OPTIONS = {
    option.keyword for option in OPTIONS if option.receiver in (lib.BF16R_TO_POLICY, lib.BF16R_TO_POLICY_FILE)
}


def each_setting(options: Mapping[str, Any]) -> Iterator[tuple[bytes, Any]]:
    """True is a switch, None and False say nothing, and a dict gives NAME=VALUE for each of its items."""
    for keyword, value in options.items():
        name = encode(keyword.replace("_", "-"))
        if value is True:
            yield name, ffi.NULL
        elif isinstance(value, Mapping):
            yield from ((name, encode(f"{key}={item}")) for key, item in value.items())
        elif isinstance(value, Iterable) and not isinstance(value, str):
            yield from ((name, encode(str(item))) for item in value)
        elif value is not None and value is not False:
            yield name, encode(str(value))


class Policy:
    """Which nodes may be in the low format: a saved policy, if one is given, and options that add to it."""

    def __init__(self, policy: FilePath | None = None, **options: Any) -> None:
        self._handle = own("policy", lib.bf16r_policy_new())
        if policy is not None:
            check(lib.bf16r_policy_add_file(self._handle, encode(policy)))
        for name, value in each_setting(options):
            check(lib.bf16r_policy_add(self._handle, name, value))

    def save(self, path: FilePath) -> None:
        check(lib.bf16r_policy_save(self._handle, encode(path)))


def take_policy(options: dict[str, Any]) -> Policy | None:
    """Removes the policy's options from the others. None if there are none."""
    taken = {name: options.pop(name) for name in list(options) if name in POLICY_OPTIONS}
    taken = {name: value for name, value in taken.items() if value is not None and value is not False}
    given = taken.get("policy")
    if not isinstance(given, Policy):
        return Policy(**taken) if taken else None
    if len(taken) > 1:
        raise UsageError("a Policy takes no further options; give them when you make it")
    return given


def make_options(options: Mapping[str, Any]) -> Any:
    handle = own("options", lib.bf16r_options_new())
    for name, value in each_setting(options):
        check(lib.bf16r_options_set(handle, name, value))
    return handle
