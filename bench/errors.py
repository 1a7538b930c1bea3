"""Each model's error at its task: by the plain preset, by default, and with samples that it is not judged on."""

import json
import statistics
from pathlib import Path

import numpy as np

from harness import CORES, output_of
from peer import Feeds, onnxruntime_session

Results = list[list[np.ndarray]]  # for each trial, each output


def error(got: Results, want: Results) -> float:
    """The relative L2 error over all trials, of the worst output; infinite if shapes differ."""
    errors = []
    for ours, theirs in zip(zip(*got, strict=True), zip(*want, strict=True), strict=True):
        if [array.shape for array in ours] != [array.shape for array in theirs]:
            return np.inf
        a, b = (np.concatenate([array.ravel() for array in side]) for side in (ours, theirs))
        errors.append(np.linalg.norm(a - b) / np.linalg.norm(b))
    return float(np.max(errors))


def save(samples: list[Feeds], folder: Path) -> list[Path]:
    folder.mkdir()
    for index, feeds in enumerate(samples):
        np.savez(folder / f"{index}.npz", allow_pickle=False, **feeds)
    return sorted(folder.iterdir())


def run(tool: Path, model: Path, trials: list[Path], *flags: str) -> Results:
    results, path = [], trials[0].parent.parent / "out.npz"
    for trial in trials:
        output_of([tool, "run", model, "--inputs", trial, "-o", path, *flags])
        results.append(list(np.load(path).values()))
    return results


def by_openvino(model: Path, trials: list[Feeds], want: Results) -> str:
    import openvino

    core = openvino.Core()
    if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return "no bf16 here"
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    return as_text([error([list(compiled(feeds).values()) for feeds in trials], want)])


def as_text(errors: list[float]) -> str:
    return " / ".join(f"{figure:.1e}" for figure in errors) if np.isfinite(errors).all() else "lengths differ"


def outputs(tool: Path, folder: Path) -> None:
    from tasks import TASKS

    print("| Model | In bf16 | Our fp32 | Plain | Default | With samples | OpenVINO bf16 | Plain's task | Default's |")
    print("|---" * 9 + "|")
    written, rows = folder / "bf16.onnx", []
    for name, make in TASKS.items():
        task, samples = make(name), folder / f"{name}-samples"
        save(task.samples, samples)
        trials = save(task.trials, folder / f"{name}-trials")
        session = onnxruntime_session(task.model, CORES)
        want = [session.run(None, feeds) for feeds in task.trials]

        errors, figures = [], []
        for flags in (["--preset", "plain"], [], ["--inputs", samples]):
            dump = json.loads(output_of([tool, task.model, *flags, "-o", written, "--dump=json"]))
            executed = run(tool, written, trials)
            errors.append([error(run(tool, written, trials, "--no-fuse"), want), error(executed, want)])
            figures.append(task.figure(task.trials, *([each[0] for each in side] for side in (executed, want))))

        cells = [f"{dump['summary']['bf16_share']:.1%}", as_text([error(run(tool, task.model, trials), want)])]
        cells += [*map(as_text, errors), by_openvino(task.model, task.trials, want), *figures[:2]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if np.isfinite(errors).all():
            rows.append(np.array(errors[1:]) / errors[0])

    for index, title in enumerate(["By default", "With samples"]):
        means = (statistics.geometric_mean(float(row[index, side]) for row in rows) for side in (0, 1))
        print("{}, the errors over the plain preset's: {:.2f} as written, {:.2f} as executed".format(title, *means))
