"""Real inputs for the pretrained models: photographs that ship with scikit-image, and English text."""

import numpy as np
import skimage.data
import skimage.transform
import sklearn.datasets
import transformers

Feeds = dict[str, np.ndarray]

IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SENTENCES = [
    "The harbour was quiet that morning, and the boats lay still on water the colour of slate.",
    "I expected a dull film, yet it turned out to be warm, funny and beautifully acted.",
    "Rounding a number to fewer bits loses little, unless two large values nearly cancel.",
    "Nobody enjoyed the meal: the soup was cold and the bread had gone stale days before.",
    "She repaired the clock with a hairpin, a drop of oil and a great deal of patience.",
    "Prices rose for a third month, while wages in most regions stayed where they were.",
    "The trail climbs through pine forest before it reaches a ridge with views of the lake.",
    "After the storm, volunteers cleared the road and carried water to the upper village.",
]
OTHER_SENTENCES = [
    "The committee will meet again in spring to decide whether the bridge should be widened.",
    "What a tedious book this is, with its flat characters and its endless descriptions of weather!",
    "To install the driver, unplug the printer, restart the computer and follow the prompts.",
    "Bees tell each other where the flowers are by dancing in the darkness of the hive.",
    "He missed the last train home, so he walked eleven miles along the canal.",
    "The new keeper saved two penalties, and the crowd sang her name until midnight.",
    "Whisk the eggs with sugar, then fold in the flour a spoonful at a time.",
    "We loved the little hotel, where the staff remembered how we took our coffee.",
]


def normalised(pictures: list[np.ndarray], height: int, width: int) -> np.ndarray:
    """As ImageNet classifiers expect them."""
    scaled = np.stack([skimage.transform.resize(picture, (height, width)) for picture in pictures])
    return np.ascontiguousarray(((scaled - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(0, 3, 1, 2), np.float32)


def photographs(height: int, width: int) -> np.ndarray:
    pictures = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket(), skimage.data.astronaut()]
    return normalised([*pictures, *sklearn.datasets.load_sample_images().images], height, width)


def other_photographs(height: int, width: int) -> np.ndarray:
    """Eight more, half of them grey."""
    data = skimage.data
    coloured = [data.stereo_motorcycle()[0], data.immunohistochemistry(), data.retina(), data.hubble_deep_field()]
    grey = [np.stack([picture] * 3, -1) for picture in (data.camera(), data.coins(), data.brick(), data.clock())]
    return normalised([*coloured, *grey], height, width)


def printed_lines(height: int, width: int, left: int = 0) -> np.ndarray:
    """Halves of six lines of a scanned page, in three equal colours from -1 to 1."""
    page = skimage.data.page()
    lines = [page[top : top + 22, left : left + 190] for top in (10, 46, 64, 82, 100, 118)]
    scaled = np.stack([skimage.transform.resize(line, (height, width)) for line in lines])
    return np.repeat(2 * scaled[:, None] - 1, 3, axis=1).astype(np.float32)


def tokens(model: str, inputs: list[str], texts: list[str] | None = None) -> Feeds:
    """A padded batch; by default one text runs past 256 tokens and two are short."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(texts or [" ".join(SENTENCES * 2), SENTENCES[1], SENTENCES[3]], padding=True)
    return {name: np.array(batch[name], np.int64) for name in inputs}


def speech_features() -> Feeds:
    """Whisper's log-mel features of two synthetic sounds, a rising tone and a hum in noise."""
    time = np.arange(16000 * 8) / 16000
    noise = np.random.default_rng(0).standard_normal(time.size)
    sounds = [np.sin(2 * np.pi * (200 + 60 * time) * time), np.sin(2 * np.pi * 110 * time) + 0.2 * noise]
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    return {"input_features": extractor(sounds, sampling_rate=16000, return_tensors="np")["input_features"]}


def tones(pitches: list[float], rate: int, length: int) -> np.ndarray:
    """Plucked notes, one after another, over a noise floor 80 dB down."""
    time = np.arange(length) / rate
    sound = 1e-4 * np.random.default_rng(0).standard_normal(length)
    for index, pitch in enumerate(pitches):
        since = np.maximum(time - index * time[-1] / len(pitches), 0)
        sound += sum(0.3 / k * np.exp(-3 * since) * np.sin(2 * np.pi * k * pitch * since) for k in range(1, 6))
    return sound.astype(np.float32)
