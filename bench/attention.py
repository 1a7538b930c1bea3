"""Attention by itself: its share of the peak, what masks save, and its memory."""

import json
import statistics
from pathlib import Path

import numpy as np
import onnx

from harness import CORES, Bench, Command, Ratio, output_of

KINDS = {
    "unmasked": "Attention(q, k, v)",
    "causal": "Attention<is_causal = 1>(q, k, v)",
    "a window of 256": "Attention<is_causal = 1, left_window_size = 255>(q, k, v)",
    "a causal mask that is fed": "Attention(q, k, v, mask)",
}


def model_of(bench: Bench, kind: str) -> Path:
    inputs = "float[1,8,T,64] q, float[1,8,T,64] k, float[1,8,T,64] v"
    if "mask)" in KINDS[kind]:
        inputs += ", float[T,T] mask"
    path = bench.folder / f"attention-{list(KINDS).index(kind)}.onnx"
    header = '<ir_version: 11, opset_import: ["": 25]>'
    onnx.save(onnx.parser.parse_model(f"{header} g({inputs}) => (float[1,8,T,64] y) {{ y = {KINDS[kind]} }}"), path)
    return path


def inputs_of(bench: Bench, tokens: int, masked: bool) -> Path:
    path, random = bench.folder / "attention.npz", np.random.default_rng(0)
    arrays = {name: random.standard_normal((1, 8, tokens, 64), np.float32) for name in "qkv"}
    if masked:
        arrays["mask"] = np.triu(np.full((tokens, tokens), np.finfo(np.float32).min), 1)
    np.savez(path, allow_pickle=False, **arrays)
    return path


def command(bench: Bench, verb: str, kind: str, inputs: Path, *options: object) -> Command:
    return [bench.tool, verb, model_of(bench, kind), "--amp", "--inputs", inputs, "--threads", CORES, *options]


def attention(bench: Bench) -> None:
    masked = list(KINDS)[1:]
    print(
        f"\n| Eight heads of 64 | Unmasked, share of the peak | {' | '.join(masked)} |\n{'|---' * (2 + len(masked))}|"
    )
    for tokens in (512, 2048):
        inputs = inputs_of(bench, tokens, masked=True)
        steps: dict[str, list[dict[str, float]]] = {kind: [] for kind in KINDS}
        for kind in [*KINDS] * bench.rounds:
            profile = json.loads(output_of(command(bench, "bench", kind, inputs, "--profile", "--json", "--runs", 20)))
            steps[kind].append(next(step for step in profile["steps"] if step["op"] == "FusedAttention"))
        times = {kind: [step["ms"] for step in own] for kind, own in steps.items()}
        share = statistics.median(step["share_of_peak"] for step in steps["unmasked"])
        ratios = " | ".join(str(Ratio.of(times["unmasked"], times[kind])) for kind in masked)
        print(f"| {tokens:,} tokens | {share:.0%} | {ratios} |", flush=True)

    report = bench.folder / "time"
    run = command(bench, "run", "causal", inputs_of(bench, 8192, masked=False), "-o", bench.folder / "out.npz")
    output_of(["/usr/bin/time", "-f", "%M", "-o", report, *run])
    print(f"\nCausal, at 8,192 tokens: a peak of {int(report.read_text()) / 1000:.0f} MB")
