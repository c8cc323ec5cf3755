"""A small Fashion-MNIST classifier and 100 test images; NOTICE has their source and licence."""

from pathlib import Path

MODEL = Path(__file__).with_name("model.onnx")
IMAGES = Path(__file__).with_name("images.npz")
CLASS_NAMES = (
    "T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "trainer", "bag", "ankle boot",
)  # fmt: skip
EPS = 16 / 255
MAX_QUERIES = 2000
