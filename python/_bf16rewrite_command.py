"""Starts the command line. It lies outside the package, whose imports take longer than most commands."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["exec"]:
        from bf16rewrite import _exec

        _exec.main(sys.argv[2:])
    os.execv(Path(__file__).with_name("bf16rewrite") / "native/bf16rewrite", ["bf16rewrite", *sys.argv[1:]])
