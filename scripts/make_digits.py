"""Write the training and held-out samples of models/digits.xml.

The data is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, 1998, CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import sklearn.datasets

MODELS = Path(__file__).resolve().parent.parent / "models"
HELD_OUT = 360


def main() -> None:
    digits = sklearn.datasets.load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(images))
    for name, rows in (("test", order[:HELD_OUT]), ("train", order[HELD_OUT:])):
        np.savez_compressed(MODELS / f"digits-{name}.npz", image=images[rows], labels=digits.target[rows])


if __name__ == "__main__":
    main()
