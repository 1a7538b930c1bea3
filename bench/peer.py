"""One timed process of a peer. Prints JSON with median_ms, as `bf16rewrite bench --json` does."""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]


def openvino_runner(model: Path, feeds: Feeds, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def onnxruntime_session(model: Path, threads: int, providers: list[Any] | None = None, fast: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if fast:
        options.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    return onnxruntime.InferenceSession(model, options, providers)


def provider_session(model: Path, threads: int) -> Any:
    import bf16rewrite

    return onnxruntime_session(model, threads, [(bf16rewrite.register(), {"threads": threads})])


def python_session(model: Path, threads: int, last_token: bool = False, **options: Any) -> Any:
    import bf16rewrite

    return bf16rewrite.Session(bf16rewrite.load(model).rewrite(**options), threads, last_token=last_token)


SESSIONS: dict[str, Callable[[Path, int], Any]] = {
    "onnxruntime": onnxruntime_session,
    "fast-math": partial(onnxruntime_session, fast=True),
    "provider": provider_session,
    "python": python_session,
    "last-token": partial(python_session, last_token=True),
    "weights-only": partial(python_session, to="fp16", weights_only=True),
}


def session_runner(kind: str, model: Path, feeds: Feeds, threads: int) -> Run:
    return partial(SESSIONS[kind](model, threads).run, None, feeds)


def torch_runner(model: Path, feeds: Feeds, threads: int, training: bool = False) -> Run:
    import torch

    from export_models import RECIPES

    torch.set_num_threads(threads)
    recipe = RECIPES[model.stem]
    module = recipe.module().to(memory_format=torch.channels_last)
    tensors = [torch.from_numpy(feeds[name]) for name in module.inputs]
    tensors = [t.to(memory_format=torch.channels_last) if t.dim() == 4 else t for t in tensors]
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-4, momentum=0.9)

    def run() -> list[np.ndarray]:
        with torch.set_grad_enabled(training), torch.autocast("cpu", torch.bfloat16):
            outputs = module(*tensors)
        if training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(outputs[0].float(), torch.from_numpy(feeds["labels"])).backward()
            optimizer.step()
        return [output.detach().float().numpy() for output in outputs]

    return run


PEERS: dict[str, Callable[[Path, Feeds, int], Run]] = {
    "openvino": openvino_runner,
    **{kind: partial(session_runner, kind) for kind in SESSIONS},
    "torch": torch_runner,
    "torch-training": lambda model, feeds, threads: torch_runner(model, feeds, threads, training=True),
}


def memory() -> dict[str, float]:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, "resident_mb": resident / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True, help="0 stops at the first result")
    arguments = parser.parse_args()
    run = PEERS[arguments.peer](arguments.model, dict(np.load(arguments.inputs)), arguments.threads)
    times = []
    for _ in range(arguments.runs + 3 if arguments.runs else 1):
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    print(json.dumps({"median_ms": statistics.median(times[-arguments.runs :]), **memory()}))


if __name__ == "__main__":
    main()
