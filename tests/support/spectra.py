"""Windows and filter banks."""

import numpy as np


def hann(points):
    return np.hanning(points + 1)[:-1]


def triangles(rows, used, count=18):
    corners = np.linspace(0, used, count + 2)
    return np.stack([np.interp(range(rows), corners[i : i + 3], [0, 1, 0]) for i in range(count)], axis=1)
