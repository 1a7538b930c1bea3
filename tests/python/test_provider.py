"""The provider, under the stock ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import bf16rewrite
from support import floats, make_model, mlp, relative_error, run_onnxruntime


def open_session(model, **options):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, providers=[(bf16rewrite.register(), options)])
    assert session.get_providers()[0] == bf16rewrite.PROVIDER
    return session


def error_of(model, inputs, **options):
    """The largest, against ONNX Runtime in fp32."""
    results = open_session(model, **options).run(None, inputs)
    return max(map(relative_error, results, run_onnxruntime(model, inputs).values()))


def assert_runs_as(session, model, inputs):
    np.testing.assert_array_equal(session.run(None, inputs)[0], bf16rewrite.Session(model).run(None, inputs)[0])


def test_an_fp32_file_is_rewritten():
    model, inputs = mlp()
    assert_runs_as(open_session(model), bf16rewrite.load(model).rewrite(), inputs)
    assert 1e-4 < error_of(model, inputs) < 1e-2
    assert error_of(model, inputs, rewrite=0) < 1e-6


def test_a_bf16_file_runs_as_written():
    model, inputs = mlp()
    low = bf16rewrite.load(model).rewrite(fp32_scope="second")
    assert_runs_as(open_session(low.to_bytes()), low, inputs)
    with pytest.raises(Exception, match="has bf16 already"):
        open_session(low.to_bytes(), fp32_scope="first")


def test_options_are_the_policys(tmp_path):
    model, inputs = mlp()
    low = bf16rewrite.load(model).rewrite(fp32_scope="first")
    bf16rewrite.Policy(fp32_scope="first").save(tmp_path / "policy.xml")
    assert_runs_as(open_session(model, fp32_scope="first", keep_opset=True, ignore_guards=0, threads=1), low, inputs)
    assert_runs_as(open_session(model, policy=tmp_path / "policy.xml"), low, inputs)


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
        open_session(mlp()[0], **options)


def test_scopes_come_from_the_file(tmp_path):
    model, inputs = mlp()
    for node, scope in zip(model.graph.node, ["a", "b", "c"], strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', '{scope}', 'op']")
    onnx.save(model, tmp_path / "model.onnx")
    low = bf16rewrite.load(model).rewrite(guard="c")
    assert_runs_as(open_session(tmp_path / "model.onnx", guard="c"), low, inputs)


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
    assert 1e-4 < error_of(model, inputs) < 1e-2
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
    assert error_of(model, inputs) < 1e-4
    assert error_of(model, inputs, no_protect="all") > 0.1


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
    session = open_session(mlp(width=256)[0], threads=1)
    feeds = [{"x": floats(1 + i % 7, 256)} for i in range(200)]
    expected = [session.run(None, feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for result, one in zip(pool.map(lambda feed: session.run(None, feed)[0], feeds), expected, strict=True):
            assert relative_error(result, one) < 1e-2


def test_no_file_remains(tmp_path, monkeypatch):
    model, inputs = mlp()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    session = open_session(model)
    assert not os.listdir(tmp_path)
    session.run(None, inputs)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(Exception, match="TMPDIR chooses"):
        open_session(model)


def test_an_old_onnxruntime_is_refused(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.24.4")
    with pytest.raises(bf16rewrite.UnsupportedError, match="would ignore"):
        bf16rewrite.register()
