"""Hatchling's hook: the Makefile builds the libraries, and cffi reads the public header."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import cffi
from elftools.elf.elffile import ELFFile
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NEW_SYMBOL, NEW_VERSION, STAND_IN = "__cxa_call_terminate", "CXXABI_1.3.15", "__cxa_pure_virtual"
SYMBOL_SIZE, VERSION_SIZE = 24, 2
ON_EVERY_SYSTEM = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++", "libz"}


def fit_older_libstdcxx(library: Path) -> None:
    """Make conda-forge's oneDNN load with the libstdc++ of GCC 11.

    It imports one newer function, which ends the program after an exception that must not happen. An older one that
    ends it too takes its place. A libstdc++ of our own would share unique symbols with the one that NumPy or
    PyTorch has loaded.
    """
    image = bytearray(library.read_bytes())
    with library.open("rb") as stream:
        elf: Any = ELFFile(stream)
        symbols, versions, needs = map(elf.get_section_by_name, (".dynsym", ".gnu.version", ".gnu.version_r"))
        imports = {
            symbol.name: i for i, symbol in enumerate(symbols.iter_symbols()) if symbol["st_shndx"] == "SHN_UNDEF"
        }
        if NEW_SYMBOL not in imports:
            return
        for table, size in ((symbols, SYMBOL_SIZE), (versions, VERSION_SIZE)):
            target, source = (table["sh_offset"] + size * imports[name] for name in (NEW_SYMBOL, STAND_IN))
            image[target : target + size] = image[source : source + size]

        # The loader checks every version in this list, used or not. So that entry repeats the oldest.
        offset = needs["sh_offset"]
        for need, entries in needs.iter_versions():
            by_name, at = {}, offset + need["vn_aux"]
            for entry in entries:
                by_name[entry.name] = (at, entry)
                at += entry["vna_next"]
            if NEW_VERSION in by_name:
                at, oldest = by_name[NEW_VERSION][0], by_name["CXXABI_1.3"][1]
                struct.pack_into("<I", image, at, oldest["vna_hash"])
                struct.pack_into("<I", image, at + 8, oldest["vna_name"])
            offset += need["vn_next"]
    library.write_bytes(image)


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
            fit_older_libstdcxx(library)
        for name, source in find_licences(native).items():
            (native / "licenses" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, native / "licenses" / name)
        write_declarations(root / "include/bf16rewrite.h", declarations)

        build_data["force_include"][str(native)] = "bf16rewrite/native"
        build_data["force_include"][str(declarations)] = "bf16rewrite/_declarations.py"
        # Nothing links to Python, so one wheel serves every version.
        build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
