"""What the measurements share: models, processes, and ratios taken within each round."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
Command = list[object]


def output_of(command: Command) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def model_path(name: str) -> Path:
    path = ROOT / "models" / "pretrained" / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        output_of([sys.executable, ROOT / "scripts" / "export_models.py", name])
    return path


def published_path(name: str) -> Path:
    """Its samples are in the folder of the same name."""
    path = ROOT / "models" / "pretrained" / f"{name}.onnx"
    if not path.with_suffix("").exists():
        output_of([sys.executable, ROOT / "scripts" / "fetch_published.py", name])
    return path


def peer(who: str, model: str | Path, *options: object) -> Command:
    return [
        sys.executable,
        ROOT / "bench" / "peer.py",
        who,
        model if isinstance(model, Path) else model_path(model),
        *options,
    ]


@dataclass
class Ratio:
    """Another's cost over ours, round by round."""

    median: float
    least: float
    most: float

    @staticmethod
    def of(theirs: list[float], ours: list[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
        return Ratio(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.least:.2f} to {self.most:.2f})"


@dataclass
class Bench:
    tool: Path
    folder: Path
    rounds: int
    runs: int
    native: bool

    def in_turns(self, commands: dict[str, Command], figure: str = "median_ms") -> dict[str, list[float]]:
        """One figure of the JSON that each command prints, for each round."""
        figures: dict[str, list[float]] = {who: [] for who in commands}
        for _ in range(self.rounds):
            for who, command in commands.items():
                figures[who].append(json.loads(output_of(command))[figure])
        return figures

    def inputs(self, name: str, batch: int = 1, tokens: int = 128, labelled: bool = False) -> Path:
        """The model's first real sample, repeated or cut to size."""
        sample, path = np.load(model_path(name).with_suffix(".npz")), self.folder / "inputs.npz"
        rows = {key: np.resize(array[0], tokens) if array.ndim == 2 else array[0] for key, array in sample.items()}
        arrays = {key: np.stack([row] * batch) for key, row in rows.items()}
        np.savez(path, **arrays, **({"labels": np.arange(batch)} if labelled else {}))
        return path
