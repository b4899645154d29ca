"""Scores audio with Nighthawk, in Nighthawk's own environment. See `peers.py`.

Each line of input names a .npy file at 22,050 Hz. Each line of output is JSON: `call`, the highest
order-level logit of every 1 s window, 0.2 s apart, which is Nighthawk's default hop; and `names`,
the mean logit of each group and species.
"""

import json
import sys

import numpy as np
import tensorflow as tf
from nighthawk import detector

RATE_HZ = 22_050

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
model = detector._load_model()
names = [
    name
    for level in ("groups", "species")
    for name in (detector._TAXONOMY_DIR_PATH / f"{level}.txt").read_text().split()
]
for line in sys.stdin:
    samples = np.load(line.strip())
    samples = np.pad(samples, (0, max(0, RATE_HZ - len(samples))))
    starts = range(0, len(samples) - RATE_HZ + 1, RATE_HZ // 5)
    windows = [model(samples[start : start + RATE_HZ]) for start in starts]
    means = np.mean([np.hstack(window[2:]).ravel() for window in windows], axis=0)
    response = {
        "call": [float(np.max(window[0])) for window in windows],
        "names": dict(zip(names, means.tolist(), strict=True)),
    }
    print(json.dumps(response), flush=True)
