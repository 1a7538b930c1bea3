"""ONNX's own tests of single nodes, from its installed package."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

import bf16rewrite

# docs/ops.md says why.
CONTRADICTS_THE_STANDARD = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# Their expected results rest on NumPy's own generator.
RANDOM = {"Bernoulli", "Dropout", "RandomUniformLike"}
TOLERANCES = {"bfloat16": (2e-2, 1e-2), "float16": (4e-3, 2e-3)}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_on_tensors(graph):
    return all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output])


def check_case(case):
    inputs, outputs = case.data_sets[0]
    session = bf16rewrite.Session(case.model)
    results = session.run(
        None, {given.name: as_array(x) for given, x in zip(session.get_inputs(), inputs, strict=True)}
    )
    for result, expected in zip(results, map(as_array, outputs), strict=True):
        assert result.dtype == expected.dtype
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(result, expected, strict=True)
            continue
        rtol, atol = np.maximum(TOLERANCES.get(expected.dtype.name, (1e-3, 1e-5)), (case.rtol, case.atol))
        np.testing.assert_allclose(result.astype(np.float64), expected.astype(np.float64), rtol, atol, strict=True)


def test_node_cases():
    warnings.simplefilter("ignore")
    passed, failures = 0, {}
    for case in node_cases.collect_testcases(None):
        graph = case.model.graph
        if not is_on_tensors(graph) or RANDOM & {node.op_type for node in graph.node}:
            continue
        try:
            check_case(case)
            passed += 1
        except bf16rewrite.UnsupportedError:
            continue
        except (AssertionError, bf16rewrite.Error) as failure:
            failures[case.name] = str(failure)[:200]
    assert failures.keys() == CONTRADICTS_THE_STANDARD, failures
    assert passed >= 1900
