"""Try our bf16 files in other runtimes, and print each one's error. It needs IREE's packages too."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from accuracy import error
from harness import CORES, ROOT, model_path, output_of
from peer import Feeds, Run, openvino_runner, session_runner


def iree_runner(model: Path, feeds: Feeds) -> Run:
    from iree import compiler, runtime

    fixed = onnx.load(model)
    for given in fixed.graph.input:
        for dim, size in zip(given.type.tensor_type.shape.dim, feeds[given.name].shape, strict=True):
            dim.dim_value = size
    onnx.save(fixed, model.with_name("fixed.onnx"))
    imported = model.with_suffix(".mlir")
    output_of([Path(sys.executable).with_name("iree-import-onnx"), model.with_name("fixed.onnx"), "-o", imported])

    code = compiler.compile_file(
        str(imported), target_backends=["llvm-cpu"], extra_args=["--iree-llvmcpu-target-cpu=host"]
    )
    function = runtime.load_vm_flatbuffer(code, driver="local-task")[fixed.graph.name]
    return lambda: [np.asarray(function(*(feeds[given.name] for given in fixed.graph.input)))]


RUNTIMES: dict[str, Callable[[Path, Feeds], Run]] = {
    "Our provider": lambda model, feeds: session_runner("provider", model, feeds, CORES),
    "ONNX Runtime alone": lambda model, feeds: session_runner("onnxruntime", model, feeds, CORES),
    "OpenVINO": lambda model, feeds: openvino_runner(model, feeds, CORES),
    "IREE": iree_runner,
}


def attempt(runtime: str, model: Path, feeds: Feeds, want: list[np.ndarray]) -> str:
    try:
        return f"{error(RUNTIMES[runtime](model, feeds)(), want):.1e}"
    except (Exception, SystemExit) as failure:
        print(f"{runtime}: {str(failure)[:300]}", file=sys.stderr)
        return "fails"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    tool = parser.parse_args().tool
    cases = {"digits": (ROOT / "models/digits.xml", ROOT / "models/digits-test.npz")}
    cases |= {
        name: (model_path(name), model_path(name).with_suffix(".npz")) for name in ("resnet18", "mobilenetv2", "minilm")
    }

    print(f"| File | {' | '.join(RUNTIMES)} |\n{'|---' * (len(RUNTIMES) + 1)}|")
    with tempfile.TemporaryDirectory() as folder:
        full, low = Path(folder, "fp32.onnx"), Path(folder, "bf16.onnx")
        for name, (source, sample) in cases.items():
            output_of([tool, "convert", source, "-o", full])
            output_of([tool, source, "-o", low])
            feeds = {key: array for key, array in np.load(sample).items() if key != "labels"}
            want = session_runner("onnxruntime", full, feeds, CORES)()
            print(f"| {name} | {' | '.join(attempt(runtime, low, feeds, want) for runtime in RUNTIMES)} |", flush=True)


if __name__ == "__main__":
    main()
