"""A training that needs no torch: each class's mean. Files beside the config steer it."""

import os
import signal
import sys
import time
from pathlib import Path

import h5py
import numpy as np

from tests.operations.project import write_model

if __name__ == "__main__":
    with Path("trainings").open("a") as visits:
        print(os.getpid(), file=visits)
    print("epoch 1: 10%\repoch 1: 100%")
    if Path("die").exists():
        Path("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while Path("hold").exists():
        time.sleep(0.05)
    with h5py.File(Path(sys.argv[1], "dataset.h5")) as prepared:
        x, y = prepared["train/x"][()], prepared["train/y"][()]
    write_model(sys.argv[2], np.stack([x[y == label].mean(axis=0) for label in range(3)]))
