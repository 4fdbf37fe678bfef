"""Stand in for a day's new data: each call adds 600 of scikit-learn's digits, as PNG files."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

digits, have = load_digits(), len(list(Path("digits").glob("*/*.png")))
for number in range(have, min(have + 600, len(digits.images))):
    folder = Path("digits", str(digits.target[number]))
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray((digits.images[number] * 15).astype(np.uint8)).save(folder / f"{number:04}.png")
