"""Totals gcovr's summary by folder, and fails if one has too few of its lines run."""

import json
import sys
from collections import Counter
from pathlib import Path

LEAST_SHARE = 0.9


def main(summary: str) -> int:
    covered: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for file in json.loads(Path(summary).read_text())["files"]:
        folder = str(Path(file["filename"]).parent)
        covered[folder] += file["line_covered"]
        total[folder] += file["line_total"]

    shares = {folder: covered[folder] / total[folder] for folder in sorted(total)}
    for folder, share in shares.items():
        print(f"{folder:20} {share:6.1%} of {total[folder]:5} lines{'  too few' if share < LEAST_SHARE else ''}")
    return int(min(shares.values()) < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
