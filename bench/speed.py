"""Time bf16rewrite against its peers: separate processes, taking turns, compared as ratios within each round."""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chart
from attention import attention
from generation import generation, generation_on_provider, generation_with_weights_only
from harness import CORES, ROOT, Bench, Command, Ratio, model_path, output_of, peer, published_path
from provider import provider
from published import optimized, published

IMAGE_MODELS = {"resnet50": "ResNet-50", "mobilenetv2": "MobileNetV2", "vit": "ViT-base"}
TEXT_MODELS = {"minilm": "MiniLM-L6", "bert": "BERT-base"}
MODELS = IMAGE_MODELS | TEXT_MODELS


def time_in_turns(bench: Bench, name: str, batch: int, tokens: int, threads: int) -> dict[str, list[float]]:
    options = ["--inputs", bench.inputs(name, batch, tokens), "--threads", threads]
    options += ["--runs", max(bench.runs // batch, 3)]
    ours: Command = [bench.tool, "bench", model_path(name), "--json", *options]
    commands = {
        "ours": [*ours, "--amp"],
        "OpenVINO": peer("openvino", name, *options),
        "ONNX Runtime fp32": peer("onnxruntime", name, *options),
        "our fp32": ours,
        "our --onednn": [*ours, "--amp", "--onednn"],
    }
    if bench.native and platform.machine() == "aarch64":
        commands["ONNX Runtime bf16 fast-math"] = peer("fast-math", name, *options)
    # Without bf16 instructions, PyTorch's autocast takes minutes and says nothing.
    if bench.native:
        commands["PyTorch autocast"] = peer("torch", name, *options)
    return bench.in_turns(commands)


def latency(
    bench: Bench, title: str, models: dict[str, str], batch: int = 1, tokens: int = 128, threads: int = CORES
) -> dict[str, dict[str, Ratio]]:
    rows: dict[str, dict[str, Ratio]] = {}
    for name, label in models.items():
        times = time_in_turns(bench, name, batch, tokens, threads)
        ours = times.pop("ours")
        if not rows:
            heads = [title, "Our bf16, ms", *(f"vs {who}" for who in times), "Our fp32 vs ONNX Runtime"]
            print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
        rows[label] = {who: Ratio.of(theirs, ours) for who, theirs in times.items()}
        cells = [*rows[label].values(), Ratio.of(times["ONNX Runtime fp32"], times["our fp32"])]
        print(f"| {label} | {statistics.median(ours):.1f} | {' | '.join(map(str, cells))} |", flush=True)
    mean = statistics.geometric_mean(row["OpenVINO"].median for row in rows.values())
    print(f"\nGeometric mean against OpenVINO: {mean:.2f}\n")
    return rows


def scaling(bench: Bench) -> None:
    latency(bench, "Batch 8", MODELS, batch=8)
    latency(bench, "384 tokens", TEXT_MODELS, tokens=384)
    latency(bench, "One thread", MODELS, threads=1)


def whole_process(bench: Bench, title: str, ours: Command, theirs: Command) -> None:
    """Wall time and peak memory."""
    report = bench.folder / "time"
    samples = []
    for command in [ours, theirs] * bench.rounds:
        output_of(["/usr/bin/time", "-f", "%e %M", "-o", report, *command])
        samples.append([max(float(word), 0.01) for word in report.read_text().split()])
    for column, (unit, scale) in enumerate([("s", 1.0), ("MB", 1e-3)]):
        own, other = ([scale * sample[column] for sample in samples[side::2]] for side in (0, 1))
        medians = f"{statistics.median(own):.2f} {unit} against {statistics.median(other):.2f}"
        print(f"{title}: {medians}; ratio {Ratio.of(other, own)}")


def start(bench: Bench) -> None:
    options = ["--inputs", bench.inputs("bert"), "--threads", CORES]
    ours: Command = [bench.tool, "run", model_path("bert"), "--amp", "-o", bench.folder / "out.npz", *options]
    theirs = peer("openvino", "bert", *options, "--runs", 0)
    whole_process(bench, "BERT-base, start to first result, against OpenVINO", ours, theirs)


def rewriting(bench: Bench) -> None:
    script = "import sys, onnx; from onnxruntime.transformers.float16 import convert_float_to_float16 as convert"
    script += "; onnx.save(convert(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])"
    source, result = model_path("bert"), bench.folder / "out.onnx"
    ours: Command = [bench.tool, source, "-o", result]
    theirs: Command = [sys.executable, "-c", script, source, result]
    whole_process(bench, "Rewriting BERT-base, against ONNX Runtime's float16 converter", ours, theirs)


def fp16(bench: Bench) -> None:
    print("\n| Model | fp16, ms | vs our bf16 | vs our fp32 | vs fp16 weights only |\n|---|---|---|---|---|")
    modes = {"fp16": ["--to", "fp16"], "bf16": ["--amp"], "fp32": [], "weights": ["--to", "fp16", "--weights-only"]}
    for name in ("resnet50", "mobilenetv2", "minilm"):
        command = [bench.tool, "bench", model_path(name), "--inputs", bench.inputs(name), "--threads", CORES]
        times = bench.in_turns(
            {mode: [*command, "--runs", bench.runs, "--json", *flags] for mode, flags in modes.items()}
        )
        own = times.pop("fp16")
        ratios = " | ".join(str(Ratio.of(others, own)) for others in times.values())
        print(f"| {MODELS[name]} | {statistics.median(own):.1f} | {ratios} |", flush=True)

    rewrite: Command = [bench.tool, model_path("bert"), "-o", bench.folder / "out.onnx"]
    whole_process(bench, "Rewriting BERT-base to fp16, against bf16", [*rewrite, "--to", "fp16"], rewrite)
    generation_with_weights_only(bench)


def bindings(bench: Bench) -> None:
    """What Python and ONNX Runtime add to a run, and the provider's memory."""
    print("\n| Model | C, ms | Python vs C | Provider vs C |\n|---|---|---|---|")
    for name in ("resnet50", "minilm"):
        options = ["--inputs", bench.inputs(name), "--threads", CORES, "--runs", 10 * bench.runs]
        commands = {who: peer(who, name, *options) for who in ("python", "provider")}
        times = bench.in_turns({"c": [bench.tool, "bench", model_path(name), "--amp", "--json", *options], **commands})
        ratios = " | ".join(str(Ratio.of(times["c"], times[who])) for who in commands)
        print(f"| {MODELS[name]} | {statistics.median(times['c']):.1f} | {ratios} |", flush=True)

    options = ["--inputs", bench.inputs("minilm"), "--threads", CORES, "--runs", 3]
    for figure in ("resident_mb", "peak_mb"):
        sizes = bench.in_turns({who: peer(who, "minilm", *options) for who in ("provider", "onnxruntime")}, figure)
        print(f"MiniLM, {figure}: " + ", ".join(f"{who} {statistics.median(sizes[who]):.0f}" for who in sizes))
    generation_on_provider(bench)


def new_sizes(bench: Bench) -> None:
    command: Command = [ROOT / "bench" / "widths.py", published_path("pp-ocr"), "--threads", CORES]
    commands = {
        "new": [sys.executable, *command, "python"],
        "repeated": [sys.executable, *command, "python", "--repeat"],
        "theirs": [sys.executable, *command, "onnxruntime"],
    }
    times = bench.in_turns(commands, "request_ms")
    print(f"PP-OCR on ever new widths: {statistics.median(times['new']):.1f} ms a line", end="; ")
    print(f"vs ONNX Runtime {Ratio.of(times['theirs'], times['new'])}", end="; ")
    print(f"vs repeated widths {Ratio.of(times['repeated'], times['new'])}")


def crowding(bench: Bench) -> None:
    """Three processes, each of which would take all cores by itself."""
    model = ROOT / "models" / "digits.xml"
    command = [str(bench.tool), "bench", str(model), "--shape", "image=16x1x8x8", "--runs", "3000"]
    seconds: dict[int, list[float]] = {1: [], 3: []}
    for count in [*seconds] * bench.rounds:
        start = time.perf_counter()
        processes = [
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(count)
        ]
        if any([process.wait() for process in processes]):
            sys.exit("a crowded process failed")
        seconds[count].append(time.perf_counter() - start)
    print(f"Three processes at once take {Ratio.of(seconds[3], seconds[1])} times as long as one")


def step_ms(command: Command) -> float:
    """The first epoch, which plans, is left out."""
    return statistics.median(epoch["median_step_ms"] for epoch in json.loads(output_of(command))["epochs"][1:])


def training(bench: Bench) -> None:
    data = bench.inputs("resnet18", batch=16, labelled=True)
    ours: Command = [bench.tool, "train", model_path("resnet18"), "--inputs", data, "--labels", "labels", "--json"]
    ours += ["--batch-size", 16, "--optimizer", "sgd", "--learning-rate", 1e-4, "--epochs", 4]
    ours += ["-o", bench.folder / "out.onnx"]
    theirs = peer("torch-training", "resnet18", "--inputs", data, "--threads", CORES, "--runs", 3)
    low, full, torch = [], [], []
    for _ in range(bench.rounds):
        low.append(step_ms([*ours, "--amp"]))
        full.append(step_ms(ours))
        if bench.native:
            torch.append(json.loads(output_of(theirs))["median_ms"])
    print(f"ResNet-18 training step, batch 16: {statistics.median(low):.0f} ms", end="; ")
    print(f"vs our fp32 {Ratio.of(full, low)}; vs PyTorch autocast {Ratio.of(torch, low) if torch else '-'}")


def main() -> None:
    others = {
        "attention": attention,
        "generation": generation,
        "new-sizes": new_sizes,
        "provider": provider,
        "bindings": bindings,
        "fp16": fp16,
        "optimized": optimized,
        "published": published,
        "crowding": crowding,
        "scaling": scaling,
        "start": start,
        "rewriting": rewriting,
        "training": training,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of latency, {', '.join(others)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument(
        "--chart", type=Path, default=ROOT / "build" / "latency.png", help="where to draw the latencies"
    )
    arguments = parser.parse_args()
    parts = arguments.parts or ["latency", *others]
    if unknown := set(parts) - {"latency", *others}:
        parser.error(f"there is no part {unknown.pop()}")
    probe = [arguments.tool, "bench", ROOT / "models" / "digits.xml", "--profile", "--json", "--runs", 1]
    machine = json.loads(output_of(probe))
    native = machine["native_bf16"]
    title = f"{machine['cpu']}, {CORES} cores, peak {machine['peak_gflops_bf16']:.0f} GFLOP/s"
    title += (
        f" ({machine['peak_gflops_fp32']:.0f} in fp32)"
        if native
        else "; it has no bf16 instructions, and OpenVINO runs in fp32"
    )
    print(f"{title}\nRatios are the other's cost over ours: median (least to most) of the rounds.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.tool, Path(folder), arguments.rounds, arguments.runs, native)
        if "latency" in parts:
            chart.draw(latency(bench, "Batch 1, 128 tokens", MODELS), title, arguments.chart)
        for part in parts:
            if part in others:
                others[part](bench)


if __name__ == "__main__":
    main()
