"""`bf16rewrite exec`: the provider for a whole program, and for the workers that it starts."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import _bf16rewrite_hosts as hosts

from ._native import Error, UsageError, encode, lib
from ._options import OPTIONS, take_policy
from ._provider import as_text

PATHS = {"policy", "report", "original"}  # the program may change its folder


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bf16rewrite exec",
        description="Run a command. Each Python process in it gets the provider, in every session that would run on "
        "the CPU. The options are the provider's.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for option in OPTIONS:
        if not lib.bf16r_option_applies(encode(option.name), b"provider"):
            continue
        if option.form == lib.BF16R_SWITCH:
            parser.add_argument(f"--{option.name}", action="store_true")
        elif option.keyword in PATHS:
            parser.add_argument(f"--{option.name}", metavar=option.value, type=os.path.abspath)
        else:
            action = "append" if option.receiver == lib.BF16R_TO_POLICY else "store"
            parser.add_argument(f"--{option.name}", metavar=option.value, action=action)
    parser.add_argument("command", nargs=argparse.REMAINDER, default=[])
    return parser


def main(words: list[str]) -> NoReturn:
    parser = make_parser()
    options: dict[str, Any] = vars(parser.parse_args(words))
    command = options.pop("command")
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        parser.error("there is no command to run")
    try:
        take_policy(dict(options))
    except Error as error:
        parser.exit(2 if isinstance(error, UsageError) else 1, f"bf16rewrite: {error}\n")

    folders = [str(Path(__file__).resolve().with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ[hosts.OPTIONS_VARIABLE] = json.dumps({name: as_text(value) for name, value in options.items()})
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"bf16rewrite: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
