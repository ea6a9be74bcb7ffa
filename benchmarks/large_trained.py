"""Writes the trained network timm/resnet18.a1_in1k as ONNX, with samples made from your photographs.

    large_trained.py PHOTOS.npz OUT_DIR

PHOTOS.npz holds one uint8 array of RGB images, [count, rows, columns, 3], of at least 224 by 224 pixels. The centres
of the even-numbered ones become calibration.npz, and those of the others test.npz.
Needs `pip install huggingface_hub safetensors`, and downloads 47 MB.
"""

import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from large_networks import ImageNetwork
from safetensors.numpy import load_file

SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resnet18(net: ImageNetwork, state: dict[str, np.ndarray]) -> str:
    def unit(x: str, conv: str, norm: str, stride: int = 1) -> str:
        weights = state[f"{conv}.weight"]
        x = net.add("Conv", x, weights, strides=[stride] * 2, pads=[weights.shape[-1] // 2] * 4)
        statistics = (state[f"{norm}.{role}"] for role in ("weight", "bias", "running_mean", "running_var"))
        return net.add("BatchNormalization", x, *statistics)

    x = net.pool("MaxPool", net.relu(unit("data", "conv1", "bn1", 2)), 3, 2, [1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in state
        y = net.relu(unit(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = unit(y, f"{block}.conv2", f"{block}.bn2")
        shortcut = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = net.relu(net.add("Add", y, shortcut))
    x = net.add("Flatten", net.add("GlobalAveragePool", x))
    return net.add("Gemm", x, state["fc.weight"], state["fc.bias"], transB=1)


def normalised_centres(photos: np.ndarray) -> np.ndarray:
    top, left = ((size - SIDE) // 2 for size in photos.shape[1:3])
    centres = photos[:, top : top + SIDE, left : left + SIDE] / 255
    return np.ascontiguousarray(((centres - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(0, 3, 1, 2), np.float32)


def main(words: list[str]) -> None:
    if len(words) != 2:
        sys.exit(__doc__)
    photos, *others = np.load(words[0]).values()
    if (
        others
        or photos.dtype != np.uint8
        or photos.shape[3:] != (3,)
        or len(photos) < 2
        or min(photos.shape[1:3]) < SIDE
    ):
        sys.exit(f"{words[0]} must hold one uint8 array of two or more RGB images, each at least {SIDE} by {SIDE}.")
    images = normalised_centres(photos)
    net, state = ImageNetwork(images[:1]), load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.save(resnet18(net, state), Path(words[1]), calibration=images[::2], test=images[1::2])


if __name__ == "__main__":
    main(sys.argv[1:])
