"""Tuning a classifier to its own accuracy, on the digits in this repository."""

from pathlib import Path

import numpy as np

import bf16rewrite

MODELS = Path(__file__).resolve().parent.parent / "models"


def accuracy(outputs: dict[str, np.ndarray], sample: dict[str, np.ndarray]) -> float:
    return float(np.mean(outputs["probabilities"].argmax(1) == sample["labels"]))


digits = np.load(MODELS / "digits-test.npz")
batches = zip(np.split(digits["image"], 12), np.split(digits["labels"], 12), strict=True)
samples = [{"image": images, "labels": labels} for images, labels in batches]

tuned = bf16rewrite.tune(MODELS / "digits.xml", samples, metric=accuracy, max_drop=0.005)
print(tuned)
tuned.model.save("digits-bf16.onnx")
