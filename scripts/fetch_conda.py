"""Make an environment of conda-forge's packages, on a machine that has no conda."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def create(prefix: Path, specs: list[str], alone: bool) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    if alone:
        records = [record for record in records if any(rattler.MatchSpec(spec).matches(record) for spec in specs)]
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--no-deps", action="store_true")
    arguments = parser.parse_args()
    asyncio.run(create(arguments.prefix, arguments.specs, arguments.no_deps))
