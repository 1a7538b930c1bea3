"""Small models, and the command line."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

import bf16rewrite

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ.get("BF16REWRITE", str(Path(sys.executable).with_name("bf16rewrite")))
random = np.random.default_rng(0)


def floats(*shape, scale=1.0):
    return (random.standard_normal(shape) * scale).astype(np.float32)


def make_model(nodes, inputs, weights, outputs, opset=17):
    """`inputs` and `weights` map names to arrays. The first axis of each input is left open."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None, *array.shape[1:]])
        for name, array in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "test", declared, results, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def run_onnxruntime(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def command(*words, status=0):
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def run_command(path, inputs, *flags):
    np.savez(path.with_name("in.npz"), **inputs)
    command("run", path, "--inputs", path.with_name("in.npz"), "-o", path.with_name("out.npz"), *flags)
    with np.load(path.with_name("out.npz")) as outputs:
        return dict(outputs)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(np.float64) - expected) / max(np.linalg.norm(expected), 1e-30)


def mlp(middle="Relu", width=64):
    """Two products of "x", with one op between them."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "/first/MatMul"),
        helper.make_node(middle, ["a"], ["b"], "/middle/Op"),
        helper.make_node("MatMul", ["b", "v"], ["y"], "/second/MatMul"),
    ]
    inputs = {"x": floats(8, width)}
    return make_model(nodes, inputs, {"w": floats(width, width, scale=0.1), "v": floats(width, 16)}, ["y"]), inputs


def parse(text, **weights):
    """A graph in ONNX's text form, which functions may follow."""
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1]>'
    model = parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def open_provider(model, settings=None, **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, settings, providers=[(bf16rewrite.register(), options)])
    assert session.get_providers()[0] == bf16rewrite.PROVIDER
    return session


def placed(session):
    return bf16rewrite.placement(session).figures


def error_against_cpu(session, model, inputs):
    """The largest, against ONNX Runtime in fp32."""
    return max(map(relative_error, session.run(None, inputs), run_onnxruntime(model, inputs).values()))
