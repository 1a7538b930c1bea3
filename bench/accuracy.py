"""Measure accuracy on pretrained models against ONNX Runtime, OpenVINO and PyTorch, and print Markdown tables."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from errors import outputs
from fp16 import fp16
from harness import CORES, model_path, output_of, published_path
from peer import session_runner

OPTIMIZED = [
    "minilm-optimized",
    "gpt2-optimized",
    "resnet50-extended",
    "vit-extended",
    "smollm2-extended",
    "minilm-quantized",
]


def error(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    """The largest relative L2 error; NaN if any result is."""
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, want, strict=True)]))


def gradients(tool: Path, folder: Path) -> None:
    """Each model is exported again without folding, so that its weights keep PyTorch's names."""
    import torch

    from export_models import RECIPES

    for name in ("resnet18", "minilm"):
        module, feeds = RECIPES[name].module(), dict(np.load(model_path(name).with_suffix(".npz")))
        tensors = tuple(torch.from_numpy(array) for array in feeds.values())
        torch.onnx.export(
            module,
            tensors,
            folder / "m.onnx",
            input_names=list(feeds),
            output_names=["y"],
            dynamo=False,
            do_constant_folding=False,
            opset_version=17,
        )
        for layer in module.eval().modules():
            if isinstance(layer, torch.nn.Embedding):
                layer.padding_idx = None  # PyTorch would zero that row's gradient, which ONNX cannot say.
        result = module(*tensors)[0]
        seed = np.random.default_rng(0).standard_normal(result.shape).astype(np.float32)
        result.backward(torch.from_numpy(seed))
        np.savez(folder / "seed.npz", y=seed)
        output_of(
            [
                tool,
                "grad",
                folder / "m.onnx",
                "--inputs",
                model_path(name).with_suffix(".npz"),
                "--output-grads",
                folder / "seed.npz",
                "-o",
                folder / "out.npz",
            ]
        )
        ours = np.load(folder / "out.npz")
        # The exporter merges equal weights, whose gradients then add up.
        shared: dict[bytes, list[tuple[str, np.ndarray]]] = {}
        for key, weight in module.named_parameters():
            if weight.grad is not None:
                shared.setdefault(weight.detach().numpy().tobytes(), []).append((key, weight.grad.numpy()))
        # A key's bias has a gradient of exactly zero, since softmax ignores a common shift.
        errors = [
            error([sum(ours[key] for key, _ in group if key in ours)], [sum(grad for _, grad in group)])
            for group in shared.values()
            if not group[0][0].endswith("key.bias")
        ]
        print(f"{name}: {len(errors)} gradients, median error {np.median(errors):.1e}, largest {max(errors):.1e}")


def tuning(tool: Path, folder: Path) -> None:
    print("| Model | Policy | Error | Multiply-adds in bf16 |\n|---|---|---|---|")
    for name in ("minilm", "resnet50"):
        model, data = model_path(name), folder / "samples.npz"
        if name == "minilm":
            from export_models import MINILM
            from samples import SENTENCES, tokens

            np.savez(
                data, allow_pickle=False, **tokens(MINILM, ["input_ids", "attention_mask", "token_type_ids"], SENTENCES)
            )
        else:
            from samples import photographs

            np.savez(data, pixel_values=photographs(224, 224))

        def report(title: str, *flags: object, model: Path = model, data: Path = data) -> float:
            worst = json.loads(output_of([tool, "compare", model, "--inputs", data, "--json", *flags]))["outputs"][0][
                "relative_l2"
            ]
            share = json.loads(output_of([tool, model, "--dump=json", *flags]))["summary"]["bf16_share"]
            print(f"| {model.stem} | {title} | {worst:.2e} | {share:.0%} |", flush=True)
            return worst

        default = report("default")
        for fraction in (0.75, 0.5):
            start = time.perf_counter()
            command = [
                tool,
                "tune",
                model,
                "--inputs",
                data,
                "--max-error",
                fraction * default,
                "--save-policy",
                folder / "p.xml",
                "--json",
            ]
            result = json.loads(subprocess.run([str(word) for word in command], capture_output=True, check=True).stdout)
            effort = f"{result['passes']} passes, {time.perf_counter() - start:.0f} s"
            held_out = result["outputs"][0]["relative_l2"]
            report(f"tuned to {fraction:.0%}: {effort}, {held_out:.2e} held out", "--policy", folder / "p.xml")
        nodes = [
            node["name"]
            for node in json.loads(output_of([tool, model, "--dump=json"]))["nodes"]
            if node["precision"] == "bf16"
        ]
        for fraction in (0.25, 0.5, 0.75):
            report(
                f"last {fraction:.0%} of the nodes pinned",
                "--fp32-nodes",
                ",".join(nodes[-int(fraction * len(nodes)) :]),
            )


def reported(tool: Path, folder: Path) -> None:
    """Published models of kinds that converters get wrong, by default and tuned."""
    print("| Model | Policy | As written | As executed | Multiply-adds in bf16 |\n|---|---|---|---|---|")
    for name, limit in {"basic-pitch": 3e-3, "t5-decoder": 1e-3}.items():
        model, policy = published_path(name), folder / "p.xml"
        samples = ["--inputs", model.with_suffix("")]
        judged = [*samples, "--outputs", "logits" if name == "t5-decoder" else "*"]
        output_of([tool, "tune", model, *judged, "--max-error", limit, "--save-policy", policy])
        for title, flags in {"default": [], f"tuned to {limit:g}": ["--policy", policy]}.items():
            command = [str(word) for word in [tool, "compare", model, *judged, "--json", *flags]]
            results = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["outputs"]
            cells = ["lengths differ"] * 2
            if not any(result["shapes_differ"] for result in results):
                cells = [f"{max(result[key] for result in results):.1e}" for key in ("as_written", "as_executed")]
            share = json.loads(output_of([tool, model, *samples, "--dump=json", *flags]))["summary"]["bf16_share"]
            print(f"| {name} | {title} | {' | '.join(cells)} | {share:.1%} |", flush=True)


def optimized(tool: Path, folder: Path) -> None:
    """The last column shows how far ONNX Runtime is from itself, with its optimiser off."""
    import onnxruntime

    print("| File | Multiply-adds in bf16 | Our fp32 | Our bf16 | ONNX Runtime, unoptimised |\n|---|---|---|---|---|")
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name in OPTIMIZED:
        model = published_path(name)
        sample = model.with_suffix("") / "0.npz"
        feeds = dict(np.load(sample))
        want, errors = session_runner("onnxruntime", model, feeds, CORES)(), []
        for flags in ([], ["--amp"]):
            output_of([tool, "run", model, *flags, "--inputs", sample, "-o", folder / "out.npz"])
            errors.append(error(list(np.load(folder / "out.npz").values()), want))
        errors.append(error(onnxruntime.InferenceSession(model, plain).run(None, feeds), want))
        share = json.loads(output_of([tool, model, "--inputs", sample, "--dump=json"]))["summary"]["bf16_share"]
        print(f"| {name} | {share:.1%} | {' | '.join(f'{figure:.1e}' for figure in errors)} |", flush=True)


def main() -> None:
    parts = {
        "outputs": outputs,
        "gradients": gradients,
        "tuning": tuning,
        "reported": reported,
        "optimized": optimized,
        "fp16": fp16,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts or parts:
            parts[part](arguments.tool, Path(folder))


if __name__ == "__main__":
    main()
