"""Check every include against the table of folders in docs/architecture.md."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each library is the business of one folder.
OWNERS = {"oneapi": "kernels", "immintrin.h": "kernels", "libxml": "formats", "zip.h": "formats"}


def allowed_uses() -> dict[str, set[str]]:
    rows = re.findall(r"^\| `src/(\w+)` \|.*\| (.*) \|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    return {folder: {folder, *re.findall(r"`([\w/.]+)`", uses)} for folder, uses in rows}


def main() -> int:
    allowed, faults = allowed_uses(), []
    for path in sorted((ROOT / "src").rglob("*.[ch]")):
        folder = path.relative_to(ROOT / "src").parts[0]
        for bracket, header in re.findall(r'^#include (["<])(.+)[">]', path.read_text(), re.MULTILINE):
            first = header.split("/")[0]
            foreign = bracket == '"' and "/" in header and not {first, header} & allowed.get(folder, set())
            if foreign or OWNERS.get(first, folder) != folder:
                faults.append(f"{path.relative_to(ROOT)}: src/{folder} may not include {header}")
    print("\n".join(faults), end="\n" * bool(faults))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
