"""Pretrained models at their tasks: real inputs to sample, others to be judged on, and a figure that users think in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import scipy.signal
import scipy.special
import transformers

from export_models import BERT, GPT2, MINILM, SST2, WAV2VEC2
from fetch_published import OTHER_PHONEMES, PHONEMES, piper_inputs
from harness import model_path, published_path
from samples import OTHER_SENTENCES, SENTENCES, Feeds, other_photographs, photographs, printed_lines, tokens

# It takes the trials, our first output for each, and ONNX Runtime's.
Figure = Callable[[list[Feeds], list[np.ndarray], list[np.ndarray]], str]
SPEECH_RATE, PIPER_RATE = 16000, 22050


@dataclass
class Task:
    model: Path
    samples: list[Feeds]
    trials: list[Feeds]
    figure: Figure


def top1(_: list[Feeds], got: list[np.ndarray], want: list[np.ndarray]) -> str:
    same = np.concatenate([(a.argmax(-1) == b.argmax(-1)).ravel() for a, b in zip(got, want, strict=True)])
    return f"top-1 {same.sum()} of {same.size}"


def ranking(_: list[Feeds], got: list[np.ndarray], want: list[np.ndarray]) -> str:
    """For how many inputs the mean embeddings put all the others in the same order."""

    def orders(outputs: list[np.ndarray]) -> np.ndarray:
        vectors = np.stack([output[0].mean(0) for output in outputs])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.argsort(vectors @ vectors.T)

    return f"rankings {(orders(got) == orders(want)).all(1).sum()} of {len(got)}"


def perplexity(trials: list[Feeds], got: list[np.ndarray], want: list[np.ndarray]) -> str:
    def of(outputs: list[np.ndarray]) -> float:
        logs = [
            np.take_along_axis(scipy.special.log_softmax(logits[0, :-1], -1), feeds["input_ids"][0, 1:, None], -1)
            for feeds, logits in zip(trials, outputs, strict=True)
        ]
        return float(np.exp(-np.concatenate(logs).mean()))

    return f"perplexity {of(got):.2f} for {of(want):.2f}"


def same_text(_: list[Feeds], got: list[np.ndarray], want: list[np.ndarray]) -> str:
    """By greedy CTC decoding, in which repeats merge and class 0 is a blank."""

    def text(scores: np.ndarray) -> list[int]:
        best = scores[0].argmax(-1)
        return best[(np.diff(best, prepend=0) != 0) & (best != 0)].tolist()

    return f"texts {sum(text(a) == text(b) for a, b in zip(got, want, strict=True))} of {len(got)}"


def same_length(_: list[Feeds], got: list[np.ndarray], want: list[np.ndarray]) -> str:
    return f"lengths {sum(a.shape == b.shape for a, b in zip(got, want, strict=True))} of {len(got)}"


def seeing(figure: Figure, name: str) -> Task:
    model = model_path(name)
    ((key, batch),) = np.load(model.with_suffix(".npz")).items()
    samples, trials = ([{key: one[None]} for one in of(*batch.shape[2:])] for of in (other_photographs, photographs))
    return Task(model, samples, trials, figure)


def reading(tokenizer: str, figure: Figure, name: str) -> Task:
    model = model_path(name)
    keys = list(np.load(model.with_suffix(".npz")))
    samples, trials = ([tokens(tokenizer, keys, [text]) for text in texts] for texts in (OTHER_SENTENCES, SENTENCES))
    return Task(model, samples, trials, figure)


def recognising_print(name: str) -> Task:
    """The samples are right halves of lines, and the trials left ones."""
    samples = [*printed_lines(48, 320, left=194), *printed_lines(48, 480, left=194)[:2]]
    trials = printed_lines(48, 320)
    return Task(published_path(name), [{"x": x[None]} for x in samples], [{"x": x[None]} for x in trials], same_text)


def speaking(name: str) -> Task:
    return Task(published_path(name), piper_inputs(OTHER_PHONEMES), piper_inputs(PHONEMES), same_length)


def hearing(features: str, figure: Figure, name: str) -> Task:
    """The speech is Piper's, in fp32."""
    voice = speaking("piper")
    piper = onnxruntime.InferenceSession(voice.model)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(features)

    def spoken(feeds: Feeds) -> Feeds:
        sound = scipy.signal.resample_poly(piper.run(None, feeds)[0].ravel(), SPEECH_RATE, PIPER_RATE)
        return dict(extractor(sound, sampling_rate=SPEECH_RATE, return_tensors="np"))

    return Task(model_path(name), [*map(spoken, voice.samples)], [*map(spoken, voice.trials)], figure)


TASKS: dict[str, Callable[[str], Task]] = {
    "resnet50": partial(seeing, top1),
    "mobilenetv2": partial(seeing, top1),
    "efficientnet": partial(seeing, top1),
    "pp-ocr": recognising_print,
    "detr": partial(seeing, top1),
    "vit": partial(seeing, top1),
    "dinov2": partial(seeing, ranking),
    "minilm": partial(reading, MINILM, ranking),
    "bert": partial(reading, BERT, ranking),
    "distilbert": partial(reading, SST2, top1),
    "distilgpt2": partial(reading, GPT2, perplexity),
    "whisper": partial(hearing, "openai/whisper-tiny", ranking),
    "wav2vec2": partial(hearing, WAV2VEC2, same_text),
    "piper": speaking,
}
