"""Check the BFMMLA loops in an object file: no spills, and near the issue limit of each core that llvm-mca models."""

import re
import subprocess
import sys
from collections.abc import Iterator

from check_spills import functions_in, innermost_loops

OBJDUMP, BRANCH = "aarch64-linux-gnu-objdump", r"(?:b|b\.\w+|[ct]bn?z)\s"
# The BFMMLAs that each issues in a cycle.
CORES = {"neoverse-v1": 4, "neoverse-v2": 4, "neoverse-n2": 2}
FULL_TILE, PRODUCTS_IN_STEP, LEAST_SHARE, ITERATIONS = "run_6_by_4", 48, 0.9, 200


def products_in(loop: list[str]) -> int:
    return sum(line.startswith("bfmmla") for line in loop)


def modelled_cycles(loop: list[str], core: str) -> float:
    source = "\n".join(["top:", *loop, "b.ne top"])
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def faults_in(path: str) -> Iterator[str]:
    loops = {name: list(innermost_loops(listing, BRANCH)) for name, listing in functions_in(path, OBJDUMP).items()}
    for name, own in loops.items():
        lines = [line for loop in own if any(line.startswith(("bfmmla", "bfdot")) for line in loop) for line in loop]
        if any(re.search(r"\b[qdv]\d+.*\[(sp|x29)\b", line) for line in lines):
            yield f"{name} keeps vectors on the stack"

    full = [loop for loop in loops.get(FULL_TILE, []) if products_in(loop) >= PRODUCTS_IN_STEP]
    if not full:
        yield f"{FULL_TILE} has no unrolled loop of {PRODUCTS_IN_STEP} products"
    for loop in full:
        for core, width in CORES.items():
            share = products_in(loop) / width / modelled_cycles(loop, core)
            print(f"{FULL_TILE} on {core}: {share:.0%} of the issue limit")
            if share < LEAST_SHARE:
                yield f"{FULL_TILE} is below {LEAST_SHARE:.0%} on {core}"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(sys.argv[1])) or 0)
