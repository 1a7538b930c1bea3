"""Give the files that we write to ONNX's checker and to ONNX Runtime."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parent.parent
# Its op is from a domain that only we pretend to know.
UNRUNNABLE = {"custom_op"}


def call(*words: object) -> None:
    done = subprocess.run([sys.argv[1], *map(str, words)], capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr


def made_up_inputs(model: Path) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    arrays = {}
    for value in onnx.load(model).graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or 2 for dim in tensor.shape.dim]
        arrays[value.name] = np.asarray(
            random.uniform(0.1, 1, shape), helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    return arrays


def check_model(source: Path, folder: Path) -> None:
    """The rewrite is valid, and ONNX Runtime gets from its simulation what we get."""
    rewritten, simulated = folder / "bf16.onnx", folder / "simulated.onnx"
    call(source, "-o", rewritten)
    call(source, "--simulate", "-o", simulated)
    for written in (rewritten, simulated):
        onnx.checker.check_model(written, full_check=True)
    if source.stem in UNRUNNABLE:
        return
    inputs = made_up_inputs(simulated)
    np.savez(folder / "in.npz", **inputs)
    call("run", simulated, "--inputs", folder / "in.npz", "-o", folder / "out.npz")
    session = onnxruntime.InferenceSession(simulated)
    with np.load(folder / "out.npz") as ours:
        for output, theirs in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            # A value near a tie may round the other way, by one step of bf16. A sum that it enters moves by as much,
            # however small that sum is.
            np.testing.assert_allclose(ours[output.name], theirs, rtol=0, atol=2**-7 * np.abs(theirs).max())


def pool_sized_by_old_inference(folder: Path) -> Path:
    """Before opset 22 ONNX declares 4 windows here, and 3 are computed."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("MaxPool", ["c"], ["p"], kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
        helper.make_node("Relu", ["p"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 1, 5])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", 1, 4])
    graph = helper.make_graph(nodes, "pool", [x], [y], [numpy_helper.from_array(np.ones((1, 1, 1), np.float32), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), folder / "pool.onnx")
    return folder / "pool.onnx"


def check_six_bit_weights(folder: Path) -> None:
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT6E2M3, dims=[5], int32_data=[1, 63, 8, 37, 20])
    output = helper.make_tensor_value_info("w", TensorProto.FLOAT6E2M3, [5])
    onnx.save(helper.make_model(helper.make_graph([], "six", [], [output], [weights])), folder / "six.onnx")
    call("convert", folder / "six.onnx", "-o", folder / "again.onnx")
    again = onnx.load(folder / "again.onnx").graph.initializer[0]
    np.testing.assert_array_equal(numpy_helper.to_array(again), numpy_helper.to_array(weights))


def check_numpy_archives(folder: Path) -> None:
    """Text that no input needs is passed over, and names come back as they are."""
    model = folder / "names.xml"
    model.write_text(
        '<model version="1" opset="22"><input name="x" type="f32" shape="1"/><op type="Neg" in="x" out="é"/>'
        '<op type="Neg" in="x" out="é%1B"/><output name="é"/><output name="é%1B"/></model>',
        encoding="utf-8",
    )
    np.savez(folder / "in.npz", x=np.ones(1, np.float32), words=np.array(["a", "b"]), things=np.array([None]))
    call("run", model, "--inputs", folder / "in.npz", "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as outputs:
        assert outputs.files == ["é", "é%1B"], outputs.files


def main() -> None:
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = [*sorted(ROOT.glob("tests/golden/*.xml")), ROOT / "models/digits.xml"]
        for source in [*sources, pool_sized_by_old_inference(folder)]:
            try:
                check_model(source, folder)
            except Exception as failure:
                sys.exit(f"{source}: {failure}")
        check_six_bit_weights(folder)
        check_numpy_archives(folder)
    print("ONNX's checker, ONNX Runtime and NumPy accept what we write")


if __name__ == "__main__":
    main()
