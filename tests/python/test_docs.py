"""Every example in the README and the docs runs, with small models in the place of the reader's own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import bf16rewrite
from support import COMMAND, ROOT, floats, parse
from test_provider_hosts import write_genai_folder

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Of the other commands, `make check-install` tries those that build, and the rest download.
OURS = re.compile(r"(build/)?bf16rewrite ")
DECODER = """g(int64[1,N] input_ids, float[1,P,8] past) => (float[1,T,8] present) {
    new = Gather(table, input_ids) present = Concat<axis = 1>(past, new) }"""
DETECTOR = """g(float[1,8] x, float[1,8] state) => (float[1,8] stateN) { h = MatMul(x, w) stateN = Add(h, state) }"""


def blocks_of(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for tag, text in blocks if tag == language]


def write_stand_ins(test):
    bf16rewrite.load("models/digits.xml").save("model.onnx")
    np.savez("samples.npz", image=test["image"])
    np.savez("batch.npz", image=test["image"][:2])
    np.savez("dy.npz", probabilities=floats(2, 10))
    Path("serve.py").write_text("import onnxruntime; onnxruntime.InferenceSession('model.onnx')")
    for folder in ("smollm2", "chunks", "folder"):
        os.mkdir(folder)
    write_genai_folder(Path("folder"))
    np.savez("chunks/0.npz", x=floats(1, 8))
    onnx.save(parse(DETECTOR, w=floats(8, 8)), "vad.onnx")

    decoder = parse(DECODER, table=floats(1024, 8))
    decoder.graph.input[1].name = decoder.graph.node[1].input[0] = "past_key_values.0"
    decoder.graph.output[0].name = decoder.graph.node[1].output[0] = "present.0"
    onnx.save(decoder, "smollm2/model.onnx")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    os.symlink(ROOT / "models", "models")
    os.mkdir("build")
    os.symlink(COMMAND, "build/bf16rewrite")
    test = dict(np.load("models/digits-test.npz"))
    write_stand_ins(test)
    samples = [{name: array[start : start + 60] for name, array in test.items()} for start in range(0, 180, 60)]
    return {"samples": samples, "images": test["image"]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, readers_folder):
    for block in blocks_of(page, ""):
        for line in filter(OURS.match, block.replace("\\\n", " ").splitlines()):
            done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"

    for block in blocks_of(page, "xml"):
        Path("example.xml").write_text(block)
        (bf16rewrite.Policy if block.startswith("<policy") else bf16rewrite.load)("example.xml")

    # The README's examples stand alone.
    names = {} if page == PAGES[0] else readers_folder
    for block in blocks_of(page, "python"):
        exec(block, names)
