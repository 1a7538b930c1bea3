"""The package, as its users meet it."""

import importlib.metadata
import os
import re
import signal
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import xxhash
from onnx import helper

import bf16rewrite
from support import ROOT, command, floats, make_model, mlp, parse, relative_error, run_onnxruntime

DIGITS = ROOT / "models/digits.xml"


def digit_samples(name="test", size=60):
    with np.load(ROOT / f"models/digits-{name}.npz") as arrays:
        images, labels = arrays["image"], arrays["labels"]
    return [{"image": images[i : i + size], "labels": labels[i : i + size]} for i in range(0, len(labels), size)]


def precisions(model):
    return {node["name"]: node["precision"] for node in model.explain()["nodes"]}


def test_a_path_bytes_and_a_proto_load_alike(tmp_path):
    proto, inputs = mlp()
    onnx.save(proto, tmp_path / "é.onnx")
    expected = run_onnxruntime(proto, inputs)["y"]
    for source in (tmp_path / "é.onnx", str(tmp_path / "é.onnx"), proto.SerializeToString(), proto):
        assert relative_error(bf16rewrite.Session(source).run(None, inputs)[0], expected) < 1e-6


def test_rewrite_takes_the_options_of_the_command(tmp_path):
    model = bf16rewrite.load(mlp()[0])
    assert precisions(model.rewrite())["/second/MatMul"] == "bf16"
    assert precisions(model.rewrite(fp32_scope="second"))["/second/MatMul"] == "fp32"
    low = model.rewrite(fp32_nodes=["/first/MatMul", "/middle/Op"], keep_opset=True, ignore_guards=False)
    assert "--fp32-nodes /first/MatMul" in low.why("/first/MatMul")

    low.save(tmp_path / "low.onnx")
    assert onnx.load(tmp_path / "low.onnx") == onnx.load_from_string(low.to_bytes())
    bf16rewrite.Policy(fp32_scope="first").save(tmp_path / "policy.xml")
    assert precisions(model.rewrite(policy=tmp_path / "policy.xml"))["/first/MatMul"] == "fp32"
    with pytest.warns(UserWarning, match="nothing was demoted"):
        model.rewrite(fp32_ops="MatMul")


def test_errors_carry_the_message():
    proto, inputs = mlp()
    model = bf16rewrite.load(proto)
    with pytest.raises(bf16rewrite.Error, match="absent.onnx"):
        bf16rewrite.load("absent.onnx")
    with pytest.raises(bf16rewrite.UsageError, match='did you mean "second"'):
        model.rewrite(fp32_scope="secnod")
    with pytest.raises(bf16rewrite.UsageError, match="fp32-scop"):
        model.rewrite(fp32_scop="second")

    session = bf16rewrite.Session(model)
    with pytest.raises(bf16rewrite.Error, match='"x" is f64'):
        session.run(None, {"x": inputs["x"].astype(np.float64)})
    session.run(None, inputs)
    with pytest.raises(bf16rewrite.Error, match='"x"'):
        session.run(None, {})


def test_the_interface_is_onnxruntimes():
    import onnxruntime

    proto = mlp()[0]
    ours, theirs = (
        bf16rewrite.Session(proto).get_inputs(),
        onnxruntime.InferenceSession(proto.SerializeToString()).get_inputs(),
    )
    assert [(x.name, x.type, x.shape) for x in ours] == [(x.name, x.type, x.shape) for x in theirs]


def test_any_layout_of_an_input_gives_one_result():
    proto, inputs = mlp()
    session, x = bf16rewrite.Session(proto), inputs["x"]
    first = session.run(["y"], inputs)[0]
    for same in (np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x.astype(">f4"), x.tolist()):
        np.testing.assert_array_equal(session.run(None, {"x": same})[0], first)
    kept = first.copy()
    session.run(None, {"x": -x})
    np.testing.assert_array_equal(first, kept)


def test_a_dense_input_is_not_copied():
    proto, inputs = mlp()
    session = bf16rewrite.Session(proto)
    session.run(None, inputs)
    assert session._inputs["x"] is inputs["x"]


def test_bf16_arrays_are_ml_dtypes():
    proto, inputs = mlp()
    session = bf16rewrite.Session(bf16rewrite.load(proto).rewrite(bf16_io="*"))
    (y,) = session.run(None, {"x": inputs["x"].astype(ml_dtypes.bfloat16)})
    assert y.dtype == ml_dtypes.bfloat16
    assert relative_error(y, run_onnxruntime(proto, inputs)["y"]) < 1e-2


def test_state_is_carried_until_a_reset():
    session = bf16rewrite.Session(ROOT / "tests/summing_decoder.xml")
    session.carry({"present.*": "past_key_values.*"})

    def step(token):
        feed = {"input_ids": [[token]], "position_ids": [[0]], "attention_mask": [[1]]}
        return session.run(["logits"], feed)[0].argmax()

    assert [step(1), step(2), step(3)] == [1, 3, 6]
    session.reset()
    assert step(2) == 2


def test_a_run_releases_the_gil():
    x = floats(1500, 1500)
    session = bf16rewrite.Session(make_model([helper.make_node("MatMul", ["x", "x"], ["y"])], {"x": x}, {}, ["y"]), 1)
    ticks = []
    interval = sys.getswitchinterval()
    # The other thread then runs only while this one has let go by itself.
    sys.setswitchinterval(1000)
    try:
        ticker = threading.Thread(target=lambda: (time.sleep(0.005), ticks.append(1)))
        ticker.start()
        session.run(None, {"x": x})
        assert ticks
    finally:
        sys.setswitchinterval(interval)
        ticker.join()


def test_compare_takes_any_iterable():
    report = bf16rewrite.compare(DIGITS, iter(digit_samples()), max_error=0.02)
    assert report.passed and 0 < report.figures["outputs"][0]["relative_l2"] < 0.02
    assert "all limits are met" in str(report) and "&lt;!DOCTYPE html&gt;" in report._repr_html_()
    name = report.figures["outputs"][0]["name"]
    assert not bf16rewrite.compare(DIGITS, digit_samples(), max_error={name: 1e-6}).passed
    assert bf16rewrite.compare(DIGITS, digit_samples()[0], DIGITS, max_error=1e-6).passed


def test_tune_meets_the_users_metric():
    nodes = [
        helper.make_node("Add", ["x", "offset"], ["raised"]),
        helper.make_node("MatMul", ["raised", "w"], ["p"], "fragile"),
        helper.make_node("Sub", ["p", "centre"], ["scores"]),
        helper.make_node("MatMul", ["x", "v"], ["other"], "robust"),
    ]
    w, offset = floats(32, 8), np.full(32, 512, np.float32)
    weights = {"w": w, "offset": offset, "centre": offset @ w, "v": floats(32, 256)}
    samples = [{"x": x, "label": (x @ w).argmax(1), "note": "no array"} for x in floats(8, 32, 32)]
    model = make_model(nodes, {"x": samples[0]["x"]}, weights, ["scores", "other"])

    def accuracy(outputs, sample):
        return (outputs["scores"].argmax(1) == sample["label"]).mean()

    assert not bf16rewrite.compare(model, samples, metric=accuracy, max_drop=0.01, no_protect="all").passed
    tuned = bf16rewrite.tune(model, samples, metric=accuracy, max_drop=0.01, no_protect="all")
    assert [precisions(tuned.model)[name] for name in ("fragile", "robust")] == ["fp32", "bf16"]
    assert accuracy({"scores": bf16rewrite.Session(tuned.model).run(None, {"x": samples[0]["x"]})[0]}, samples[0]) == 1


def test_an_exception_in_a_metric_ends_the_work():
    with pytest.raises(ZeroDivisionError):
        bf16rewrite.tune(DIGITS, digit_samples(), metric=lambda outputs, sample: 1 / 0, max_drop=0.1)


def test_ctrl_c_cancels():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with the signal ignored.
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        bf16rewrite.train(DIGITS, digit_samples("train"), epochs=100_000)


def test_progress_is_a_bar(capsys):
    bf16rewrite.compare(DIGITS, digit_samples())
    assert not capsys.readouterr().err
    bf16rewrite.compare(DIGITS, digit_samples(), progress=True)
    assert "%|" in capsys.readouterr().err


def test_gradients_of_a_product():
    x, w, dy = floats(4, 32), floats(32, 16), floats(4, 16)
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, {"w": w}, ["y"])
    exact, low = (bf16rewrite.gradients(model, {"x": x}, {"y": dy}, amp=amp) for amp in (False, True))
    assert relative_error(exact["w"], x.T @ dy) < 1e-6 and relative_error(exact["x"], dy @ w.T) < 1e-6
    assert 1e-5 < relative_error(low["w"], x.T @ dy) < 1e-2


def test_training_learns_the_digits():
    trained = bf16rewrite.train(DIGITS, digit_samples("train"), amp=True, reinitialize=True, epochs=8, seed=1)
    (test,) = digit_samples(size=1000)
    (scores,) = bf16rewrite.Session(trained.model).run(None, {"image": test["image"]})
    assert (scores.argmax(1) == test["labels"]).mean() > 0.85


def test_the_command_is_installed():
    assert bf16rewrite.__version__ in command("--version").stdout
    command("absent.onnx", status=3)


@pytest.mark.parametrize("modules", ["bf16rewrite, onnxruntime", "onnxruntime, bf16rewrite"])
def test_it_loads_in_either_order(modules):
    sample = {"image": [[[[0.5] * 8] * 8]]}
    script = f"import {modules}; bf16rewrite.register(); assert bf16rewrite.compare({str(DIGITS)!r}, {sample})"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_comparison_is_timed_against_onnxruntime(tmp_path):
    model, inputs = mlp()
    with bf16rewrite.enabled(fp32_nodes="would fail a session"):
        report = bf16rewrite.compare(model, inputs)
    peer = report.figures["peer"]
    assert peer["name"] == f"ONNX Runtime {onnxruntime.__version__}"
    assert peer["speedup"] == pytest.approx(peer["ms"] / peer["own_ms"])
    assert f"{peer['speedup']:.2f} times as fast as ONNX Runtime" in str(report)
    assert "peer" not in bf16rewrite.compare(model, inputs, timing=False).figures

    low = bf16rewrite.load(model).rewrite()
    untimed = bf16rewrite.compare(low, inputs, low)
    assert "peer" not in untimed.figures and "not timed against ONNX Runtime" in untimed.remarks[-1]


def test_a_report_names_what_it_was_made_of(tmp_path):
    model, inputs = mlp()
    files = [tmp_path / "model.onnx", tmp_path / "weights"]
    digest = xxhash.xxh128_hexdigest(model.SerializeToString())
    assert bf16rewrite.compare(model, inputs, timing=False).figures["model_hash"] == digest

    onnx.save(model, files[0], save_as_external_data=True, location=files[1].name)
    report = bf16rewrite.compare(files[0], inputs, timing=False)
    assert report.figures["model_hash"] == xxhash.xxh128_hexdigest(b"".join(file.read_bytes() for file in files))
    assert report.figures["version"] == bf16rewrite.__version__
    assert all(report.figures[key] in str(report) for key in ("model_hash", "version", "cpu_name"))


def test_each_carried_library_has_its_licence():
    """As a file, or linked into ours. The C library's own parts of every program need none."""
    files = importlib.metadata.files("bf16rewrite")
    carried = {re.sub(r"(-[0-9a-f]{8})?\.so.*", "", file.name) for file in files if ".so" in file.suffixes}
    carried |= set(next(file for file in files if file.name == "linked.txt").read_text().split())
    licensed = {file.parent.name for file in files if "licenses" in file.parts and file.size > 500}
    unlicensed = {name for name in carried - licensed if not name.endswith("_nonshared")} - {"libgcc", "libgcov"}
    assert "libdnnl" in carried
    assert unlicensed == {"libbf16rewrite", "libbf16rewrite_provider"}


@pytest.mark.parametrize(
    ("call", "ignored"),
    [
        (lambda model, samples: bf16rewrite.load(model).rewrite(max_error=0.1), "max-error"),
        (lambda model, samples: bf16rewrite.tune(model, samples, max_error=0.1, carry="a=b"), "carry"),
        (lambda model, samples: bf16rewrite.compare(model, samples, timing=False, epochs=2), "epochs"),
        (lambda model, samples: bf16rewrite.gradients(model, samples, min_top1={"y": 1}), "min-top1"),
    ],
)
def test_an_option_of_another_job_is_named(call, ignored):
    with pytest.warns(match=f"option {ignored} does not apply"):
        call(*mlp())


def test_none_and_false_give_no_policy():
    model, inputs = mlp()
    plain, spelt, low = (
        bf16rewrite.gradients(model, inputs, **options)["w"]
        for options in ({}, {"policy": None, "keep_opset": False}, {"keep_opset": True})
    )
    assert (plain == spelt).all() and (plain != low).any()


def test_a_run_that_raises_carries_nothing():
    nodes = [helper.make_node("Concat", ["past", "x"], ["present"], axis=0)]
    session = bf16rewrite.Session(make_model(nodes, {"past": floats(1), "x": floats(1)}, {}, ["present"]))
    session.carry({"present": "past"})
    session.run(None, {"past": [1], "x": [2]})
    with pytest.raises(bf16rewrite.UsageError):
        session.run(["presnet"], {"x": [3]})
    assert session.run(None, {"x": [4]})[0].tolist() == [1, 2, 4]


def test_sessions_draw_alike_only_with_one_seed():
    inputs = {"x": floats(8)}
    model = make_model([helper.make_node("RandomNormalLike", ["x"], ["y"])], inputs, {}, ["y"])
    draws = [bf16rewrite.Session(model, seed=seed).run(None, inputs)[0].tolist() for seed in (0, 0, None, None)]
    assert draws[0] == draws[1] and draws[2] != draws[3]


def test_samples_correct_a_rewrite_and_do_not_flatter_a_comparison():
    model = parse("g(float[N,32] x) => (float[N,32] y) { e = Exp(x) y = MatMul(e, w) }", w=floats(32, 32))
    samples, other = ({"x": 2 + 0.05 * np.random.default_rng(seed).standard_normal((64, 32), "f4")} for seed in (1, 2))
    expected = run_onnxruntime(model, other)["y"]
    errors = [
        relative_error(
            bf16rewrite.Session(bf16rewrite.load(model).rewrite(samples=given)).run(None, other)[0], expected
        )
        for given in (None, samples)
    ]
    assert errors[1] < 0.2 * errors[0]
    assert not bf16rewrite.compare(model, other, max_error=0.5 * errors[0], timing=False).passed


def test_a_session_scores_the_last_token_alone():
    model = parse("g(float[1,N,32] x) => (float[1,N,32] y) { h = Tanh(x) y = MatMul(h, w) }", w=floats(32, 32))
    inputs = {"x": floats(1, 5, 32)}
    (scores,) = bf16rewrite.Session(model, last_token=True).run(None, inputs)
    assert relative_error(scores, run_onnxruntime(model, inputs)["y"][:, -1:]) < 1e-5
    assert scores.shape == (1, 1, 32)
