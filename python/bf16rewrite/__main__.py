"""The command line, which is a program of its own."""

import os
import signal
import sys

from ._native import NATIVE


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(NATIVE / "bf16rewrite", ["bf16rewrite", *sys.argv[1:]])


if __name__ == "__main__":
    main()
