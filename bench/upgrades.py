"""Raise every old model of ONNX's test data to opset 22, and compare the results before and after in ONNX Runtime."""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

FOLDERS = [Path(onnx.__file__).parent / "backend/test/data", Path("/usr/share/libonnx-testdata/data")]


def tensors(test: Path, side: str) -> list[np.ndarray]:
    count = len(list(test.glob(f"test_data_set_0/{side}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(test / f"test_data_set_0/{side}_{i}.pb")) for i in range(count)]


def results(model: Path, test: Path) -> list[np.ndarray] | None:
    """None if ONNX Runtime cannot run the model on the test's inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model, options)
        return session.run(None, dict(zip([i.name for i in session.get_inputs()], tensors(test, "input"), strict=True)))
    except Exception:
        return None


def verdict(tool: Path, model: Path, raised: Path) -> str:
    if subprocess.run([tool, "convert", model, "--opset", "22", "-o", raised], capture_output=True).returncode:
        return "refused"
    try:
        onnx.checker.check_model(raised, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "FAILED: invalid"
    before, after = results(model, model.parent), results(raised, model.parent)
    if after is None:
        return "valid, and not run" if before is None else "valid, and run only before"
    # ONNX Runtime no longer runs opset 6, so there the recorded outputs stand in.
    for want, got in zip(before or tensors(model.parent, "output"), after, strict=True):
        if not isinstance(got, np.ndarray) or got.dtype.kind not in "fiub":
            continue
        if got.shape != want.shape or not np.allclose(got, want, rtol=1e-3, atol=1e-5, equal_nan=True):
            return "FAILED: differs"
    return "same"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    tool, counts = parser.parse_args().tool, Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(model for data in FOLDERS for model in data.glob("*/*/model.onnx")):
            random = any(word in model.parent.name for word in ("bernoulli", "training_dropout"))
            if random or not any(o.version < 22 for o in onnx.load(model).opset_import if not o.domain):
                continue
            outcome = verdict(tool, model, Path(folder) / "raised.onnx")
            counts[outcome] += 1
            if outcome not in ("same", "valid, and not run"):
                print(f"{model.parent.name}: {outcome}", flush=True)
    print(dict(counts))
    return int(any(outcome.startswith("FAILED") for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
