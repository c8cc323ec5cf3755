"""A small run that takes many steps, and what tests compare of one."""

import json

import numpy as np

from benchmarks.graphs import linear_graph
from tests.support.models import Linear, pictures

IMAGES = pictures(90, 1, 8, 8, dtype=np.uint8)
LABELS = Linear(64).predict(IMAGES)
LABELS[::10] = (LABELS[::10] + 1) % 4
OPTIONS = {"eps": 0.04, "max_queries": 150}


def model_file(folder, name="model.onnx", **options):
    return linear_graph(folder / name, (1, 8, 8), **options)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def saved_images(folder):
    """Those with a record in a whole line of the journal."""
    journal = folder / "journal.jsonl"
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
    searched = [event for event in map(json.loads, lines) if not event.get("check")]
    return [image for event in searched for image in event.get("records", {}).get("image", [])]
