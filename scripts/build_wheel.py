"""Hatchling's hook: the Makefile builds the libraries, and cffi reads the public header."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import cffi
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def write_declarations(header: Path, module: Path) -> None:
    builder = cffi.FFI()
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    builder.cdef(re.sub(r"^#.*", "", text, flags=re.MULTILINE))
    builder.set_source("bf16rewrite._declarations", None)
    builder.emit_python_code(str(module))


class NativeFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (shutil.which("make") and shutil.which(os.environ.get("CC", "cc").split()[0])):
            sys.exit("A build from source needs make and a C compiler: sudo apt-get install gcc libc6-dev make")
        settings = {"INSTALL_DEPS": "private", "RATTLER_PYTHON": sys.executable} | dict(os.environ)
        subprocess.run(["make", "package-files"], cwd=root, env=settings, check=True)
        build = root / os.environ.get("BUILD", "build")
        native, declarations = build / "native", build / "_declarations.py"
        for library in native.glob("libdnnl.so.*"):
            subprocess.run([sys.executable, root / "scripts/fit_onednn.py", library], check=True)
        write_declarations(root / "include/bf16rewrite.h", declarations)

        build_data["force_include"][str(native)] = "bf16rewrite/native"
        build_data["force_include"][str(declarations)] = "bf16rewrite/_declarations.py"
        # Nothing links to Python, so one wheel serves every version.
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")
