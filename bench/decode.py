"""One timed process that generates greedily, or that encodes requests of many lengths. Prints JSON."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from decoders import DECODERS
from peer import SESSIONS, memory

LONGEST_STEP = 512


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return 1e3 * (time.perf_counter() - start), result


def generate(arguments: argparse.Namespace) -> dict[str, Any]:
    """The first pass, which plans and packs, is not timed; nor is a long prompt taken twice."""
    given = dict(np.load(arguments.model / "start.npz"))
    prompt = np.resize(given["prompt"], arguments.prompt or len(given["prompt"])).tolist()
    decoder = DECODERS[arguments.who](arguments.model, given, arguments.threads)
    for warming in (True, False):
        decoder.reset()
        prompt_ms, times, tokens = 0.0, [], []
        for start in range(0, min(len(prompt), LONGEST_STEP) if warming else len(prompt), LONGEST_STEP):
            ms, logits = timed(decoder.step, prompt[start : start + LONGEST_STEP])
            prompt_ms += ms
        for _ in range(4 if warming else arguments.tokens):
            tokens.append(int(logits.argmax()))
            ms, logits = timed(decoder.step, tokens[-1:])
            times.append(ms)
    return {"prompt_ms": prompt_ms, "token_ms": statistics.mean(times), "tokens": tokens}


def encode(arguments: argparse.Namespace) -> dict[str, Any]:
    """Each length from 4 to 153 once, after one request of another."""
    session = SESSIONS["python" if arguments.who == "ours" else arguments.who](arguments.model, arguments.threads)

    sample = dict(np.load(arguments.model.with_suffix(".npz")))
    lengths = [160, *random.Random(0).sample(range(4, 154), 150)]
    requests = [{name: array[:1, :length].copy() for name, array in sample.items()} for length in lengths]
    return {"request_ms": statistics.mean([timed(session.run, None, request)[0] for request in requests][1:])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("who")
    parser.add_argument("model", type=Path, help="a decoder's folder, or an encoder's file")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompt", type=int, default=0, help="its length (default: the model's own)")
    parser.add_argument("--tokens", type=int, default=48)
    arguments = parser.parse_args()
    result = generate(arguments) if arguments.model.is_dir() else encode(arguments)
    print(json.dumps(result | memory()))


if __name__ == "__main__":
    main()
