"""fp16, weights only, and the way back. ONNX Runtime judges: in fp32, with a pair of casts for each rounding."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

import bf16rewrite
from support import (
    command,
    error_against_cpu,
    floats,
    mlp,
    open_provider,
    parse,
    placed,
    relative_error,
    run_onnxruntime,
)

FP16_ERROR = 3e-3
pytestmark = pytest.mark.filterwarnings("ignore:.*could not be shown")


def run_plainly(model, inputs):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, settings).run(None, inputs)[0]


def graph(statements, inputs="", functions="", **weights):
    return parse(f"g(float[N,32] x{inputs}) => (float[A,B] y) {{ {statements} }} {functions}", **weights)


def square(scale=0.18):
    return floats(32, 32, scale=scale)


def written(rewritten):
    model = onnx.load_from_string(rewritten.to_bytes())
    onnx.checker.check_model(model, full_check=True)
    return model


def true_error(model, inputs, **options):
    simulated = bf16rewrite.load(model).rewrite(to="fp16", simulate=True, **options).to_bytes()
    with np.errstate(invalid="ignore"):
        return relative_error(run_plainly(simulated, inputs), run_plainly(model.SerializeToString(), inputs))


def assert_sound(model, inputs, **options):
    """All products are fp16, and every way to run the file is close. It gives the explanation."""
    rewritten = bf16rewrite.load(model).rewrite(to="fp16", **options)
    expected = run_onnxruntime(model, inputs)["y"]
    assert rewritten.explain()["summary"]["low_share"] == 1
    assert true_error(model, inputs, **options) < FP16_ERROR
    assert relative_error(run_onnxruntime(written(rewritten), inputs)["y"], expected) < FP16_ERROR
    assert relative_error(bf16rewrite.Session(rewritten).run(None, inputs)[0], expected) < FP16_ERROR
    return rewritten.explain()


HAZARDS = {
    "square": ("s = Mul(h, h) t = Mul(s, tenth) m = Sqrt(t)", 200),
    "exponential": ("e = Exp(h) s = Add(e, one) t = Mul(s, tenth) m = Log(t)", 5),
    "large constant": ("s = Mul(h, million) t = Relu(s) m = Div(t, million)", 1),
    "epsilon": ("z = Sub(h, h) s = Add(z, epsilon) t = Div(z, s) m = Add(t, h)", 1),
    "count": ("n = Size(x) k = Mul(n, n) c = Cast<to = 1>(k) s = Div(c, c) m = Mul(h, s)", 1),
    "long sum": ("a = Abs(h) s = ReduceSum(a) t = Add(s, a) m = Div(t, s)", 200),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_that_the_structure_shows_needs_no_samples(name):
    statements, loudness = HAZARDS[name]
    numbers = {"one": 1, "tenth": 0.1, "million": 1e6, "epsilon": 1e-12}
    numbers = {key: np.float32(number) for key, number in numbers.items() if key in statements}
    model = graph(f"h = MatMul(x, w) {statements} y = MatMul(m, v)", w=square(), v=square(), **numbers)
    inputs = {"x": floats(64, 32, scale=loudness)}
    assert_sound(model, inputs)
    assert not true_error(model, inputs, preset="pure", no_protect="all") < FP16_ERROR


UNDOINGS = {
    "n = LayerNormalization<epsilon = 1e9>(h, gains) y = MatMul(n, v)": 'LayerNormalization "n"',
    "r = Relu(h) b = Add(r, bias) y = MatMul(b, small)": 'MatMul "y"',
    "t = Transpose(h) s = Div(t, divisor) u = Transpose(s) y = MatMul(u, v)": 'Div "s"',
    "a = Abs(h) s = Add(h, a) r = Sqrt(s) y = MatMul(r, v)": 'a Mul that gives "h"',
}


@pytest.mark.parametrize("statements", UNDOINGS)
def test_a_product_that_overflows_is_rescaled_and_one_that_fits_is_not(statements):
    weights = {"gains": np.ones(32, np.float32), "v": square(), "small": square(1e-3), "bias": floats(32, scale=3)}
    weights = {
        key: array for key, array in (weights | {"divisor": np.float32(1e3)}).items() if f" {key})" in statements
    }
    model = graph(f"h = MatMul(x, w) {statements}", w=square(100), **weights)
    loud, other = ({"x": floats(64, 32, scale=100)} for _ in range(2))
    factor = assert_sound(model, other, samples=loud)["factors"][0]
    assert (factor["product"], factor["left"], factor["undone_in"]) == ("h", 1, UNDOINGS[statements])
    assert factor["right"] < 1
    assert not true_error(model, other, no_protect="all") < FP16_ERROR
    assert not bf16rewrite.load(model).rewrite(to="fp16", samples={"x": floats(64, 32)}).explain()["factors"]


@pytest.mark.parametrize(
    ("peak", "exponents"), [(65504 / 8, []), (65504 / 8 + 1, [0.5]), (2**-11, []), (2**-12, [2**12])]
)
def test_the_range_ends_where_the_headroom_says(peak, exponents):
    model = graph("y = MatMul(x, w)", w=np.eye(32, dtype=np.float32))
    factors = (
        bf16rewrite.load(model)
        .rewrite(to="fp16", samples={"x": np.full((2, 32), peak, np.float32)})
        .explain()["factors"]
    )
    assert [factor["left"] for factor in factors] == exponents


def test_weights_out_of_range_stay_fp32_without_samples_and_are_scaled_with_them():
    model = graph(
        "h = Gemm(x, w, b) r = Relu(h) y = MatMul(r, v)", w=square(1e-8), b=floats(32, scale=1e-8), v=square(1e3)
    )
    inputs = {"x": floats(64, 32)}
    with pytest.warns(UserWarning, match="nothing was demoted"):
        assert true_error(model, inputs) < 1e-6
    assert_sound(model, inputs, samples={"x": floats(64, 32)})


def test_ranges_are_measured_in_branches_and_functions():
    model = graph(
        """y = If(flag) <then_branch = a() => (float[A,B] t) { t = local.Layer(x, w, v) },
                         else_branch = b() => (float[A,B] e) { e = MatMul(x, v) }>""",
        ", bool flag",
        '<domain: "local", opset_import: ["": 18]> Layer(p, q, r) => (o) { h = MatMul(p, q) o = MatMul(h, r) }',
        w=square(100),
        v=square(1e-2),
    )
    inputs = {"x": floats(16, 32, scale=100), "flag": np.array(True)}
    with pytest.warns(UserWarning, match='1 of the 3 products.*MatMul "e".*the samples did not reach them'):
        assert assert_sound(model, inputs, samples=inputs)["factors"][0]["product"] == "h"


@pytest.mark.parametrize(("scale", "unproven"), [(1, ["h"]), (1000, ["h", "y"])])
def test_what_intervals_cannot_show_to_be_safe_is_named(scale, unproven):
    gains = np.ones(32, np.float32)
    model = graph(
        "h = MatMul(x, w) n = LayerNormalization(h, g) y = MatMul(n, v)",
        w=square(),
        g=gains,
        v=np.abs(square()) + scale,
    )
    with pytest.warns(UserWarning, match=f"{len(unproven)} of the 2 products in fp16 could not be shown"):
        nodes = bf16rewrite.load(model).rewrite(to="fp16", no_protect="offset").explain()["nodes"]
    assert [node["name"] for node in nodes if node.get("unproven")] == unproven


def test_compare_rounds_truly_and_names_the_first_overflow_in_any_file(tmp_path):
    weights = {"w": square(100), "v": square(1e-3)}
    model = graph("h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)", **weights)
    theirs = graph(
        "a = Cast<to = 10>(x) b = MatMul(a, w) c = Relu(b) d = MatMul(c, v) y = Cast<to = 1>(d)",
        **{name: array.astype(np.float16) for name, array in weights.items()},
    )
    quiet, loud = floats(8, 32), floats(8, 32, scale=100)
    report = bf16rewrite.compare(model, {"x": loud}, theirs, max_error=0.01, timing=False, per_node=True)
    assert (report.passed, report.figures["first_overflow"], report.figures["format"]) == (False, "b", "fp16")
    assert 'overflows is "b"' in str(report)

    report = bf16rewrite.compare(model, {"x": quiet}, theirs, max_error=0.01, timing=False)
    headroom = {entry["tensor"]: entry["headroom"] for entry in report.figures["ranges"]}
    assert (report.passed, report.figures["first_overflow"]) == (True, None)
    assert headroom["b"] == pytest.approx(65504 / np.abs(quiet @ weights["w"]).max(), rel=2e-3)


def test_a_tuned_policy_keeps_its_ranges_and_needs_version_2(tmp_path):
    model = graph(
        "h = MatMul(x, w) n = LayerNormalization(h, g) y = MatMul(n, v)", w=square(100), g=floats(32), v=square()
    )
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "s.npz", x=floats(30, 32, scale=100))
    flags = ["--to", "fp16", "--inputs", tmp_path / "s.npz", "--max-error", FP16_ERROR]
    assert "stay in fp16" in command("tune", tmp_path / "m.onnx", *flags, "--save-policy", tmp_path / "p.xml").stdout
    assert '<policy version="2">' in (tmp_path / "p.xml").read_text()
    assert assert_sound(model, {"x": floats(8, 32, scale=100)}, policy=tmp_path / "p.xml")["factors"]
    assert "factor h left 2^0, right 2^-" in command(tmp_path / "m.onnx", *flags[:4], "--dump").stdout

    bf16rewrite.Policy(low_ops="Add").save(tmp_path / "old.xml")
    assert '<policy version="1">' in (tmp_path / "old.xml").read_text()
    (tmp_path / "bad.xml").write_text('<policy version="2">\n<peak tensor="h" size="-1"/></policy>')
    assert "bad.xml:2" in command(tmp_path / "m.onnx", "--policy", tmp_path / "bad.xml", "--dump", status=3).stderr


def language_model():
    """Its table is also the weights of its last product, and three projections share an input."""
    weights = {name: floats(256, 256, scale=0.06) for name in "qkv"}
    return parse(
        """g(int64[N] ids) => (float[N,1024] y) {
            e = Gather(table, ids) a = MatMul(e, q) b = MatMul(e, k) c = MatMul(e, v) t = Transpose(b) i = Transpose(a)
            j = Transpose(c) s = Sum(t, i, j) u = Transpose(s) h = Add(u, bias)
            head = Transpose(table) y = MatMul(h, head)
        }""",
        table=floats(1024, 256),
        bias=floats(256),
        **weights,
    )


@pytest.mark.parametrize(("to", "number"), [("fp16", TensorProto.FLOAT16), ("bf16", TensorProto.BFLOAT16)])
def test_weights_only_rounds_the_matrices_and_nothing_else(to, number, tmp_path):
    model, inputs = language_model(), {"ids": np.array([3, 1000, 77])}
    rewritten = bf16rewrite.load(model).rewrite(to=to, weights_only=True)
    small = written(rewritten)
    assert sorted(weight.data_type for weight in small.graph.initializer) == [TensorProto.FLOAT, *[number] * 4]
    assert [node.op_type for node in small.graph.node].count("Cast") == 4
    assert small.ByteSize() < 0.51 * model.ByteSize()

    for weight in model.graph.initializer:
        if len(weight.dims) == 2:
            rounded = numpy_helper.to_array(weight).astype(onnx.helper.tensor_dtype_to_np_dtype(number))
            weight.CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), weight.name))
    expected = run_onnxruntime(model, inputs)["y"]
    assert relative_error(run_onnxruntime(small, inputs)["y"], expected) < 1e-6
    for source in (rewritten, small):
        assert relative_error(bf16rewrite.Session(source).run(None, inputs)[0], expected) < 1e-6

    onnx.save(small, tmp_path / "small.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    profile = command(
        "bench", tmp_path / "small.onnx", "--inputs", tmp_path / "in.npz", "--json", "--profile", "--runs", 1
    )
    assert json.loads(profile.stdout)["weight_bytes"] == 2 * (1024 + 3 * 256) * 256


def test_weights_only_keeps_what_is_pinned_or_does_not_fit_and_can_be_tuned():
    model = graph("a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", u=square(), v=square(1e6), w=square(1e-2))
    rewritten = bf16rewrite.load(model).rewrite(to="fp16", weights_only=True, fp32_nodes="y")
    assert [cast["tensor"] for cast in rewritten.explain()["weights"]] == ["u"]
    assert "1 weights in fp16" in rewritten.summary()

    tuning = bf16rewrite.tune(model, {"x": floats(30, 32)}, weights_only=True, max_error=2.7e-3)
    assert tuning.figures["low_products"] in (1, 2)
    inputs = {"x": floats(8, 32)}
    exact, rounded = (bf16rewrite.gradients(model, inputs, **options)["u"] for options in ({}, {"weights_only": True}))
    assert 1e-4 < relative_error(rounded, exact) < 1e-2


@pytest.mark.parametrize("options", [{"to": "fp16"}, {"to": "fp16", "weights_only": 1}, {"weights_only": 1}])
def test_the_provider_and_sessions_offer_each_mode(options):
    model, inputs = mlp(width=256)
    least, most = (1e-5, 1e-3) if "to" in options else (1e-3, 1e-2)
    session = open_provider(model, take_all=1, **options)
    assert (placed(session)["nodes_taken"], placed(session)["share_bf16"]) == (3, 0)
    assert least < error_against_cpu(session, model, inputs) < most
    own = bf16rewrite.Session(model, **{name: value if name == "to" else True for name, value in options.items()})
    assert least < error_against_cpu(own, model, inputs) < most


def published_in_fp16():
    return parse(
        """g(float16[N,32] x, bool flag) => (float16[N,32] y, float[N,32] z) {
            h = MatMul(x, w) wide = Cast<to = 1>(h) soft = Softmax(wide) s = Cast<to = 10>(soft)
            k = Constant<value = float16 {15360}>() size = Shape(x)
            ones = ConstantOfShape<value = float16[1] {15360}>(size)
            y = If(flag) <then_branch = a() => (float16[N,32] t) { m = MatMul(s, w) t = Add(m, k) },
                          else_branch = b() => (float16[N,32] e) { e = Mul(s, ones) }>
            r = Relu(h) z = Cast<to = 1>(r)
        }""",
        w=square().astype(np.float16),
    )


@pytest.mark.parametrize(("to", "limit"), [("fp32", 1e-3), ("bf16", 1e-2)])
def test_the_way_back_keeps_the_interface_and_drops_the_casts(to, limit):
    model, inputs = published_in_fp16(), {"x": floats(8, 32).astype(np.float16), "flag": np.array(True)}
    back = written(bf16rewrite.load(model).rewrite(to=to))
    assert (back.graph.input, back.graph.output) == (model.graph.input, model.graph.output)
    assert TensorProto.FLOAT16 not in [weight.data_type for weight in back.graph.initializer]
    assert error_against_cpu(bf16rewrite.Session(back), model, inputs) < limit
    if to == "fp32":
        assert [node.op_type for node in back.graph.node].count("Cast") == 2
        assert error_against_cpu(onnxruntime.InferenceSession(back.SerializeToString()), model, inputs) < limit


def test_without_to_an_fp16_file_stays_as_it_is():
    with pytest.warns(UserWarning, match="nothing was demoted"):
        assert (
            written(bf16rewrite.load(published_in_fp16()).rewrite()).graph.initializer[0].data_type
            == TensorProto.FLOAT16
        )


def test_the_way_back_keeps_a_rounding_that_was_not_yet_written_and_spares_unknown_ops():
    weights = square()
    model = graph("y = MatMul(x, w)", w=weights)
    back = written(bf16rewrite.load(model).rewrite(to="fp16").rewrite(to="fp32"))
    assert [node.op_type for node in back.graph.node] == ["MatMul"]
    np.testing.assert_array_equal(numpy_helper.to_array(back.graph.initializer[0]), weights.astype(np.float16))

    foreign = parse("g(float16[4] x) => (float16[4] y) <float16[4] b> { a = Relu(x) b = local.Strange(a) y = Neg(b) }")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        back = onnx.shape_inference.infer_shapes(
            onnx.load_from_string(bf16rewrite.load(foreign).rewrite(to="fp32").to_bytes())
        )
    assert [node.op_type for node in back.graph.node] == ["Cast", "Relu", "Cast", "Strange", "Cast", "Neg", "Cast"]


@pytest.mark.parametrize(("options", "is_taken"), [({}, False), ({"to": "bf16"}, True), ({"weights_only": 1}, True)])
def test_the_provider_takes_an_fp16_file_only_when_asked(options, is_taken):
    weights = floats(512, 512, scale=0.05).astype(np.float16)
    model = parse("g(float16[N,512] x) => (float16[N,512] y) { h = MatMul(x, w) y = Relu(h) }", w=weights)
    session = open_provider(model, take_all=1, **options)
    assert (placed(session)["share_taken"] > 0) == is_taken
    assert error_against_cpu(session, model, {"x": floats(64, 512).astype(np.float16)}) < 1e-2


def test_a_loop_packs_the_narrow_weights_that_it_captures(tmp_path):
    model = parse(
        """g(float[4,256] x, int64 n, bool c) => (float[4,256] y) {
            y = Loop(n, c, x) <body = b(int64 i, bool go, float[4,256] s) => (bool on, float[4,256] t) {
                on = Identity(go) p = MatMul(s, w) t = Tanh(p)
            }>
        }""",
        w=floats(256, 256, scale=0.06),
    )
    inputs = {"x": floats(4, 256), "n": np.array(20), "c": np.array(True)}
    np.savez(tmp_path / "in.npz", **inputs)
    bf16rewrite.load(model).rewrite(to="fp16", weights_only=True).save(tmp_path / "m.onnx")
    done = command("run", tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "y.npz", "--dump-plan")
    assert "on tiles:" in done.stdout + done.stderr
    assert error_against_cpu(bf16rewrite.Session(tmp_path / "m.onnx"), onnx.load(tmp_path / "m.onnx"), inputs) < 1e-5
