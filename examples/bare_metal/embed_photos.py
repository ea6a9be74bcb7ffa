"""Writes the first test images as a C header. They stand in for a camera."""

import sys
from pathlib import Path

import numpy as np

COUNT = 20

data = np.load(sys.argv[1])
rows = (
    f"    {{{label}, {{{', '.join(map(str, image.astype(np.uint8).ravel()))}}}}},\n"
    for image, label in zip(data["image"][:COUNT], data["labels"], strict=False)
)
Path(sys.argv[2]).write_text(
    f"static const struct {{ int label; unsigned char pixels[28 * 28]; }} photos[] = {{\n{''.join(rows)}}};\n"
)
