"""Corners of standard ops that ONNX's own tests leave out."""

import numpy as np
import pytest
from onnx import helper

import bf16rewrite
from support import floats, make_model, relative_error, run_onnxruntime


def run(op, inputs, outputs=("y",), **attributes):
    """Our results, and ONNX Runtime's."""
    node = helper.make_node(op, [name if x is not None else "" for name, x in inputs.items()], outputs, **attributes)
    given = {name: x for name, x in inputs.items() if x is not None}
    model = make_model([node], given, {}, outputs, opset=20)
    return bf16rewrite.Session(model).run(None, given), list(run_onnxruntime(model, given).values())


@pytest.mark.parametrize("alpha", [-1.0, 0.5])
def test_celu_follows_its_formula(alpha):
    ours, theirs = run("Celu", {"x": floats(64)}, alpha=alpha)
    np.testing.assert_allclose(ours, theirs, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_far_place_takes_the_value_of_the_border(mode):
    image = floats(1, 1, 4, 4)
    grid = np.float32([[[[far, -1] for far in (1e4, 1e7, 1e30, np.inf, -1e9)]]])
    (ours,), _ = run("GridSample", {"x": image, "grid": grid}, mode=mode, padding_mode="border", align_corners=1)
    np.testing.assert_allclose(ours.ravel(), image[0, 0, 0, [3, 3, 3, 3, 0]], rtol=1e-5)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_zeros(op, gates):
    weights = {"w": floats(1, gates * 8, 8, scale=0.3), "r": floats(1, gates * 8, 8, scale=0.3), "b": None}
    inputs = {"x": floats(3, 2, 8), **weights, "lengths": np.int32([3, 0]), "h": floats(1, 2, 8)}
    ours, theirs = run(op, inputs, ("y", "last"), hidden_size=8)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("length", [509, 521, 2 * 521, 65537])
def test_a_transform_of_a_prime_length(length, inverse):
    """A table for the last would take 68 GB."""
    signals = floats(2, length, 2)
    model = make_model([helper.make_node("DFT", ["x"], ["y"], inverse=inverse)], {"x": signals}, {}, ["y"])
    (ours,) = bf16rewrite.Session(model).run(None, {"x": signals})
    expected = (np.fft.ifft if inverse else np.fft.fft)(signals @ [1, 1j])
    assert relative_error(ours, np.stack([expected.real, expected.imag], -1)) < 2e-6
