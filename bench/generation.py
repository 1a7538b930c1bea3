"""Time generating text, and requests whose lengths are all new, against the peers."""

import json
import os
import statistics
import sys
from pathlib import Path
from typing import Any

from harness import CORES, ROOT, Bench, Ratio, model_path, output_of

NAMES = {"onnxruntime": "ONNX Runtime fp32", "llama.cpp": "llama.cpp bf16", "openvino": "OpenVINO"}
OTHER_DECODERS = {"gpt2": "GPT-2", "whisper-tiny": "Whisper-tiny", "t5-small": "T5-small"}
OTHER_EXPORTS = {
    "smollm2-torchscript": "SmolLM2 from TorchScript",
    "smollm2-dynamo": "SmolLM2 from dynamo",
    "smollm2-attention-op": "SmolLM2 with the Attention op",
}
Rounds = dict[str, list[dict[str, Any]]]


def decoder_path(name: str) -> Path:
    path = ROOT / "models" / "pretrained" / name
    if not path.exists():
        output_of([sys.executable, ROOT / "scripts" / "export_decoders.py", name])
    return path


def in_turns(bench: Bench, model: Path, runtimes: list[str], *options: object) -> Rounds:
    rounds: Rounds = {who: [] for who in runtimes}
    for _ in range(bench.rounds):
        for who in runtimes:
            command = [sys.executable, ROOT / "bench" / "decode.py", who, model, "--threads", CORES, *options]
            rounds[who].append(json.loads(output_of(command)))
    return rounds


def print_row(title: str, rounds: Rounds, figure: str) -> None:
    figures = {who: [result[figure] for result in results] for who, results in rounds.items()}
    ratios = [str(Ratio.of(figures[who], figures["ours"])) if who in figures else "" for who in NAMES]
    print(f"| {title} | {statistics.median(figures['ours']):.1f} | {' | '.join(ratios)} |", flush=True)


def agreement(rounds: Rounds, who: str) -> str:
    """Greedy runs part for good at the first near-tie."""
    own, reference = rounds[who][0]["tokens"], rounds["onnxruntime"][0]["tokens"]
    return f"{len(os.path.commonprefix([own, reference]))} of {len(reference)}"


def bandwidth_share(bench: Bench) -> str:
    command = [bench.tool, "bench", decoder_path("smollm2") / "model.onnx", "--amp", "--threads", CORES, "--json"]
    command += ["--carry", "present.*=past_key_values.*", "--shape", "input_ids=1x1", "--steps", 80, "--runs", 1]
    profiles = [json.loads(output_of([*command, "--profile"])) for _ in range(bench.rounds)]
    least_ms = [1e-6 * profile["weight_bytes"] / profile["bandwidth_gbs"] for profile in profiles]
    bandwidth = statistics.median(profile["bandwidth_gbs"] for profile in profiles)
    return f"{Ratio.of(least_ms, [profile['median_ms'] for profile in profiles])} of {bandwidth:.1f} GB/s"


def generation(bench: Bench) -> None:
    smollm2 = decoder_path("smollm2")
    decoder_path("smollm2-gguf")
    print(f"\n| Generating | Ours | {' | '.join(f'vs {name}' for name in NAMES.values())} |\n{'|---' * 5}|")
    short = in_turns(bench, smollm2, ["ours", *NAMES])
    print_row("SmolLM2, ms a token", short, "token_ms")
    print_row("peak MB", short, "peak_mb")
    long = in_turns(bench, smollm2, ["ours", "onnxruntime", "llama.cpp"], "--prompt", 2000)
    print_row("after 2,000 tokens, ms a token", long, "token_ms")
    prompts = in_turns(bench, smollm2, ["ours", *NAMES], "--prompt", 512, "--tokens", 1)
    print_row("a prompt of 512 tokens, ms", prompts, "prompt_ms")
    for name, label in (OTHER_EXPORTS | OTHER_DECODERS).items():
        print_row(f"{label}, ms a token", in_turns(bench, decoder_path(name), ["ours", "onnxruntime"]), "token_ms")
    requests = in_turns(bench, model_path("minilm"), ["ours", "onnxruntime"])
    print_row("MiniLM at 150 new lengths, ms a request", requests, "request_ms")

    print(f"\nSmolLM2's tokens that equal ONNX Runtime's: {agreement(short, 'ours')}", end="; ")
    print(f"llama.cpp's: {agreement(short, 'llama.cpp')}")
    print(f"Share of the memory's bandwidth at which a token reads the weights: {bandwidth_share(bench)}")


def generation_on_provider(bench: Bench) -> None:
    for title, options in {"a short prompt": [], "2,000 tokens": ["--prompt", 2000, "--tokens", 16]}.items():
        rounds = in_turns(bench, decoder_path("smollm2"), ["provider", "onnxruntime"], *options)
        ours, theirs = ([result["token_ms"] for result in results] for results in rounds.values())
        median = f"{statistics.median(ours):.1f} ms a token"
        print(f"SmolLM2 on the provider, after {title}: {median}, {Ratio.of(theirs, ours)}")


def greedy_tokens(who: str, prompts: list[list[int]]) -> list[list[int]]:
    import numpy as np

    from decoders import DECODERS

    folder = decoder_path("smollm2")
    decoder, texts = DECODERS[who](folder, dict(np.load(folder / "start.npz")), CORES), []
    for prompt in prompts:
        decoder.reset()
        tokens = [int(decoder.step(prompt).argmax())]
        while len(tokens) < 48:
            tokens.append(int(decoder.step(tokens[-1:]).argmax()))
        texts.append(tokens)
    return texts


def generation_with_weights_only(bench: Bench) -> None:
    rounds = in_turns(bench, decoder_path("smollm2"), ["weights-only", "ours"])
    for figure in ("token_ms", "peak_mb"):
        narrow, low = ([result[figure] for result in results] for results in rounds.values())
        print(f"SmolLM2, fp16 weights only, {figure}: {statistics.median(narrow):.1f}, vs bf16 {Ratio.of(low, narrow)}")

    # Only now, since a child's peak memory starts at its parent's.
    from samples import SENTENCES, tokens

    prompts = [
        tokens(str(decoder_path("smollm2")), ["input_ids"], [text])["input_ids"][0].tolist() for text in SENTENCES
    ]
    pairs = zip(greedy_tokens("weights-only", prompts), greedy_tokens("onnxruntime", prompts), strict=True)
    print(f"Its 48 greedy tokens equal ONNX Runtime's on {sum(a == b for a, b in pairs)} of {len(prompts)} prompts")
