"""Export public pretrained models to ONNX, each with a sample input, into an ignored folder."""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

from samples import Feeds, photographs, speech_features, tokens, tones

FOLDER = Path(__file__).resolve().parent.parent / "models" / "pretrained"
TEXT_AXES = {0: "batch", 1: "tokens"}


class Named(torch.nn.Module):
    """Calls a Hugging Face model by keyword and returns the chosen outputs as a tuple."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return (result,) if isinstance(result, torch.Tensor) else tuple(result[name] for name in self.outputs)


@dataclass
class Recipe:
    """How to load one model, feed it, and export it."""

    load: Callable[[], torch.nn.Module]
    sample: Callable[[], Feeds]
    outputs: list[str]
    axes: dict[int, str]
    dynamo: bool = False
    published: str = ""  # A repository whose own ONNX file is taken instead of an export.

    def module(self) -> Named:
        return Named(self.load(), list(self.sample()), self.outputs).eval()


def hub(kind: str, name: str, **options: Any) -> Callable[[], torch.nn.Module]:
    return lambda: getattr(transformers, kind).from_pretrained(name, **options)


def images(name: str = "pixel_values", height: int = 224, width: int = 224) -> Callable[[], Feeds]:
    return lambda: {name: photographs(height, width)[:2]}


def text(name: str, *inputs: str) -> Callable[[], Feeds]:
    return lambda: tokens(name, ["input_ids", "attention_mask", *inputs])


def seeded(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Random weights, with batch-norm statistics taken from photographs so that activations keep their scale."""
    torch.manual_seed(0)
    model = build()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.train()(torch.from_numpy(photographs(224, 224)))
    return model


def detr() -> torch.nn.Module:
    return transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")


def deberta() -> torch.nn.Module:
    """The layers of DeBERTa-v3-xsmall, with random weights and BERT's vocabulary."""
    # transformers 4 compiles its helpers with a decorator that newer PyTorch lacks.
    vars(torch.jit).setdefault("script", lambda function: function)
    config = transformers.DebertaV2Config(
        vocab_size=30522,
        hidden_size=384,
        num_hidden_layers=12,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
    )
    torch.manual_seed(0)
    return transformers.DebertaV2Model(config)


def qwen2() -> torch.nn.Module:
    """Four of the layers of Qwen2-0.5B, with random weights and BERT's vocabulary."""
    config = transformers.Qwen2Config(
        vocab_size=30522,
        hidden_size=896,
        num_hidden_layers=4,
        num_attention_heads=14,
        num_key_value_heads=2,
        intermediate_size=4864,
        use_cache=False,
    )
    torch.manual_seed(0)
    return transformers.Qwen2ForCausalLM(config)


def vision(name: str) -> Recipe:
    return Recipe(lambda: seeded(getattr(torchvision.models, name)), images("x"), ["logits"], BATCH)


def from_timm(name: str) -> Recipe:
    return Recipe(lambda: timm.create_model(name, pretrained=True), images("x"), ["logits"], BATCH)


MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
SST2, GPT2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "distilbert/distilgpt2"
FLAN_T5, WAV2VEC2 = "google/flan-t5-small", "facebook/wav2vec2-base-960h"
BATCH, HIDDEN = {0: "batch"}, ["last_hidden_state"]
RECIPES = {
    "resnet50": Recipe(hub("ResNetForImageClassification", "microsoft/resnet-50"), images(), ["logits"], BATCH),
    "mobilenetv2": from_timm("mobilenetv2_100.ra_in1k"),
    "resnet18": vision("resnet18"),
    "efficientnet": from_timm("efficientnet_b0.ra_in1k"),
    "shufflenet": vision("shufflenet_v2_x1_0"),
    "convnext": vision("convnext_tiny"),
    "swin": vision("swin_t"),
    "deberta": Recipe(deberta, text(BERT), HIDDEN, TEXT_AXES),
    "qwen2": Recipe(qwen2, text(BERT), ["logits"], TEXT_AXES, True),
    "minilm": Recipe(
        hub("AutoModel", MINILM), text(MINILM, "token_type_ids"), HIDDEN, TEXT_AXES, published="Xenova/all-MiniLM-L6-v2"
    ),
    "bert": Recipe(hub("AutoModel", BERT), text(BERT, "token_type_ids"), HIDDEN, TEXT_AXES),
    "distilbert": Recipe(hub("AutoModelForSequenceClassification", SST2), text(SST2), ["logits"], TEXT_AXES, True),
    "vit": Recipe(hub("ViTForImageClassification", "google/vit-base-patch16-224"), images(), ["logits"], BATCH, True),
    "distilgpt2": Recipe(hub("AutoModelForCausalLM", GPT2, use_cache=False), text(GPT2), ["logits"], TEXT_AXES, True),
    "detr": Recipe(detr, images(height=320, width=416), ["logits", "pred_boxes"], BATCH | {2: "height", 3: "width"}),
    "whisper": Recipe(lambda: hub("WhisperModel", "openai/whisper-tiny")().encoder, speech_features, HIDDEN, BATCH),
    "flan-t5": Recipe(hub("T5EncoderModel", FLAN_T5), text(FLAN_T5), HIDDEN, TEXT_AXES),
    "dinov2": Recipe(hub("AutoModel", "facebook/dinov2-small"), images(), HIDDEN, BATCH),
    "wav2vec2": Recipe(
        hub("AutoModelForCTC", WAV2VEC2),
        lambda: {"input_values": tones([196, 247], 16000, 3 * 16000)[None]},
        ["logits"],
        BATCH | {1: "samples"},
    ),
}


def export(recipe: Recipe, feeds: Feeds, path: Path) -> None:
    if recipe.published:
        shutil.copyfile(hf_hub_download(recipe.published, "onnx/model.onnx"), path)
        return
    options: dict[str, Any] = {"opset_version": 17, "dynamic_axes": dict.fromkeys(feeds, recipe.axes)}
    if recipe.dynamo:
        options = {"dynamic_shapes": (tuple(recipe.axes for _ in feeds),)}
    arguments = tuple(torch.from_numpy(array) for array in feeds.values())
    torch.onnx.export(
        recipe.module(),
        arguments,
        path,
        input_names=list(feeds),
        output_names=recipe.outputs,
        dynamo=recipe.dynamo,
        **options,
    )


def ensure(name: str) -> Path:
    """The model's ONNX file, exported now unless it is there. Its sample lies beside it, as NAME.npz."""
    path = FOLDER / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        feeds = RECIPES[name].sample()
        export(RECIPES[name], feeds, path)
        np.savez(path.with_suffix(".npz"), allow_pickle=False, **feeds)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(RECIPES)} (default: all)")
    for name in parser.parse_args().names or RECIPES:
        print(ensure(name))


if __name__ == "__main__":
    main()
