"""fp16 files judged by their true roundings, beside those of ONNX Runtime's converter."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness import ROOT, model_path, output_of

Feeds = dict[str, np.ndarray]
MODELS = ["flan-t5", "minilm", "resnet50", "detr", "whisper", "smollm2"]


def halves_of(make: Callable[[slice], Feeds], count: int) -> tuple[Feeds, Feeds]:
    return make(slice(count // 2)), make(slice(count // 2, count))


def prompts(texts: slice) -> Feeds:
    from export_decoders import ensure
    from samples import SENTENCES, tokens

    folder = ensure("smollm2")
    feeds = dict(np.load(folder / "start.npz"))
    del feeds["prompt"]
    feeds |= tokens(str(folder), ["input_ids", "attention_mask"], [" ".join(SENTENCES[texts])])
    return feeds | {"position_ids": np.arange(feeds["input_ids"].size)[None]}


def model_and_inputs(name: str) -> tuple[Path, Feeds, Feeds]:
    """The samples, and other inputs to be judged on."""
    from export_models import FLAN_T5, MINILM
    from samples import SENTENCES, photographs, tokens

    if name == "smollm2":
        return ROOT / "models" / "pretrained" / name / "model.onnx", *halves_of(prompts, len(SENTENCES))
    model = model_path(name)
    feeds = dict(np.load(model.with_suffix(".npz")))
    if "input_ids" in feeds:
        tokenizer = {"flan-t5": FLAN_T5, "minilm": MINILM}[name]
        return model, *halves_of(lambda some: tokens(tokenizer, list(feeds), SENTENCES[some]), len(SENTENCES))
    ((key, batch),) = feeds.items()
    if key == "pixel_values":
        batch = photographs(*batch.shape[2:])
    return model, *halves_of(lambda some: {key: batch[some]}, len(batch))


def judge(tool: Path, model: Path, written: Path, trial: Path) -> str:
    """The error of the first output; a file that cannot be loaded or run is a result too."""
    command = [str(word) for word in [tool, "compare", model, written, "--inputs", trial, "--json"]]
    done = subprocess.run(command, capture_output=True, check=False)
    if not done.stdout:
        return "invalid"
    first = json.loads(done.stdout)["outputs"][0]
    return "NaN" if first["nan"] or first["inf"] else f"{first['as_written']:.1e}"


def convert_by_onnxruntime(model: Path, written: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(onnx.load(model), keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, written)


def fp16(tool: Path, folder: Path) -> None:
    print("| Model | With samples | In fp16 | Rescaled | Without | In fp16 | Weights only | ONNX Runtime's converter |")
    print("|---" * 8 + "|")
    samples, trial, written = folder / "samples.npz", folder / "trial.npz", folder / "fp16.onnx"
    for name in MODELS:
        model, sampled, others = model_and_inputs(name)
        np.savez(samples, allow_pickle=False, **sampled)
        np.savez(trial, allow_pickle=False, **others)
        cells = []
        for flags in (["--inputs", samples], [], ["--weights-only"]):
            dump = json.loads(output_of([tool, model, "--to", "fp16", *flags, "-o", written, "--dump=json"]))
            cells.append(judge(tool, model, written, trial))
            if "--weights-only" not in flags:
                cells.append(f"{dump['summary']['low_share']:.1%}")
            if "--inputs" in flags:
                cells.append(str(len(dump["factors"])))
        convert_by_onnxruntime(model, written)
        print(f"| {name} | {' | '.join(cells)} | {judge(tool, model, written, trial)} |", flush=True)
