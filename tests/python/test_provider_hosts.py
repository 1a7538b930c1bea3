"""Programs that do not ask for the provider. The recipes of docs/provider.md are tried here."""

import contextlib
import json
import multiprocessing
import sys

import numpy as np
import onnx
import onnxruntime
import onnxruntime_genai
import pytest

import bf16rewrite
from support import command, floats, mlp, parse, placed, relative_error

CPU = ["CPUExecutionProvider"]


@pytest.fixture
def path(tmp_path):
    onnx.save(mlp()[0], tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "lists", [{}, {"providers": CPU}, {"providers": [(CPU[0], {})]}, {"providers": CPU, "provider_options": [{}]}]
)
def test_inside_enabled_a_fixed_list_gains_the_provider(path, lists):
    with bf16rewrite.enabled(fp32_scope="second"):
        inside = onnxruntime.InferenceSession(path, **lists)
    assert placed(inside)["share_bf16"] == pytest.approx(0.8)
    assert bf16rewrite.PROVIDER not in onnxruntime.InferenceSession(path, **lists).get_providers()


def test_a_session_that_saves_its_optimised_model_stays_as_it_was(path, tmp_path):
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with bf16rewrite.enabled(), pytest.warns(match="saves its optimised model"):
        assert onnxruntime.InferenceSession(path, settings, providers=CPU).get_providers() == CPU
    assert (tmp_path / "optimised.onnx").exists()


def first_provider(path, providers):
    return onnxruntime.InferenceSession(path, providers=providers).get_providers()[0]


def test_a_worker_that_is_sent_the_name_registers_it(path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(first_provider, (path, [bf16rewrite.register()])) == bf16rewrite.PROVIDER


PROGRAM = """
import multiprocessing, sys, onnxruntime

def first(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).get_providers()[0]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(first(sys.argv[1]), pool.apply(first, sys.argv[1:]))
    sys.exit(7)
"""


def test_exec_reaches_a_program_and_its_workers(path, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    flags = ["--fp32-scope", "second", "--report", tmp_path / "report.json"]
    done = command("exec", *flags, sys.executable, tmp_path / "program.py", path, status=7)
    assert done.stdout.split() == [bf16rewrite.PROVIDER] * 2
    assert json.loads((tmp_path / "report.json").read_text())["share_bf16"] == pytest.approx(0.8)


def test_exec_refuses_before_it_starts_anything():
    assert "no command" in command("exec", status=2).stderr
    assert "nonsense" in command("exec", "--gray", "nonsense", "true", status=2).stderr
    assert "cannot run" in command("exec", "no-such-program", status=127).stderr


DECODER = """g(int64[B,S] input_ids, int64[B,T] attention_mask, float[B,2,P,16] past_k0, float[B,2,P,16] past_v0)
        => (float[B,S,256] logits, float[B,2,T,16] present_k0, float[B,2,T,16] present_v0) {
    h = Gather(table, input_ids)
    q = MatMul(h, wq) k = MatMul(h, wk) v = MatMul(h, wv)
    counts = ReduceSum<keepdims = 0>(attention_mask, one) places = Sub(counts, one) last = Cast<to = 6>(places)
    length = Shape<start = 1>(attention_mask) scalar = Squeeze(length) total = Cast<to = 6>(scalar)
    a, present_k0, present_v0 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        q, k, v, past_k0, past_v0, last, total)
    mixed = Add(a, h) logits = MatMul(mixed, head)
}"""


def write_genai_folder(folder):
    shapes = {"table": (256, 64), "wq": (64, 64), "wk": (64, 32), "wv": (64, 32), "head": (64, 256)}
    weights = {name: floats(*shape, scale=0.3) for name, shape in shapes.items()}
    onnx.save(parse(DECODER, one=np.array([1]), **weights), folder / "model.onnx")
    decoder = {
        "filename": "model.onnx",
        "head_size": 16,
        "hidden_size": 64,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 1,
        "inputs": {"past_key_names": "past_k%d", "past_value_names": "past_v%d"},
        "outputs": {"present_key_names": "present_k%d", "present_value_names": "present_v%d"},
    }
    model = {"type": "llama", "vocab_size": 256, "context_length": 64, "eos_token_id": 0, "decoder": decoder}
    search = {"max_length": 64, "past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))
    return str(folder)


def last_logits(model):
    generator = onnxruntime_genai.Generator(model, onnxruntime_genai.GeneratorParams(model))
    for tokens in ([5, 6, 7], [8], [9]):
        generator.append_tokens(np.array(tokens, np.int32))
    return generator.get_logits()


def test_genai_runs_on_the_provider(tmp_path):
    genai_folder = write_genai_folder(tmp_path)
    expected = last_logits(onnxruntime_genai.Model(genai_folder))
    with contextlib.suppress(RuntimeError):  # another test may have done it
        onnxruntime_genai.register_execution_provider_library(bf16rewrite.PROVIDER, bf16rewrite.library_path())
    config = onnxruntime_genai.Config(genai_folder)
    config.clear_providers()
    config.append_provider(bf16rewrite.PROVIDER)
    config.set_provider_option(bf16rewrite.PROVIDER, "take_all", "1")  # so small a model would not gain
    with bf16rewrite.enabled(take_all=True):
        enabled = onnxruntime_genai.Model(genai_folder)

    for model in (onnxruntime_genai.Model(config), enabled):
        assert 1e-4 < relative_error(last_logits(model), expected) < 2e-2
