"""One timed process of a program that uses ONNX Runtime at its defaults, with or without the provider. Prints JSON."""

import argparse
import contextlib
import json
import os
import re
import statistics
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

PROMPT = "The harbour was quiet that morning, and the boats lay still on water the colour of slate. She"
LEAST_SECONDS = 0.5


def megabytes(field: str) -> float:
    match: Any = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) * 1024 / 1e6


def serve(arguments: argparse.Namespace) -> dict[str, Any]:
    import onnxruntime

    feeds = dict(np.load(arguments.inputs))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if arguments.no_spinning:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
    session.run(None, feeds)
    first, times = time.perf_counter() - start, list[float]()
    while len(times) < arguments.runs or sum(times) < LEAST_SECONDS:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)

    package = sys.modules.get("bf16rewrite")
    taken = package.placement(session).figures["share_taken"] if package else 0
    return {"first_ms": 1e3 * first, "median_ms": 1e3 * statistics.median(times), "share_taken": taken}


def generate(arguments: argparse.Namespace) -> dict[str, Any]:
    import onnxruntime_genai as genai

    start = time.perf_counter()
    model = genai.Model(str(arguments.model))
    parameters = genai.GeneratorParams(model)
    if arguments.max_length:
        parameters.set_search_options(max_length=arguments.max_length)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(genai.Tokenizer(model).encode(PROMPT))
    generator.generate_next_token()
    first = time.perf_counter() - start
    times: list[float] = []

    while len(times) < 48 and not generator.is_done():
        start = time.perf_counter()
        generator.generate_next_token()
        times.append(time.perf_counter() - start)
    return {"first_ms": 1e3 * first, "median_ms": 1e3 * statistics.median(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("who", choices=["provider", "onnxruntime"])
    parser.add_argument("model", type=Path, help="a file, or a folder for onnxruntime-genai")
    parser.add_argument("--inputs")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--max-length", type=int)
    parser.add_argument("--no-spinning", action="store_true")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    # Without the provider the package is not even imported, so that its memory counts against it.
    with import_module("bf16rewrite").enabled() if arguments.who == "provider" else contextlib.nullcontext():
        result = generate(arguments) if arguments.model.is_dir() else serve(arguments)
    print(json.dumps(result | {"peak_mb": megabytes("VmHWM")}))


if __name__ == "__main__":
    main()
