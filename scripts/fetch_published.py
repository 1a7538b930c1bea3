"""Fetch published ONNX files, and make the ones that ONNX Runtime's optimisers write, each with real samples."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import export_decoders
import export_models
from export_models import FOLDER
from samples import Feeds, tones

PHONEMES = [
    "ðə hˈɑːɹbɚ wʌz kwˈaɪət ðæt mˈɔːɹnɪŋ.",  # noqa: RUF001
    "ʃiː ɹᵻpˈɛɹd ðə klˈɑːk wɪð ɐ hˈɛɹpɪn.",  # noqa: RUF001
    "pɹˈaɪsᵻz ɹˈoʊz fɚɹə θˈɜːd mˈʌnθ.",  # noqa: RUF001
    "nˈoʊbɑːdi ɛndʒˈɔɪd ðə mˈiːl, ðə sˈuːp wʌz kˈoʊld.",  # noqa: RUF001
    "ðə tɹˈeɪl klˈaɪmz θɹuː pˈaɪn fˈɔːɹɪst.",  # noqa: RUF001
    "ˈæftɚ ðə stˈoːɹm, vˌɑːləntˈɪɹz klˈɪɹd ðə ɹˈoʊd.",  # noqa: RUF001
]


def piper(path: Path) -> list[Feeds]:
    """With its noise at zero, so that every runtime says the same."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    ids = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_text())["phoneme_id_map"]
    rows = [[number for sound in f"^{text}" for number in ids[sound] + ids["_"]] + ids["$"] for text in PHONEMES]
    scales = np.array([0, 1, 0], np.float32)
    return [{"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales} for row in rows]


def kokoro(path: Path) -> list[Feeds]:
    """The voice is a seeded random style."""
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
    ids = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_text())["model"]["vocab"]
    row = [0, *(ids[sound] for sound in PHONEMES[0] if sound in ids), 0]
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    return [{"input_ids": np.array([row]), "style": style, "speed": np.ones(1, np.float32)}]


def basic_pitch(path: Path) -> list[Feeds]:
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "-q", "--no-deps", "-d", folder, "basic-pitch==0.4.0"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read("basic_pitch/saved_models/icassp_2022/nmp.onnx"))
    chords = [[root, root * 5 / 4, root * 3 / 2] for root in (110, 147, 196, 262, 330, 440)]
    return [{"serving_default_input_2:0": tones(chord, 22050, 43844).reshape(1, -1, 1)} for chord in chords]


def plain(name: str) -> tuple[Path, list[Feeds]]:
    """One of the bench's models; a decoder with its prompt."""
    if name in export_models.RECIPES:
        path = export_models.ensure(name)
        return path, [dict(np.load(path.with_suffix(".npz")))]
    folder = export_decoders.ensure(name)
    feeds = dict(np.load(folder / "start.npz"))
    ids = feeds.pop("prompt")[None]
    feeds |= {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    return folder / "model.onnx", [feeds]


def t5_decoder(path: Path) -> list[Feeds]:
    """The branch without a cache, reading the translation that is given to it."""
    import transformers

    source, (feeds,) = plain("t5-small")
    shutil.copyfile(source, path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export_decoders.T5)
    words = "Der Hafen war an diesem Morgen ruhig, und die Boote lagen still auf dem Wasser. Ich erwartete einen Film."
    ids = [0, *tokenizer(words)["input_ids"]]
    kept = {name: array for name, array in feeds.items() if name not in ("attention_mask", "position_ids")}
    kept["use_cache_branch"] = np.zeros(1, bool)
    return [kept | {"input_ids": np.array([ids[:length]])} for length in range(6, 24, 3)]


def quantized(path: Path) -> list[Feeds]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    return plain("minilm")[1]


def extended(name: str, path: Path) -> list[Feeds]:
    source, samples = plain(name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)
    return samples


def optimized(name: str, kind: str, width: int, path: Path) -> list[Feeds]:
    from onnxruntime.transformers.optimizer import optimize_model

    source, samples = plain(name)
    optimize_model(str(source), kind, num_heads=12, hidden_size=width).save_model_to_file(str(path))
    return samples


SOURCES: dict[str, Callable[[Path], list[Feeds]]] = {
    "piper": piper,
    "kokoro": kokoro,
    "basic-pitch": basic_pitch,
    "t5-decoder": t5_decoder,
    "minilm-quantized": quantized,
    "minilm-optimized": partial(optimized, "minilm", "bert", 384),
    "gpt2-optimized": partial(optimized, "gpt2", "gpt2", 768),
    **{f"{name}-extended": partial(extended, name) for name in ("resnet50", "vit", "smollm2")},
}


def ensure(name: str) -> Path:
    """The model's file, fetched now unless it is there. Its samples are in the folder of the same name."""
    path = FOLDER / f"{name}.onnx"
    if not path.with_suffix("").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        samples = SOURCES[name](path)
        path.with_suffix("").mkdir()
        for index, feeds in enumerate(samples):
            np.savez(path.with_suffix("") / f"{index}.npz", allow_pickle=False, **feeds)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SOURCES)} (default: all)")
    for name in parser.parse_args().names or SOURCES:
        print(ensure(name))


if __name__ == "__main__":
    main()
