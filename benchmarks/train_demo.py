"""Train the demo's Fashion-MNIST classifier and write it, with 100 test images, into the package.

Needs `pip install torch onnx onnxscript` and the four IDX files of Fashion-MNIST, which Debian's
`dataset-fashion-mnist` puts in the default folder. Takes a few minutes on one core.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

ASSETS = Path(__file__).resolve().parents[1] / "nattack_core" / "demo"
EPOCHS, BATCH = 6, 128


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    def payload(name: str, header_bytes: int) -> np.ndarray:
        raw = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header_bytes)

    images = payload("images-idx3", 16).reshape(-1, 1, 28, 28)
    return images, payload("labels-idx1", 8).astype(np.int64)


def block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)]
    model = nn.Sequential(*block(1, 16), *block(16, 32), *head)
    optimiser = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    return model.eval()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (example,),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
    )
    proto = program.model_proto
    for node in proto.graph.node:  # the exporter notes the source path of every layer here
        del node.metadata_props[:]
    onnx.save(proto, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    images, labels = read_split(folder, "train")
    model = train(torch.tensor(images) / 255, torch.tensor(labels))

    images, labels = read_split(folder, "t10k")
    pixels = torch.tensor(images) / 255
    with torch.no_grad():
        print(f"test accuracy: {(model(pixels).argmax(1).numpy() == labels).mean():.2%}")
    export(model, pixels[:2], ASSETS / "model.onnx")
    np.savez_compressed(ASSETS / "images.npz", images=images[:100], labels=labels[:100])


if __name__ == "__main__":
    main()
