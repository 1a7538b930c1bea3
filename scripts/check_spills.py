"""Check that the loops of the AVX512-BF16 tiles keep their sums in registers, in the given object files."""

import re
import subprocess
import sys
from collections.abc import Iterator

# The shapes that fill the registers, by the products in one step.
FULL_TILES = {"run_8_by_3": 24, "run_6_by_4": 24}


def functions_in(path: str, objdump: str = "objdump") -> dict[str, str]:
    dump = subprocess.run([objdump, "-d", "--no-show-raw-insn", path], capture_output=True, text=True, check=True)
    return dict(re.findall(r"^\w+ <([\w.]+)>:\n(.*?)(?:\n\n|\Z)", dump.stdout, re.MULTILINE | re.DOTALL))


def innermost_loops(listing: str, branch: str = r"j\w+ ") -> Iterator[list[str]]:
    instructions = [(int(address, 16), text) for address, text in re.findall(r"^ *(\w+):\t(.*)", listing, re.MULTILINE)]
    for end, text in instructions:
        if (jump := re.match(branch + r".*?\b([0-9a-f]+) <", text)) and int(jump[1], 16) < end:
            body = [text for address, text in instructions if int(jump[1], 16) <= address < end]
            if not any(re.match(branch, line) for line in body):
                yield body


def faults_in(path: str) -> Iterator[str]:
    functions = functions_in(path)
    for name, listing in functions.items():
        loops = [loop for loop in innermost_loops(listing) if any("vdpbf16ps" in line for line in loop)]
        stack = r"\(%r[sb]p\)" if "mov    %rsp,%rbp" in listing else r"\(%rsp\)"
        if any("%zmm" in line and re.search(stack, line) for loop in loops for line in loop):
            yield f"{path}: {name} keeps vectors on the stack"
    for name, products in FULL_TILES.items():
        counts = [sum("vdpbf16ps" in line for line in loop) for loop in innermost_loops(functions.get(name, ""))]
        if not any(count >= products for count in counts):
            yield f"{path}: {name} has no unrolled loop of {products} products"


def main() -> int:
    faults = [fault for path in sys.argv[1:] for fault in faults_in(path)]
    for fault in faults:
        print(fault)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
