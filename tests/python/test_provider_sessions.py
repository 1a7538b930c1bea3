"""ONNX Runtime's own options and ways of running keep their meaning."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue

import bf16rewrite
from support import error_against_cpu, floats, mlp, open_provider, parse, placed, relative_error, run_onnxruntime


def settings_with(entries):
    settings = onnxruntime.SessionOptions()
    for key, value in entries.items():
        settings.add_session_config_entry(key, str(value))
    return settings


def product(weights):
    return parse("g(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", w=weights)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_given_initializer_replaces_the_models(tmp_path, is_external):
    given, inputs = floats(64, 64), {"x": floats(8, 64)}
    onnx.save(product(floats(64, 64)), tmp_path / "m.onnx", save_as_external_data=is_external, location="w.bin")
    settings, value = onnxruntime.SessionOptions(), OrtValue.ortvalue_from_numpy(given)
    if is_external:
        settings.add_external_initializers(["w"], [value])
    else:
        settings.add_initializer("w", value)
    assert relative_error(open_provider(tmp_path / "m.onnx", settings).run(None, inputs)[0], inputs["x"] @ given) < 1e-2


def test_a_model_from_bytes_finds_its_side_file(tmp_path):
    weights, inputs = floats(64, 64), {"x": floats(8, 64)}
    onnx.save(product(weights), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    settings = settings_with({"session.model_external_initializers_file_folder_path": tmp_path})
    session = open_provider((tmp_path / "m.onnx").read_bytes(), settings)
    assert 1e-4 < relative_error(session.run(None, inputs)[0], inputs["x"] @ weights) < 1e-2


@pytest.mark.parametrize(
    ("key", "value", "is_left"),
    [
        ("ep.context_enable", 1, True),
        ("ep.context_enable", 0, False),
        ("session.set_denormal_as_zero", 1, True),
        ("session.intra_op.allow_spinning", 0, False),
        ("session.disable_cpu_ep_fallback", 1, False),
    ],
)
def test_an_entry_is_honoured_or_the_model_is_left(tmp_path, key, value, is_left):
    model, inputs = mlp()
    onnx.save(model, tmp_path / "m.onnx")
    session = open_provider(tmp_path / "m.onnx", settings_with({key: value}))
    assert [key in node["reason"] for node in placed(session)["left"]] == [True] * 3 * is_left
    assert error_against_cpu(session, model, inputs) < 1e-2


def test_a_file_in_bf16_names_the_entry_that_it_cannot_run_under(tmp_path):
    bf16rewrite.load(mlp()[0]).rewrite().save(tmp_path / "m.onnx")
    with pytest.raises(Exception, match="cannot run under ep.context_enable"):
        open_provider(tmp_path / "m.onnx", settings_with({"ep.context_enable": 1}))


def run_program(text, *arguments):
    header = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", header + text, *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


COUNT_THREADS = """
import os, onnxruntime, support
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
model, inputs = support.mlp(width=1024)
session = support.open_provider(model, settings, threads=sys.argv[1])
before = len(os.listdir("/proc/self/task"))
session.run(None, inputs)
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.parametrize(("threads", "started"), [("0", 0), ("3", 2)])
def test_the_sessions_threads_are_ours_unless_we_are_given_others(threads, started):
    assert int(run_program(COUNT_THREADS, threads).stdout) == started


FORK = """
import ctypes, os, signal
if sys.argv[1]:
    ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
import support
model, inputs = support.mlp(width=1024)
session = support.open_provider(model, threads=2)
expected = session.run(None, inputs)[0]
if not os.fork():
    signal.alarm(20)
    os._exit(int(support.relative_error(session.run(None, inputs)[0], expected) > 1e-2))
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize("has_old_openmp", [False, True])
def test_a_forked_child_runs(tmp_path, has_old_openmp):
    """The old one is the present one, less the function that PyTorch's older wheels lack."""
    path = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libgomp" in line)
    image = Path(path).read_bytes().replace(b"omp_pause_resource_all", b"omp_pause_resource_al_")
    name = os.path.basename(path).split(".so")[0].encode() + b".so"
    (tmp_path / "old.so").write_bytes(image.replace(name, b"x" + name[1:]))
    done = run_program(FORK, str(tmp_path / "old.so") if has_old_openmp else "")
    assert ("runs on one thread" in done.stderr) == has_old_openmp


def test_past_and_present_may_share_a_buffer():
    model = parse("""g(float[1,S,64] q, float[1,S,32] k, float[1,S,32] v, float[1,2,T,16] pk, float[1,2,T,16] pv,
                       int32[1] last, int32 total) => (float[1,S,64] y, float[1,2,T,16] nk, float[1,2,T,16] nv) {
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, v, pk, pv, last, total)
    }""")
    session = open_provider(model, take_all=1, rewrite=0)
    caches = {name: np.zeros((1, 2, 32, 16), np.float32) for name in ("pk", "pv")}
    shared = {name: OrtValue.ortvalue_from_numpy(cache.copy()) for name, cache in caches.items()}
    assert placed(session)["nodes_taken"] == 1

    total = 0
    for count in (5, 1, 1, 3):
        total += count
        step = {"q": floats(1, count, 64), "k": floats(1, count, 32), "v": floats(1, count, 32)}
        step |= {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        expected, caches["pk"], caches["pv"] = run_onnxruntime(model, step | caches).values()

        binding = session.io_binding()
        for name, array in step.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y")
        for past, present in (("pk", "nk"), ("pv", "nv")):
            binding.bind_ortvalue_input(past, shared[past])
            binding.bind_ortvalue_output(present, shared[past])
        session.run_with_iobinding(binding)
        assert relative_error(binding.get_outputs()[0].numpy(), expected) < 1e-5
        for name, cache in caches.items():
            np.testing.assert_array_equal(shared[name].numpy()[:, :, :total], cache[:, :, :total])
