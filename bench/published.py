"""Time published files: optimised ones against their plain originals, and speech and detection against ONNX Runtime."""

import statistics
from pathlib import Path

from generation import decoder_path
from harness import CORES, Bench, Command, Ratio, model_path, peer, published_path


def ours(bench: Bench, model: Path, sample: Path, *flags: object) -> Command:
    return [bench.tool, "bench", model, "--inputs", sample, "--threads", CORES, "--runs", 5, "--json", *flags]


def optimized(bench: Bench) -> None:
    originals = {
        "minilm-optimized": model_path("minilm"),
        "gpt2-optimized": decoder_path("gpt2") / "model.onnx",
        "resnet50-extended": model_path("resnet50"),
        "vit-extended": model_path("vit"),
        "smollm2-extended": decoder_path("smollm2") / "model.onnx",
    }
    print("\n| Optimised file | Our bf16, ms | vs its plain original |\n|---|---|---|")
    for name, original in originals.items():
        model = published_path(name)
        sample = model.with_suffix("") / "0.npz"
        times = bench.in_turns(
            {"optimised": ours(bench, model, sample, "--amp"), "plain": ours(bench, original, sample, "--amp")}
        )
        print(
            f"| {name} | {statistics.median(times['optimised']):.1f} | {Ratio.of(times['plain'], times['optimised'])} |"
        )


def published(bench: Bench) -> None:
    cases = {
        name: (published_path(name), published_path(name).with_suffix("") / "0.npz")
        for name in ("piper", "kokoro", "minilm-quantized")
    }
    cases |= {name: (model_path(name), model_path(name).with_suffix(".npz")) for name in ("wav2vec2", "detr")}
    print("\n| Model | ONNX Runtime, ms | Our fp32 vs it | Our bf16 vs it |\n|---|---|---|---|")
    for name, (model, sample) in cases.items():
        theirs = peer("onnxruntime", model, "--inputs", sample, "--threads", CORES, "--runs", 3)
        times = bench.in_turns(
            {"theirs": theirs, "fp32": ours(bench, model, sample), "bf16": ours(bench, model, sample, "--amp")}
        )
        ratios = " | ".join(str(Ratio.of(times["theirs"], times[who])) for who in ("fp32", "bf16"))
        print(f"| {name} | {statistics.median(times['theirs']):.0f} | {ratios} |", flush=True)
