"""Check that other builds of the tool, as for another architecture, give what this one does on real models."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from generation import decoder_path
from harness import Command, model_path, output_of

# Two runs in bf16 that sum in other orders round differently, so each is this far from the other as from fp32.
MOST_OVER_BF16_ERROR = 2
# "The capital of France is Paris, and"
TOKENS = [504, 3575, 282, 4649, 314, 7042, 28, 284]


def first_sample(name: str, folder: Path) -> Command:
    path = folder / f"{name}.npz"
    np.savez(path, **{key: array[:1] for key, array in np.load(model_path(name).with_suffix(".npz")).items()})
    return [model_path(name), "--inputs", path]


def eight_tokens(folder: Path) -> Command:
    (folder / "tokens").mkdir()
    for at, token in enumerate(TOKENS):
        mask = np.ones((1, at + 1), np.int64)
        np.savez(folder / "tokens" / f"{at}.npz", input_ids=[[token]], position_ids=[[at]], attention_mask=mask)
    model = decoder_path("smollm2") / "model.onnx"
    return [model, "--inputs", folder / "tokens", "--carry", "present.*=past_key_values.*"]


def first_output(tool: Path, arguments: Command) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        output_of([tool, "run", *arguments, "--threads", 1, "-o", Path(folder, "out.npz")])
        return next(iter(np.load(Path(folder, "out.npz")).values()))


def distance(result: np.ndarray, reference: np.ndarray) -> float:
    return float(np.linalg.norm(result - reference) / np.linalg.norm(reference))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("others", type=Path, nargs="+")
    arguments = parser.parse_args()
    agree = True
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        models = {"ResNet-50": first_sample("resnet50", folder), "MiniLM": first_sample("minilm", folder)}
        for title, run in (models | {"SmolLM2": eight_tokens(folder)}).items():
            low = [*run, "--amp"]
            exact, here = first_output(arguments.tool, run), first_output(arguments.tool, low)
            results = pool.map(first_output, arguments.others, [low] * len(arguments.others))
            for other, there in zip(arguments.others, results, strict=True):
                own, theirs, apart = distance(here, exact), distance(there, exact), distance(there, here)
                print(f"{title}, {other.name}: {theirs:.1e} from fp32 ({own:.1e} here), {apart:.1e} apart", flush=True)
                agree &= max(theirs, apart) <= MOST_OVER_BF16_ERROR * own
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
