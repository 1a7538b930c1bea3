"""Patch a fetched oneDNN, in place, for this machine's libstdc++. `make wheel` builds one that needs no patch."""

import struct
import sys
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

NEW_SYMBOL, NEW_VERSION, STAND_IN = "__cxa_call_terminate", "CXXABI_1.3.15", "__cxa_pure_virtual"
SYMBOL_SIZE, VERSION_SIZE = 24, 2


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


if __name__ == "__main__":
    fit_older_libstdcxx(Path(sys.argv[1]))
