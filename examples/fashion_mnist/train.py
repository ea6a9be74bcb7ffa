"""Trains the example on Fashion-MNIST, and writes model.onnx, calibration.npz and test.npz beside this file.

Needs torch and onnx, and the data set's four files (on Debian: apt-get install dataset-fashion-mnist).
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

HERE = Path(__file__).parent
EPOCHS, BATCH = 5, 128
CALIBRATION_SAMPLES, TEST_SAMPLES = 100, 200


def convolution(channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(filters))


class Classifier(nn.Module):
    """Takes grey levels from 0 to 255, and gives a logit for each class."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16, 3, stride=2)
        self.depthwise = convolution(16, 16, 3, groups=16)
        self.pointwise = convolution(16, 16, 1)
        self.reduce = convolution(16, 32, 3, stride=2)
        self.dense = nn.Linear(32 * 3 * 3, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image / 255).relu()
        x = (x + self.pointwise(self.depthwise(x).relu())).relu()
        x = nn.functional.max_pool2d(self.reduce(x).relu(), 3, stride=2)
        return self.dense(x.flatten(1))


def load(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8)


def train(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * -(-len(images) // BATCH))
    x, y = torch.tensor(images), torch.tensor(labels).long()
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            loss = nn.functional.cross_entropy(model(x[batch].float()), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)


class WithSoftmax(Classifier):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return super().forward(image).softmax(dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().data
    torch.manual_seed(0)
    (images, labels), (test_images, test_labels) = load(folder, "train"), load(folder, "t10k")
    train(trained := Classifier(), images, labels)

    model = WithSoftmax().eval()
    model.load_state_dict(trained.state_dict())
    with torch.no_grad():
        guesses = model(torch.tensor(test_images).float()).argmax(dim=1).numpy()
    print(f"test accuracy {(guesses == test_labels).mean():.2%}")
    names = {"input_names": ["image"], "output_names": ["scores"]}
    torch.onnx.export(model, (torch.zeros(1, 1, 28, 28),), HERE / "model.onnx", opset_version=17, dynamo=False, **names)
    np.savez_compressed(HERE / "calibration.npz", image=images[:CALIBRATION_SAMPLES])
    np.savez_compressed(HERE / "test.npz", image=test_images[:TEST_SAMPLES], labels=test_labels[:TEST_SAMPLES])


if __name__ == "__main__":
    main()
