"""The provider, under the stock ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import bf16rewrite
from support import error_against_cpu, floats, make_model, mlp, open_provider, parse, placed, relative_error


def error_of(model, inputs, **options):
    return error_against_cpu(open_provider(model, **options), model, inputs)


def assert_runs_as(session, model, inputs):
    np.testing.assert_array_equal(session.run(None, inputs)[0], bf16rewrite.Session(model).run(None, inputs)[0])


def test_an_fp32_file_is_rewritten():
    model, inputs = mlp()
    assert_runs_as(open_provider(model), bf16rewrite.load(model).rewrite(), inputs)
    assert 1e-4 < error_of(model, inputs) < 1e-2
    assert error_of(model, inputs, rewrite=0) < 1e-6


def test_a_bf16_file_runs_as_written():
    model, inputs = mlp()
    low = bf16rewrite.load(model).rewrite(fp32_scope="second")
    assert_runs_as(open_provider(low.to_bytes()), low, inputs)
    with pytest.raises(Exception, match="has bf16 already"):
        open_provider(low.to_bytes(), fp32_scope="first")


def test_options_are_the_policys(tmp_path):
    model, inputs = mlp()
    low = bf16rewrite.load(model).rewrite(fp32_scope="first")
    bf16rewrite.Policy(fp32_scope="first").save(tmp_path / "policy.xml")
    assert_runs_as(open_provider(model, fp32_scope="first", keep_opset=True, ignore_guards=0, threads=1), low, inputs)
    assert_runs_as(open_provider(model, policy=tmp_path / "policy.xml"), low, inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fp32_nodes": "gone"}, "optimiser may have renamed"),
        ({"fp32_node": "x"}, "no policy option"),
        ({"threads": "many"}, "whole number"),
        ({"keep_opset": "maybe"}, "1 or 0"),
        ({"policy": "absent.xml"}, "absent.xml"),
    ],
)
def test_a_wrong_option_fails_the_session(options, message):
    with pytest.raises(Exception, match=message):
        open_provider(mlp()[0], **options)


def test_scopes_come_from_the_file(tmp_path):
    model, inputs = mlp()
    for node, scope in zip(model.graph.node, ["a", "b", "c"], strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', '{scope}', 'op']")
    onnx.save(model, tmp_path / "model.onnx")
    low = bf16rewrite.load(model).rewrite(guard="c")
    assert_runs_as(open_provider(tmp_path / "model.onnx", guard="c"), low, inputs)


def foreign(source, result):
    """An identity that only ONNX Runtime can execute."""
    return helper.make_node("Scaler", [source], [result], domain="ai.onnx.ml", offset=[0.0], scale=[1.0])


def with_foreign_ops(*arguments):
    model = make_model(*arguments)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model


def test_the_rest_is_left_to_onnxruntime(capfd):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("MatMul", ["x", "v"], ["b"]),
        foreign("a", "c"),
        foreign("c", "d"),
        helper.make_node("MatMul", ["c", "w"], ["e"]),
        helper.make_node("MatMul", ["b", "w"], ["f"]),
        helper.make_node("Sum", ["d", "e", "f"], ["g"]),
        foreign("g", "h"),
        helper.make_node("Sum", ["h", "b", "f"], ["y"]),
    ]
    inputs = {"x": floats(8, 64)}
    model = with_foreign_ops(nodes, inputs, {"w": floats(64, 64), "v": floats(64, 64)}, ["y", "b"])
    assert 1e-4 < error_of(model, inputs, take_all=1) < 1e-2
    assert "left to ONNX Runtime, the first being Scaler" in capfd.readouterr().err


def test_precision_is_decided_on_the_whole_graph():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["angle"]),
        foreign("angle", "same"),
        helper.make_node("Mul", ["same", "zero"], ["nothing"]),
        helper.make_node("Add", ["angle", "nothing"], ["later"]),
        helper.make_node("Cos", ["later"], ["y"]),
    ]
    inputs = {"x": np.arange(1000, 1064, dtype=np.float32)[:, None]}
    model = with_foreign_ops(nodes, inputs, {"w": floats(1, 32), "zero": np.zeros(1, np.float32)}, ["y"])
    assert error_of(model, inputs, take_all=1) < 1e-4
    assert error_of(model, inputs, take_all=1, no_protect="all") > 0.1


def test_a_branch_is_claimed_whole():
    def branch(op, name):
        nodes = [helper.make_node("MatMul", ["x", "w"], [name + "_p"]), helper.make_node(op, [name + "_p"], [name])]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch("Relu", "t"), else_branch=branch("Neg", "e"))
    inputs = {"x": floats(8, 64), "c": np.array([True])}
    model = make_model([choice], inputs, {"w": floats(64, 64)}, ["y"])
    for condition in (True, False):
        assert 1e-4 < error_of(model, inputs | {"c": np.array([condition])}) < 1e-2


def test_concurrent_runs_are_right():
    session = open_provider(mlp(width=256)[0], threads=1)
    feeds = [{"x": floats(1 + i % 7, 256)} for i in range(200)]
    expected = [session.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for result, one in zip(pool.map(lambda feed: session.run(None, feed)[0], feeds), expected, strict=True):
            assert relative_error(result, one) < 1e-2


def test_no_file_remains_and_none_is_needed(tmp_path, monkeypatch, capfd):
    model, inputs = mlp(width=1024)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert placed(open_provider(model))["parts"] == 1
    assert not os.listdir(tmp_path)

    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    assert error_of(model, inputs) == 0
    assert capfd.readouterr().err.count("the whole model is left to ONNX Runtime") == 1
    low = bf16rewrite.load(model).rewrite()
    assert_runs_as(open_provider(low.to_bytes()), low, inputs)


def linear_layers():
    """ONNX Runtime fuses each MatMul and its Add into a Gemm of another name."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "/first/MatMul"),
        helper.make_node("Add", ["a", "bias"], ["b"], "/first/Add"),
        helper.make_node("Relu", ["b"], ["c"], "/Relu"),
        helper.make_node("MatMul", ["c", "v"], ["d"], "/second/MatMul"),
        helper.make_node("Add", ["d", "shift"], ["y"], "/second/Add"),
    ]
    inputs = {"x": floats(8, 64)}
    weights = {"w": floats(64, 192), "bias": floats(192), "v": floats(192, 192), "shift": floats(192)}
    return make_model(nodes, inputs, weights, ["y"]), inputs


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 1),
        ({"fp32_ops": "MatMul"}, 0),
        ({"fp32_scope": "first"}, 0.75),
        ({"fp32_nodes": "/second/MatMul"}, 0.25),
        ({"fp32_vars": "d"}, 0.25),
        ({"guard": "first"}, 0.25),
    ],
)
@pytest.mark.parametrize("source", ["path", "bytes and original", "enabled"])
def test_a_policy_means_the_users_file(tmp_path, options, share, source):
    model, inputs = linear_layers()
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    if source == "enabled":
        with bf16rewrite.enabled(take_all=True, **options):
            session = onnxruntime.InferenceSession(path.read_bytes())
    elif source == "path":
        session = open_provider(path, take_all=1, **options)
    else:
        session = open_provider(model, take_all=1, original=path, **options)
    assert placed(session)["share_bf16"] == pytest.approx(share)
    expected = bf16rewrite.Session(bf16rewrite.load(model).rewrite(**options)).run(None, inputs)[0]
    assert relative_error(session.run(None, inputs)[0], expected) < (5e-3 if share else 1e-6)


def test_a_policy_on_bytes_sees_through_a_gemm():
    model, inputs = linear_layers()
    assert error_of(model, inputs, take_all=1, fp32_ops="MatMul") < 1e-6
    assert placed(open_provider(model, take_all=1, fp32_scope="first"))["share_bf16"] == pytest.approx(0.75)


def test_a_tuned_policy_places_the_same_products(tmp_path):
    model, inputs = linear_layers()
    onnx.save(model, tmp_path / "model.onnx")
    default = bf16rewrite.compare(model, inputs, timing=False).figures["outputs"][0]["relative_l2"]
    tuned = bf16rewrite.tune(model, inputs, max_error=0.85 * default)
    tuned.policy.save(tmp_path / "policy.xml")
    session = open_provider(tmp_path / "model.onnx", take_all=1, policy=tmp_path / "policy.xml")
    assert tuned.figures["bf16_share"] < 1
    assert placed(session)["share_bf16"] == pytest.approx(tuned.figures["bf16_share"])


def test_a_policy_reaches_into_a_function(tmp_path):
    model = parse(
        """g(float[8,64] x) => (float[8,64] y) { [one] h = local.Layer(x, w) [two] y = local.Layer(h, w) }
        <domain: "local", opset_import: ["": 18]> Layer(x, w) => (y) { p = MatMul(x, w) y = Relu(p) }""",
        w=floats(64, 64),
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert placed(open_provider(tmp_path / "model.onnx"))["share_bf16"] == 1
    assert error_of(tmp_path / "model.onnx", {"x": floats(8, 64)}, take_all=1, fp32_ops="MatMul") < 1e-6


BRANCH_WITH_A_FOREIGN_OP = """g(float[4,32] x, bool c) => (float[4,32] y) { h = Neg(x) y = If(c) <
    then_branch = t() => (float[4,32] a) { p = MatMul(h, w) a = ai.onnx.ml.Normalizer<norm = "L2">(p) },
    else_branch = e() => (float[4,32] b) { b = MatMul(h, w) }> }"""
LOOP_WITH_A_FOREIGN_OP = """g(float[4,32] x, bool c) => (float[4,32] y) {
    n = Constant<value_int = 2>() y = Loop(n, c, x) <
    body = b(int64 i, bool go, float[4,32] s) => (bool on, float[4,32] t) {
        on = Identity(go) p = MatMul(s, w) t = ai.onnx.ml.Normalizer<norm = "L2">(p) }> }"""


@pytest.mark.parametrize("text", [BRANCH_WITH_A_FOREIGN_OP, LOOP_WITH_A_FOREIGN_OP], ids=["If", "Loop"])
def test_our_file_runs_though_a_body_cannot_be_taken_whole(text):
    model = parse(text, w=floats(32, 32))
    session = open_provider(bf16rewrite.load(model).rewrite().to_bytes())
    assert 1e-4 < error_against_cpu(session, model, {"x": floats(4, 32), "c": np.array(True)}) < 1e-2
    assert error_against_cpu(session, model, {"x": floats(4, 32), "c": np.array(False)}) < 1e-2


def test_an_error_names_what_the_user_gave():
    text = "g(float[N,K] x, int64[M] i) => (float[M,64] y) { h = MatMul(x, w) [pick] y = Gather(h, i) }"
    session = open_provider(parse(text, w=floats(64, 64)), take_all=1)
    with pytest.raises(Exception, match="pick") as failure:
        session.run(None, {"x": floats(2, 64), "i": np.array([5])})
    assert "tmp" not in str(failure.value) and "/proc" not in str(failure.value)


def test_an_old_onnxruntime_is_refused(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.24.4")
    with pytest.raises(bf16rewrite.UnsupportedError, match="would ignore"):
        bf16rewrite.register()
