"""`bf16rewrite exec`: the provider for a whole program, and for the workers that it starts."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import _bf16rewrite_hosts as hosts

from ._native import Error, UsageError
from ._options import POLICY_OPTIONS, POLICY_SWITCHES, take_policy
from ._provider import as_text


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bf16rewrite exec",
        description="Run a command. Each Python process in it gets the provider, in every session that would run on "
        "the CPU.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--explain", action="store_true", help="log what is taken of each session, and what is left")
    parser.add_argument("--report", type=os.path.abspath, metavar="FILE", help="save that of the last as JSON")
    parser.add_argument("--take-all", action="store_true", help="take all that can run, whether or not it gains")
    parser.add_argument("--threads", type=int, metavar="N", help="in place of the session's")
    parser.add_argument("--rewrite", choices=["0", "1"], help="0 runs an fp32 model in fp32")

    policy = parser.add_argument_group("policy", "as in `bf16rewrite --help`")
    policy.add_argument("--policy", type=os.path.abspath, metavar="FILE")
    for name in sorted(POLICY_OPTIONS - {"policy"}):
        policy.add_argument(f"--{name.replace('_', '-')}", action="store_true" if name in POLICY_SWITCHES else "append")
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
