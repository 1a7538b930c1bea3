"""ONNX's node tests. Whatever passes on ONNX Runtime passes through the provider: what we claim, we run."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import bf16rewrite
from support import relative_error


def as_arrays(value):
    if isinstance(value, list):
        return [as_arrays(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def open_session(model, providers):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=providers, enable_fallback=False)


def assert_same(actual, expected, case, is_bf16):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, case, is_bf16)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
        elif is_bf16:
            is_finite = np.isfinite(expected)
            np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
            assert relative_error(actual[is_finite], expected[is_finite]) < 2**-5
        else:
            np.testing.assert_allclose(actual, expected, case.rtol, case.atol)


def run_case(session, case, is_bf16=False):
    names = [given.name for given in case.model.graph.input]
    for inputs, expected in case.data_sets:
        feed = {
            name: np.asarray(value) if np.isscalar(value) else value
            for name, value in zip(names, as_arrays(list(inputs)), strict=False)
        }
        assert_same(session.run(None, feed), as_arrays(list(expected)), case, is_bf16)


def with_open_sizes(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in [*model.graph.input, *model.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_value")
    return model


def passes_alone(model, case):
    try:
        run_case(open_session(model, ["CPUExecutionProvider"]), case)
    except Exception:
        return False
    return True


@pytest.fixture(scope="module")
def cases():
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


@pytest.mark.parametrize(
    ("options", "has_open_sizes"),
    [
        pytest.param({}, False, id="default"),
        pytest.param({"take_all": "1"}, False, id="all"),
        pytest.param({"take_all": "1", "rewrite": "0"}, False, id="all in fp32"),
        pytest.param({"take_all": "1", "rewrite": "0"}, True, id="all in fp32, with open sizes"),
    ],
)
def test_what_passes_without_us_passes_with_us(cases, options, has_open_sizes):
    tried, taken, failures = 0, 0, []
    for case in cases:
        model = with_open_sizes(case.model) if has_open_sizes else case.model
        if not passes_alone(model, case):
            continue
        tried += 1
        try:
            session = open_session(model, [(bf16rewrite.register(), options)])
            placed = bf16rewrite.placement(session).figures
            taken += placed["nodes_taken"] > 0
            run_case(session, case, placed["share_bf16"] > 0)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert tried > 1500
    assert taken > 0.85 * tried or not options


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"to": "fp16"}, {"to": "fp16", "preset": "pure"}, {"to": "fp32"}], ids=str)
def test_what_loads_is_valid_and_loads_once_rewritten(cases, options):
    failures = []
    for case in cases:
        try:
            onnx.checker.check_model(case.model, full_check=True)
            open_session(case.model, ["CPUExecutionProvider"])
        except Exception:
            loads = False
        else:
            loads = True
        try:
            model = onnx.load_from_string(bf16rewrite.load(case.model).rewrite(**options).to_bytes())
            onnx.checker.check_model(model, full_check=loads)
            if loads:
                open_session(model, ["CPUExecutionProvider"])
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
