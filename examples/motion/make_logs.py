"""Stands in for a logger: writes made-up recordings of an accelerometer on a wrist, at 50 Hz and 8,192 counts a g."""

from pathlib import Path

import numpy as np

RATE, COUNTS_A_G, STEPS = 50, 8192, 256
# How often the arm swings in Hz, and how hard along each axis in g
MOTIONS = {
    "idle": (0.3, [0.02, 0.02, 0.02]),
    "walk": (1.8, [0.3, 0.1, 0.25]),
    "run": (2.8, [0.9, 0.4, 0.8]),
    "wave": (2.2, [0.15, 0.9, 0.2]),
}
random = np.random.default_rng(0)


def counts_of(motion):
    hertz, swing = MOTIONS[motion]
    phase = 2 * np.pi * hertz * random.uniform(0.85, 1.15) * np.arange(STEPS)[:, None] / RATE
    moving = swing * random.uniform(0.75, 1.25, 3) * np.sin(phase + random.uniform(0, 2 * np.pi, 3))
    gravity = random.normal([0, 0, 1], 0.1)
    return np.rint((gravity + moving + random.normal(0, 0.03, moving.shape)) * COUNTS_A_G).astype(int)


def write_log(path, motions):
    rows = [(*counts, motion) for motion in motions for counts in counts_of(motion)]
    lines = [f"{step * 1000 // RATE},{x},{y},{z},{motion}\n" for step, (x, y, z, motion) in enumerate(rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("time_ms,ax,ay,az,label\n" + "".join(lines))


for day in range(16):
    write_log(Path(f"build/logs/train/day_{day}.csv"), random.permutation(list(MOTIONS)))
for day in range(4):
    write_log(Path(f"build/logs/test/day_{day}.csv"), np.roll(list(MOTIONS), day))
