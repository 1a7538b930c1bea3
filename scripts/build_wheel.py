"""Hatchling's hook: the Makefile builds the libraries, and cffi reads the public header."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import cffi
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ON_EVERY_SYSTEM = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++", "libz"}


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def debian_notice(library: Path) -> Path | None:
    """dpkg knows a library under /lib or under /usr/lib, whichever its package said."""
    owners = output_of("dpkg", "-S", f"*/{library.parent.name}/{library.name}") if shutil.which("dpkg") else ""
    return Path("/usr/share/doc", owners.split(":")[0], "copyright") if owners else None


def find_licences(native: Path) -> dict[str, Path]:
    """Of the system's libraries that auditwheel will put into the wheel."""
    licences = {}
    for name, path in re.findall(r"(lib[\w+-]+)\.so\S* => (/\S+)", output_of("ldd", *native.glob("libbf16rewrite*"))):
        notice = None if name in ON_EVERY_SYSTEM else debian_notice(Path(path))
        if not notice:
            continue
        licences[f"{name}/copyright"] = notice.resolve()
        for text in map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text("utf-8"))):
            licences[f"common-licenses/{text.name}"] = text.resolve()
    return {name: path for name, path in licences.items() if path.exists()}


def write_declarations(header: Path, module: Path) -> None:
    builder = cffi.FFI()
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    builder.cdef(re.sub(r"^#.*", "", text, flags=re.MULTILINE))
    builder.set_source("bf16rewrite._declarations", None)
    builder.emit_python_code(str(module))


class NativeFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        subprocess.run(["make", "package-files"], cwd=root, check=True)
        build = root / os.environ.get("BUILD", "build")
        native, declarations = build / "native", build / "_declarations.py"
        for library in native.glob("libdnnl.so.*"):
            subprocess.run([sys.executable, root / "scripts/fit_onednn.py", library], check=True)
        for name, source in find_licences(native).items():
            (native / "licenses" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, native / "licenses" / name)
        write_declarations(root / "include/bf16rewrite.h", declarations)

        build_data["force_include"][str(native)] = "bf16rewrite/native"
        build_data["force_include"][str(declarations)] = "bf16rewrite/_declarations.py"
        # Nothing links to Python, so one wheel serves every version.
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
