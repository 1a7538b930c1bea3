"""Time unchanged programs with the provider against the same programs without it."""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from generation import decoder_path
from harness import ROOT, Bench, Command, Ratio, model_path, output_of, published_path

EXPORTED = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "efficientnet": "EfficientNet-B0",
    "shufflenet": "ShuffleNetV2",
    "convnext": "ConvNeXt-T",
    "swin": "Swin-T",
    "deberta": "DeBERTa",
    "qwen2": "Qwen2",
    "minilm": "MiniLM",
}
PUBLISHED = {
    "minilm-optimized": "MiniLM, optimised",
    "minilm-quantized": "MiniLM, int8",
    "pp-ocr": "PP-OCR",
    "piper": "Piper",
    "silero-vad": "Silero VAD",
}
AWKWARD = {
    "nearest-neighbours": "Nearest neighbours",
    "resnet18-overridable": "Weights that are inputs",
    "float64-product": "A float64 MatMul",
    "minilm-interrupted": "MiniLM with a foreign op",
}
Rounds = dict[str, list[dict[str, Any]]]


def in_turns(bench: Bench, model: Path, variants: dict[str, list[object]], *options: object) -> Rounds:
    rounds: Rounds = {name: [] for name in variants}
    for _ in range(bench.rounds):
        for name, (who, *own) in variants.items():
            command: Command = [sys.executable, ROOT / "bench" / "hosted.py", who, model, *own, *options]
            rounds[name].append(json.loads(output_of(command)))
    return rounds


def column(rounds: Rounds, who: str, figure: str) -> list[float]:
    return [result[figure] for result in rounds[who]]


def print_row(bench: Bench, title: str, model: Path, *options: object) -> tuple[float, float]:
    """Gives the ratios of a run and of a start."""
    rounds = in_turns(bench, model, {"ours": ["provider"], "theirs": ["onnxruntime"]}, *options)
    run, start = (
        Ratio.of(column(rounds, "theirs", ms), column(rounds, "ours", ms)) for ms in ("median_ms", "first_ms")
    )
    taken = rounds["ours"][0].get("share_taken")
    medians = {
        figure: [statistics.median(column(rounds, who, figure)) for who in rounds]
        for figure in ("median_ms", "first_ms", "peak_mb")
    }
    cells = [title, "" if taken is None else f"{taken:.0%}", f"{medians['median_ms'][0]:.3g}", str(run)]
    cells += [f"{medians['first_ms'][0]:.0f}", f"{start.median:.2f}", "{:.0f} / {:.0f}".format(*medians["peak_mb"])]
    print(f"| {' | '.join(cells)} |", flush=True)
    return run.median, start.median


def published_row(bench: Bench, title: str, name: str) -> tuple[float, float]:
    path = published_path(name)
    return print_row(bench, title, path, "--inputs", path.with_suffix("") / "0.npz", "--runs", bench.runs)


def shared_threads(bench: Bench) -> None:
    path = published_path("minilm-interrupted")
    variants: dict[str, list[object]] = {"default": ["provider"], "resting": ["provider", "--no-spinning"]}
    rounds = in_turns(bench, path, variants, "--inputs", path.with_suffix("") / "0.npz", "--runs", bench.runs)
    ratio = Ratio.of(column(rounds, "resting", "median_ms"), column(rounds, "default", "median_ms"))
    print(f"Where work is shared, the default is {ratio} times as fast as allow_spinning=0")


def provider(bench: Bench) -> None:
    heads = [
        "Model",
        "Taken",
        "A run, ms",
        "vs ONNX Runtime",
        "Start, ms",
        "vs ONNX Runtime",
        "Peak MB, with / without",
    ]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    ratios = [
        print_row(bench, title, model_path(name), "--inputs", bench.inputs(name), "--runs", bench.runs)
        for name, title in EXPORTED.items()
    ]
    ratios += [published_row(bench, title, name) for name, title in PUBLISHED.items()]
    for name, title in AWKWARD.items():
        published_row(bench, title, name)
    print_row(bench, "onnxruntime-genai, a token", decoder_path("smollm2-genai"))
    print_row(bench, "The same, max_length 128", decoder_path("smollm2-genai"), "--max-length", 128)

    runs, starts = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means over the first {len(ratios)}: {runs:.2f} for a run, {starts:.2f} for a start")
    shared_threads(bench)
