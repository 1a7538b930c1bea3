"""What the provider takes and what it leaves. Each reason to leave is tried beside a model that lacks it."""

import json

import numpy as np
import onnxruntime
import pytest

import bf16rewrite
from support import error_against_cpu, floats, mlp, open_provider, parse, placed

WIDE = 512


def after_a_product(statements, inputs="", **weights):
    """The statements make "y" from "h"."""
    text = f"g(float[64,{WIDE}] x{inputs}) => (float[A,B] y) {{ h = MatMul(x, w) {statements} }}"
    return parse(text, w=floats(WIDE, WIDE, scale=0.05), **weights)


def reasons(session):
    return {node["op"]: node["reason"] for node in placed(session)["left"]}


@pytest.mark.parametrize(("activation", "is_left"), [("Softsign", True), ("Tanh", False)])
def test_an_attribute_that_we_lack_leaves_the_node(activation, is_left):
    model = after_a_product(
        f"""s = Unsqueeze(h, one) all, r = GRU<hidden_size = 8, activations = ["Sigmoid", "{activation}"]>(s, u, v)
        y = Squeeze(r, one)""",
        one=np.array([1]),
        u=floats(1, 24, WIDE, scale=0.05),
        v=floats(1, 24, 8, scale=0.1),
    )
    session = open_provider(model, take_all=1)
    assert ("GRU" in reasons(session)) == is_left
    assert error_against_cpu(session, model, {"x": floats(64, WIDE)}) < 2e-2


def test_a_fed_training_mode_leaves_the_dropout():
    model = after_a_product("y = Dropout(h, half, trains)", ", bool trains", half=np.float32(0.5))
    session = open_provider(model, take_all=1)
    assert list(reasons(session)) == ["Dropout"]
    dropped = session.run(None, {"x": floats(64, WIDE), "trains": np.array(True)})[0] == 0
    assert 0.45 < dropped.mean() < 0.55


@pytest.mark.parametrize("rank", [4, 13])
def test_any_rank_runs(rank):
    shape = np.array([64] + [1] * (rank - 2) + [WIDE])
    model = after_a_product("a = Reshape(h, shape) b = Relu(a) y = Flatten(b)", shape=shape)
    session = open_provider(model, take_all=1)
    assert bool(reasons(session)) == (rank == 13)
    assert error_against_cpu(session, model, {"x": floats(64, WIDE)}) < 1e-2


def test_draws_follow_the_hosts_seed():
    model = after_a_product("noise = RandomNormalLike(h) y = Add(h, noise)")
    inputs = {"x": np.zeros((64, WIDE), np.float32)}
    draws = []
    for seed in (1, 1, 2):
        onnxruntime.set_seed(seed)
        session = open_provider(model, take_all=1)
        draws.append([session.run(None, inputs)[0] for _ in range(2)])
    np.testing.assert_array_equal(draws[0], draws[1])
    assert (draws[0][0] != draws[0][1]).any() and (draws[0][0] != draws[2][0]).any()


@pytest.mark.parametrize(("count", "is_left"), [(4096, False), (4097, True)])
def test_a_loop_that_might_have_to_be_terminated_is_left(count, is_left):
    body = "b(int64 i, bool go, float[A,B] s) => (bool on, float[A,B] t) { on = Identity(go) t = Neg(s) }"
    model = after_a_product(f"y = Loop(n, yes, h) <body = {body}>", n=np.int64(count), yes=np.True_)
    assert ("Loop" in reasons(open_provider(model, take_all=1))) == is_left


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("g(double[8,512] x) => (double[8,512] y) { y = MatMul(x, w) }", {"w": np.ones((WIDE, WIDE))}),
        ("g(float[8,512] x, float[512,512] w) => (float[8,512] y) { y = MatMul(x, w) }", {"w": floats(WIDE, WIDE)}),
        ("g(float[8,512] x) => (float[8,512] y) { y = Relu(x) }", {}),
        (
            "g(uint8[8,512] x) => (int32[8,512] y) { y = MatMulInteger(x, w) }",
            {"w": np.ones((WIDE, WIDE), np.int8)},
        ),
        (
            "g(float[8,512] x) => (float[8,512] y) { v = DequantizeLinear(w, s) y = MatMul(x, v) }",
            {"w": np.ones((WIDE, WIDE), np.int8), "s": np.float32(0.1)},
        ),
    ],
    ids=["float64", "a weight that is an input", "no product", "int8", "QDQ"],
)
def test_what_would_not_gain_is_left_with_one_warning(text, weights, capfd):
    assert not placed(open_provider(parse(text, **weights)))["nodes_taken"]
    assert capfd.readouterr().err.count("left to ONNX Runtime") == 1


def test_a_product_of_fixed_weights_is_taken_without_a_word(capfd):
    figures = placed(open_provider(after_a_product("y = Relu(h)")))
    assert (figures["share_taken"], figures["share_bf16"], figures["left"]) == (1, 1, [])
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("rows", "width", "parts"), [(2, 32, 0), (16384, 2048, 2)])
def test_an_island_must_pay_for_its_borders(rows, width, parts):
    text = f"""g(float[{rows},{width}] x) => (float[{rows},{width}] y) {{
        h = MatMul(x, w) n = ai.onnx.ml.Normalizer<norm = "L2">(h) y = MatMul(n, w) }}"""
    assert placed(open_provider(parse(text, w=floats(width, width))))["parts"] == parts


def test_the_account_is_logged_and_saved(tmp_path, capfd):
    model = after_a_product('[norm] y = ai.onnx.ml.Normalizer<norm = "L2">(h)')
    session = open_provider(model, take_all=1, explain=1, report=tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved == placed(session)
    assert [(node["node"], node["op"]) for node in saved["left"]] == [("norm", "Normalizer")]
    log = capfd.readouterr().err
    assert "1 of 2 nodes" in log and all(line in log for line in str(bf16rewrite.placement(session)).splitlines())


def test_a_session_without_us_has_no_placement():
    session = onnxruntime.InferenceSession(mlp()[0].SerializeToString(), providers=["CPUExecutionProvider"])
    with pytest.raises(bf16rewrite.UsageError, match="ours is not one"):
        bf16rewrite.placement(session)
