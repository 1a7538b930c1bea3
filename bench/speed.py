"""Time bf16rewrite against its peers: separate processes, taking turns, compared as ratios within each round."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MODELS = ["resnet50", "mobilenetv2", "minilm", "bert", "vit"]
ROOT = Path(__file__).resolve().parent.parent
CORES = len(os.sched_getaffinity(0))
Command = list[object]


def output_of(command: Command) -> str:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True).stdout


def model_path(name: str) -> Path:
    path = ROOT / "models" / "pretrained" / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        output_of([sys.executable, ROOT / "scripts" / "export_models.py", name])
    return path


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def ratios(slower: list[float], faster: list[float]) -> list[float]:
    return [a / b for a, b in zip(slower, faster, strict=True)]


@dataclass
class Bench:
    tool: Path
    folder: Path
    rounds: int
    runs: int
    native: bool

    def inputs(self, name: str, batch: int = 1, tokens: int = 128, labelled: bool = False) -> Path:
        """The model's first real sample, repeated or cut to size."""
        sample, path = np.load(model_path(name).with_suffix(".npz")), self.folder / "inputs.npz"
        rows = {key: np.resize(array[0], tokens) if array.ndim == 2 else array[0] for key, array in sample.items()}
        arrays = {key: np.stack([row] * batch) for key, row in rows.items()}
        np.savez(path, **arrays, **({"labels": np.arange(batch)} if labelled else {}))
        return path

    def peer(self, peer: str, name: str, *options: object) -> Command:
        return [sys.executable, ROOT / "bench" / "peer.py", peer, model_path(name), *options]

    def latency(self, name: str, batch: int = 1, tokens: int = 128, threads: int = CORES) -> float:
        options = ["--inputs", self.inputs(name, batch, tokens), "--threads", threads, "--runs", self.runs]
        ours: Command = [self.tool, "bench", model_path(name), "--json", *options]
        commands = {"bf16": [*ours, "--amp"], "fp32": ours}
        # Without bf16 instructions, PyTorch's autocast takes minutes and says nothing.
        commands |= {
            peer: self.peer(peer, name, *options) for peer in ["openvino", "onnxruntime"] + ["torch"] * self.native
        }
        times: dict[str, list[float]] = {who: [] for who in commands}
        for _ in range(self.rounds):
            for who, command in commands.items():
                times[who].append(json.loads(output_of(command))["median_ms"])
        cells = [
            spread(ratios(times[who], times["bf16"])) if who in times else "-"
            for who in ("fp32", "openvino", "onnxruntime", "torch")
        ]
        cells.append(spread(ratios(times["onnxruntime"], times["fp32"])))
        setting = f"{name}, batch {batch}" + f", {tokens} tokens" * (tokens != 128) + ", one thread" * (threads == 1)
        print(f"| {setting} | {statistics.median(times['bf16']):.1f} | {' | '.join(cells)} |", flush=True)
        return statistics.median(ratios(times["openvino"], times["bf16"]))

    def latencies(self, settings: list[dict[str, int]]) -> None:
        print("| Model | Our bf16, ms | vs our fp32 | vs OpenVINO | vs ORT fp32 | vs PyTorch | Our fp32 vs ORT |")
        print("|---|---|---|---|---|---|---|")
        means = [
            statistics.geometric_mean(
                self.latency(name, **setting)
                for name in MODELS
                if "tokens" not in setting or name in ("minilm", "bert")
            )
            for setting in settings
        ]
        print(f"\nGeometric means against OpenVINO: {', '.join(f'{mean:.2f}' for mean in means)}\n")

    def cost(self, title: str, ours: Command, theirs: Command) -> None:
        """Wall time and peak memory of whole processes."""
        report = self.folder / "time"
        samples = []
        for command in [ours, theirs] * self.rounds:
            output_of(["/usr/bin/time", "-f", "%e %M", "-o", report, *command])
            samples.append([max(float(word), 0.01) for word in report.read_text().split()])
        for column, (unit, scale) in enumerate([("s", 1.0), ("MB", 1e-3)]):
            own, other = ([scale * sample[column] for sample in samples[side::2]] for side in (0, 1))
            medians = f"{statistics.median(own):.2f} {unit} against {statistics.median(other):.2f}"
            print(f"{title}: {medians}; ratio {spread(ratios(other, own))}")

    def start(self) -> None:
        options = ["--inputs", self.inputs("bert"), "--threads", CORES]
        ours: Command = [self.tool, "run", model_path("bert"), "--amp", "-o", self.folder / "out.npz", *options]
        self.cost(
            "BERT-base, start to first result, against OpenVINO",
            ours,
            self.peer("openvino", "bert", *options, "--runs", 0),
        )

    def rewriting(self) -> None:
        script = "import sys, onnx; from onnxruntime.transformers.float16 import convert_float_to_float16 as convert"
        script += "; onnx.save(convert(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])"
        source, result = model_path("bert"), self.folder / "out.onnx"
        self.cost(
            "Rewriting BERT-base, against ORT's float16 converter",
            [self.tool, source, "-o", result],
            [sys.executable, "-c", script, source, result],
        )

    def training(self) -> None:
        data = self.inputs("resnet18", batch=16, labelled=True)
        ours: Command = [self.tool, "train", model_path("resnet18"), "--inputs", data, "--labels", "labels", "--json"]
        ours += [
            "--batch-size",
            16,
            "--optimizer",
            "sgd",
            "--learning-rate",
            1e-4,
            "--epochs",
            4,
            "-o",
            self.folder / "out.onnx",
        ]
        low: list[float] = []
        full: list[float] = []
        torch: list[float] = []
        for _ in range(self.rounds):
            for times, command in ((low, [*ours, "--amp"]), (full, ours)):
                times.append(
                    statistics.median(epoch["median_step_ms"] for epoch in json.loads(output_of(command))["epochs"][1:])
                )
            if self.native:
                torch.append(
                    json.loads(
                        output_of(
                            self.peer("torch-training", "resnet18", "--inputs", data, "--threads", CORES, "--runs", 3)
                        )
                    )["median_ms"]
                )
        against = spread(ratios(torch, low)) if torch else "-"
        print(f"ResNet-18 training step, batch 16: {statistics.median(low):.0f} ms", end="; ")
        print(f"vs our fp32 {spread(ratios(full, low))}; vs PyTorch autocast {against}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("parts", nargs="*", help="any of latency, scaling, start, rewriting, training (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=15)
    arguments = parser.parse_args()
    machine = json.loads(
        output_of([arguments.tool, "bench", ROOT / "models" / "digits.xml", "--profile", "--json", "--runs", 1])
    )
    peak = f"{machine['peak_gflops_fp32']:.0f} GFLOP/s in fp32, {machine['peak_gflops_bf16']:.0f} in bf16"
    print(f"{machine['cpu']}, {CORES} cores; peak {peak}")
    print("Ratios are the other's cost over ours: median (least to most) of the rounds.")
    if not machine["native_bf16"]:
        print("This CPU has no bf16 instructions: ours is emulated, and OpenVINO runs in fp32.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.tool, Path(folder), arguments.rounds, arguments.runs, machine["native_bf16"])
        parts = {
            "latency": lambda: bench.latencies([{}]),
            "scaling": lambda: bench.latencies([{"batch": 8}, {"tokens": 384}, {"threads": 1}]),
            "start": bench.start,
            "rewriting": bench.rewriting,
            "training": bench.training,
        }
        for part in arguments.parts or parts:
            parts[part]()


if __name__ == "__main__":
    main()
