"""Check the includes, and the symbols of the built objects, against the table of folders in docs/architecture.md."""

import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each library is the business of one folder.
OWNERS = {
    "oneapi": "kernels",
    "immintrin.h": "kernels",
    "arm_neon.h": "kernels",
    "libxml": "formats",
    "zip.h": "formats",
}
# These see the library as any user does.
THIN_USERS = {"cli", "provider"}
# The second is generated from ONNX's messages, and the provider links its own copy of their code.
SHARED_HEADERS = ("bf16rewrite.h", "onnx.pb-c.h")
# Recursion by design: an op's formula names other ops, and a plan holds the plan caches of its later stages.
RECURSIVE = ("ops/", "runtime/plan_cache.c")


def allowed_uses() -> dict[str, set[str]]:
    rows = re.findall(r"^\| `src/(\w+)` \|.*\| (.*) \|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    return {folder: {folder, *re.findall(r"`([\w/.]+)`", uses)} for folder, uses in rows}


def folder_of(source: str) -> str:
    return source.split("/")[0]


def forbidden_includes(allowed: dict[str, set[str]]) -> Iterator[str]:
    for path in sorted((ROOT / "src").rglob("*.[ch]")):
        source = str(path.relative_to(ROOT / "src"))
        folder = folder_of(source)
        for bracket, header in re.findall(r'^#include (["<])(.+)[">]', path.read_text(), re.MULTILINE):
            first = folder_of(header)
            foreign = bracket == '"' and "/" in header and not {first, header} & allowed.get(folder, set())
            internal = folder in THIN_USERS and bracket == '"' and first not in (folder, *SHARED_HEADERS)
            if foreign or internal or OWNERS.get(first, folder) != folder:
                yield f"src/{source}: src/{folder} may not include {header}"


def read_uses(build: Path, files: list[Path]) -> dict[str, dict[str, str]]:
    """For each source file, the files whose symbols it uses, each with one such symbol."""
    objects = {str(file): str(file.relative_to(build / "src").with_suffix(".c")) for file in files}
    listing = subprocess.run(["nm", "-APg", *objects], capture_output=True, text=True, check=True).stdout
    rows = [(objects[path[:-1]], symbol, kind) for path, symbol, kind, *_ in map(str.split, listing.splitlines())]
    homes = {symbol: source for source, symbol, kind in rows if kind != "U"}
    uses: dict[str, dict[str, str]] = {source: {} for source in objects.values()}
    for source, symbol, kind in rows:
        if kind == "U" and symbol in homes:
            uses[source][homes[symbol]] = symbol
    return uses


def forbidden_symbols(allowed: dict[str, set[str]], uses: dict[str, dict[str, str]]) -> Iterator[str]:
    for source, used in uses.items():
        for home, symbol in used.items():
            may_use = allowed.get(folder_of(source), set())
            headers = "".join((ROOT / "src" / name).read_text() for name in may_use if "/" in name)
            if folder_of(home) not in may_use and not re.search(rf"\b{symbol}\b", headers):
                yield f"src/{source}: src/{folder_of(source)} may not use {symbol}, of src/{home}"


def circles(uses: dict[str, dict[str, str]]) -> Iterator[str]:
    ordered = {source: used for source, used in uses.items() if not source.startswith(RECURSIVE)}
    try:
        TopologicalSorter(ordered).prepare()
    except CycleError as error:
        yield "these files use each other: " + " <- ".join(error.args[1])


def main() -> int:
    allowed = allowed_uses()
    uses = read_uses(Path(sys.argv[1]), [Path(file) for file in sys.argv[2:]])
    faults = [*forbidden_includes(allowed), *forbidden_symbols(allowed, uses), *circles(uses)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
