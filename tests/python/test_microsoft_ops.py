"""ONNX Runtime's own ops, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import bf16rewrite
from support import command, floats, make_model, random, relative_error, run_command, run_onnxruntime

LOWEST = float(np.finfo(np.float32).min)


class Weight:
    def __init__(self, array):
        self.array = array


def weight(*shape, scale=0.3):
    return Weight(floats(*shape, scale=scale))


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def case(op, *operands, outputs="y", **attributes):
    """An operand is an array, a Weight, or None. An output is a letter, or a space if it is left out."""
    names = [f"in{slot}" if operand is not None else "" for slot, operand in enumerate(operands)]
    inputs = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, np.ndarray)}
    weights = {name: x.array for name, x in zip(names, operands, strict=True) if isinstance(x, Weight)}
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    node = helper.make_node(op, names, [name.strip() for name in outputs], "node", domain=domain, **attributes)
    return pytest.param(make_model([node], inputs, weights, outputs.replace(" ", "")), inputs, id=op)


def tables(half, positions=32):
    angles = np.arange(positions)[:, None] * 0.5 ** np.arange(half)
    return Weight(np.cos(angles).astype(np.float32)), Weight(np.sin(angles).astype(np.float32))


def attention(mask=None, past=None, bias=None, width=48, **attributes):
    operands = floats(2, 5, 16), weight(16, width), weight(width), mask, past, bias
    return case("Attention", *operands, outputs="y" if past is None else "yp", num_heads=2, **attributes)


def multi_head(*rest, keys=5, **attributes):
    operands = floats(2, 5, 16), floats(2, keys, 16), floats(2, keys, 16), *rest
    return case("MultiHeadAttention", *operands, num_heads=2, **attributes)


def grouped(lengths, tokens, capacity, *rest, packed=False, total=None, new_keys=None, **attributes):
    batch, new_keys = len(lengths), tokens if new_keys is None else new_keys
    fresh = floats(batch, tokens, 64), floats(batch, new_keys, 32), floats(batch, new_keys, 32)
    if packed:
        fresh = np.concatenate(fresh, -1), None, None
    pasts = floats(batch, 2, capacity, 16), floats(batch, 2, capacity, 16)
    operands = *fresh, *pasts, ints(lengths) - 1, ints([total or max(lengths)]), *rest
    return case("GroupQueryAttention", *operands, outputs="ykv", num_heads=4, kv_num_heads=2, **attributes)


def n_bits(bits, depth, zero_points=None, bias=None):
    blocks = -(-depth // 16)
    codes = Weight(random.integers(0, 256, (24, blocks, 2 * bits), np.uint8))
    operands = floats(2, 3, depth), codes, weight(24, blocks, scale=0.05), zero_points, None, bias
    return case("MatMulNBits", *operands, K=depth, N=24, bits=bits, block_size=16)


def embedding(segments, mask, positions, outputs):
    ids = ints([[1, 5, 2], [7, 0, 3]])
    kinds = (ints([[0, 1, 1], [0, 0, 1]]), weight(2, 8)) if segments else (None, None)
    operands = ids, kinds[0], weight(9, 8), weight(6, 8), kinds[1], weight(8), weight(8), mask, positions
    return case("EmbedLayerNormalization", *operands, outputs=outputs)


PADDING = ints([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
# Without VNNI, ONNX Runtime sums pairs of products in 16 bits, which saturate on weights of more than 7 bits.
CODES = Weight(random.integers(-63, 64, (300, 8), np.int8))
CASES = [
    case("Gelu", floats(3, 8)),
    case("BiasGelu", floats(3, 8), weight(8)),
    case("FastGelu", floats(3, 8)),
    case("FastGelu", floats(3, 8), weight(8)),
    case("QuickGelu", floats(3, 8)),
    case("QuickGelu", floats(3, 8), alpha=1.0),
    case("SimplifiedLayerNormalization", floats(2, 3, 8), weight(8)),
    case("SimplifiedLayerNormalization", floats(2, 3, 8), weight(3, 8), outputs="yi", axis=1, epsilon=0.1),
    case("SkipLayerNormalization", floats(2, 3, 8, scale=1e-3), floats(2, 3, 8, scale=1e-3), weight(8)),
    case("SkipLayerNormalization", floats(2, 3, 8), floats(3, 8), weight(8), weight(8), weight(8), outputs="y  s"),
    case("SkipSimplifiedLayerNormalization", floats(2, 3, 8), floats(2, 3, 8), weight(8), weight(8), outputs="y  s"),
    embedding(True, ints([[1, 1, 0], [1, 1, 1]]), None, "ym"),
    embedding(False, None, ints([[4, 2, 0]]), "yms"),
    case("FusedMatMul", floats(2, 16, 3), floats(2, 5, 16), transA=1, transB=1, alpha=0.25),
    case("FusedMatMul", floats(3, 2, 4, 16), floats(16, 2, 4, 5), transBatchA=1, transBatchB=1),
    case("FusedMatMul", floats(3, 2, 16), floats(5, 2, 16), transBatchA=1, transBatchB=1, transB=1),
    case("FusedGemm", floats(3, 16), weight(5, 16), weight(5), transB=1, beta=0.5, activation="Relu"),
    case("FusedGemm", floats(3, 16), weight(16, 5), activation="LeakyRelu", activation_alpha=0.3),
    case("FusedConv", floats(1, 4, 6, 6), weight(8, 4, 3, 3), weight(8), activation="Relu", pads=[1, 1, 1, 1]),
    case("FusedConv", floats(1, 4, 4, 4), weight(8, 4, 3, 3), None, floats(1, 8, 2, 2), activation="Tanh"),
    case("FusedConv", floats(1, 4, 6, 6), weight(8, 4, 3, 3), activation="Clip", activation_params=[-1.0, 2.0]),
    case("FusedConv", floats(1, 4, 6, 6), weight(8, 4, 3, 3), activation="HardSigmoid", activation_params=[0.1, 0.4]),
    n_bits(4, 32),
    n_bits(4, 40, Weight(random.integers(0, 256, (24, 2), np.uint8)), weight(24)),
    n_bits(4, 32, weight(24, 2, scale=3)),
    n_bits(8, 32, Weight(random.integers(0, 256, (24, 2), np.uint8))),
    n_bits(2, 32),
    case("DynamicQuantizeMatMul", floats(3, 300), CODES, weight(8), None, weight(8)),
    case("MatMulIntegerToFloat", random.integers(0, 99, (3, 300), np.uint8), CODES, weight(1), weight(8)),
    case("MatMulIntegerToFloat", random.integers(0, 99, (8, 300), np.uint8), CODES, weight(8), weight(1)),
    attention(),
    attention(ints([3, 5]), mask_filter_value=LOWEST),
    attention(ints([4, 5, 1, 0]), scale=0.2),
    attention(PADDING, bias=floats(1, 2, 5, 5)),
    attention(PADDING * 0, mask_filter_value=LOWEST),
    attention(ints([[0], [1]]), mask_filter_value=LOWEST),
    attention(ints(np.tril(np.ones((2, 5, 5))))),
    attention(ints([[1] * 7 + [0], [1] * 8]), floats(2, 2, 2, 3, 8), unidirectional=1, mask_filter_value=LOWEST),
    attention(width=40, qkv_hidden_sizes=[16, 16, 8]),
    multi_head(keys=7),
    multi_head(weight(48), PADDING, floats(2, 1, 5, 5)),
    multi_head(None, ints([2, 5]), mask_filter_value=LOWEST),
    multi_head(weight(48), None, None, floats(2, 2, 3, 8), floats(2, 2, 3, 8), outputs="ykv", unidirectional=1),
    case("MultiHeadAttention", floats(2, 5, 16), floats(2, 2, 7, 8), floats(2, 2, 7, 8), weight(48), num_heads=2),
    case("RotaryEmbedding", floats(2, 3, 16), ints([4], np.int64), *tables(4)),
    case("RotaryEmbedding", floats(2, 2, 3, 8), ints([[0, 1, 2], [5, 9, 3]], np.int64), *tables(4), interleaved=1),
    case("RotaryEmbedding", floats(2, 3, 16), ints([1], np.int64), *tables(2), num_heads=2, rotary_embedding_dim=4),
    grouped([5, 5], 5, 0),
    grouped([7], 1, 6, *tables(8), do_rotary=1),
    grouped([9], 3, 6, *tables(8), packed=True, do_rotary=1, rotary_interleaved=1, scale=0.1),
    grouped([9], 3, 6, local_window_size=4, softcap=2.0),
    grouped([7, 4], 1, 6, *tables(8), do_rotary=1, local_window_size=3),
    grouped([4, 6], 1, 12),
    grouped([5], 5, 12),
    grouped([4], 1, 5, total=6),
    grouped([6], 1, 6, new_keys=0),
    grouped([6], 6, 6, *tables(8), new_keys=0, do_rotary=1),
    grouped([6, 4], 1, 12, new_keys=0),
    grouped([7], 1, 6, *tables(8), ints([[3]], np.int64), floats(1, 4, 1, 7), do_rotary=1),
    grouped([3, 3], 3, 0, *tables(8), ints([[3, 9, 1], [0, 1, 2]], np.int64), do_rotary=1),
    grouped([7, 4], 1, 6, None, None, None, floats(2, 1, 1, 7)),
]


def assert_close(actual, expected, limit):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert relative_error(actual[name], expected[name]) <= limit, name


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_means_the_same(model, inputs, tmp_path):
    expected = run_onnxruntime(model, inputs)
    onnx.save(model, tmp_path / "model.onnx")
    assert_close(run_command(tmp_path / "model.onnx", inputs), expected, 1e-5)

    command(tmp_path / "model.onnx", "-o", tmp_path / "bf16.onnx")
    assert_close(run_command(tmp_path / "bf16.onnx", inputs), expected, 2e-2)
    command(tmp_path / "model.onnx", "--simulate", "-o", tmp_path / "simulated.onnx")
    assert_close(run_onnxruntime(tmp_path / "simulated.onnx", inputs), expected, 2e-2)


def test_grouped_attention_normalises_its_queries_and_keys():
    """ONNX Runtime's CPU provider lacks those operands, so it is given heads that NumPy has normalised."""
    norms = weight(16, scale=1), weight(16, scale=1)
    model, inputs = grouped([6], 2, 4, *[None] * 7, *norms, qk_norm_epsilon=0.5).values
    plain, _ = grouped([6], 2, 4).values

    normalised = dict(inputs)
    for name, norm in zip(("in0", "in1"), norms, strict=True):
        heads = inputs[name].reshape(1, 2, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * norm.array
        normalised[name] = heads.reshape(inputs[name].shape)
    actual = bf16rewrite.Session(model).run(None, inputs)
    for result, expected in zip(actual, run_onnxruntime(plain, normalised).values(), strict=True):
        assert relative_error(result, expected) < 1e-5


def decisions(parameters, tmp_path, *flags):
    onnx.save(parameters.values[0], tmp_path / "model.onnx")
    return json.loads(command(tmp_path / "model.onnx", "--dump=json", *flags).stdout)["nodes"]


def test_a_mask_that_would_overflow_is_spelled_out(tmp_path):
    nodes = decisions(attention(PADDING, mask_filter_value=LOWEST), tmp_path)
    assert [node["precision"] for node in nodes if node["op"] == "MatMul"] == ["bf16"] * 5
    assert all('stands for Attention "node", since the value of its mask' in node["reason"] for node in nodes)


def test_a_harmless_mask_keeps_its_op(tmp_path):
    assert [(node["op"], node["precision"]) for node in decisions(attention(PADDING), tmp_path)] == [
        ("Attention", "bf16")
    ]


@pytest.mark.parametrize("flags", [("--fp32-nodes", "node"), ("--fp32-ops", "FusedGemm"), ("--keep-opset",)])
def test_a_policy_still_names_the_replaced_node(flags, tmp_path):
    fused = case("FusedGemm", floats(3, 16), weight(16, 5), activation="Relu")
    assert decisions(fused, tmp_path)[0]["precision"] == "bf16"
    assert {node["precision"] for node in decisions(fused, tmp_path, *flags)} == {"fp32"}


def test_a_variant_without_a_definition_is_refused(tmp_path):
    model, inputs = grouped([5], 5, 0, smooth_softmax=1).values
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    done = command("run", tmp_path / "model.onnx", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "o.npz", status=3)
    assert "a smoothed softmax" in done.stderr


def decoder_step(op):
    """One layer of attention with its cache, and the lengths as ONNX Runtime's model builder computes them."""
    cache = ["past.k", "past.v"]
    if op == "MultiHeadAttention":
        operands, attributes = ["q", "k", "v", "", "", "", *cache], {"num_heads": 2, "unidirectional": 1}
    else:
        operands = ["q", "k", "v", *cache, "last", "total", "cos", "sin"]
        attributes = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1}
    nodes = [
        *(helper.make_node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"),
        helper.make_node("ReduceSum", ["mask", "one"], ["lengths"], keepdims=0),
        helper.make_node("Sub", ["lengths", "one"], ["wide_last"]),
        helper.make_node("Cast", ["wide_last"], ["last"], to=onnx.TensorProto.INT32),
        helper.make_node("Shape", ["mask"], ["wide_total"], start=1),
        helper.make_node("Cast", ["wide_total"], ["total"], to=onnx.TensorProto.INT32),
        helper.make_node(op, operands, ["y", "present.k", "present.v"], domain="com.microsoft", **attributes),
    ]
    weights = {f"w{name}": floats(32, 32, scale=0.2) for name in "qkv"} | {"one": ints([1], np.int64)}
    if op == "GroupQueryAttention":
        weights |= {name: table.array for name, table in zip(("cos", "sin"), tables(8, 140), strict=True)}
    model = make_model(nodes, {}, weights, ["y", "present.k", "present.v"])
    model.graph.input.extend(
        [
            helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", "tokens", 32]),
            helper.make_tensor_value_info("mask", onnx.TensorProto.INT64, ["batch", "past + tokens"]),
            *(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 2, "past", 16]) for name in cache),
        ]
    )
    return model


@pytest.mark.parametrize("op", ["MultiHeadAttention", "GroupQueryAttention"])
def test_a_cache_grows_in_place(op, tmp_path):
    model = decoder_step(op)
    sessions = {1e-5: bf16rewrite.Session(model), 2e-2: bf16rewrite.Session(bf16rewrite.load(model).rewrite())}
    for session in sessions.values():
        session.carry({"present.*": "past.*"})
    cache = dict.fromkeys(["past.k", "past.v"], floats(1, 2, 0, 16))
    for tokens in [3] + [1] * 24:
        feed = {"x": floats(1, tokens, 32), "mask": np.ones((1, cache["past.k"].shape[2] + tokens), np.int64)}
        expected = run_onnxruntime(model, feed | cache)
        cache = {"past.k": expected["present.k"], "past.v": expected["present.v"]}
        for limit, session in sessions.items():
            assert relative_error(session.run(["y"], feed)[0], expected["y"]) < limit

    onnx.save(model, tmp_path / "model.onnx")
    stepping = "--carry", "present.*=past.*", "--shape", "x=1x1x32", "--steps", 30, "--runs", 1
    done = command("bench", tmp_path / "model.onnx", "--amp", *stepping, "--dump-plan=grow")
    plans = (done.stdout + done.stderr).split("after grow:")[1:]
    assert len(plans) < 8 and plans[-1].count("Append") == 2


def test_sequences_of_different_lengths_grow_in_place(tmp_path):
    """The lengths pass a step of the capacity."""
    model = decoder_step("GroupQueryAttention")
    sessions = {1e-5: bf16rewrite.Session(model), 2e-2: bf16rewrite.Session(bf16rewrite.load(model).rewrite())}
    for session in sessions.values():
        session.carry({"present.*": "past.*"})
    cache = dict.fromkeys(["past.k", "past.v"], floats(3, 2, 0, 16))
    lengths = np.array([[124], [5], [60]])
    for step, tokens in enumerate([124] + [1] * 8):
        feed = {"x": floats(3, tokens, 32), "mask": (np.arange(124 + step) < lengths + step).astype(np.int64)}
        expected = run_onnxruntime(model, feed | cache)
        cache = {"past.k": expected["present.k"], "past.v": expected["present.v"]}
        valid = feed["mask"][:, None, :, None]
        for limit, session in sessions.items():
            y, keys = session.run(["y", "present.k"], feed)
            assert relative_error(keys * valid, expected["present.k"] * valid) < limit
            assert not step or relative_error(y, expected["y"]) < limit

    onnx.save(model, tmp_path / "model.onnx")
    stepping = "--carry", "present.*=past.*", "--shape", "x=3x1x32", "--steps", 30, "--runs", 1
    done = command("bench", tmp_path / "model.onnx", "--amp", *stepping, "--dump-plan=grow")
    plans = (done.stdout + done.stderr).split("after grow:")[1:]
    assert len(plans) < 8 and plans[-1].count("AppendEach") == 2
