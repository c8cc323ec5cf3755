"""What the pilot's clean images show about the classes, before any query is spent.

An example of a class gives a targeted search a point that is known to succeed. A template, the
ridge regression of a class on the images, gives a first guess at that class's slope. Both tables
have a row per class that the pilot met: the class plus 1, and then the values.
"""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import CPU, Array, HostArray, to_host
from nattack_core.kernels.rows import copy_rows, unit_rms
from nattack_core.strategies._covariance import Covariance
from nattack_core.strategies._seed_space import is_small
from nattack_core.strategies.base import Slots, Task

EXAMPLES, TEMPLATES = "clean_examples", "clean_templates"
_MOST_CLASSES, _MOST_VALUES = 64, 2**22
_SMOOTHNESS = 0.5
_RIDGE = 0.6  # times the images' mean squared length


def initial_tables(task: Task) -> dict[str, HostArray]:
    count = max(1, min(task.class_count, _MOST_CLASSES, _MOST_VALUES // task.size))
    tables = {EXAMPLES: 1 + task.size} if task.goal.targeted else {}
    tables |= {TEMPLATES: 1 + task.size} if is_small(task) else {}
    return {name: np.zeros((count, width), np.float32) for name, width in tables.items()}


def fill_tables(slots: Slots, pilot_step: int | None) -> None:
    """Fill the tables, if this is the pilot's first step."""
    if pilot_step != 0 or not initial_tables(slots.task):
        return
    task, live = slots.task, np.flatnonzero(slots.image >= 0)
    images = to_host(slots.clean[task.device.put(live)].reshape(len(live), -1))
    labels = slots.clean_scores[live].argmax(axis=1)
    classes, first = np.unique(labels, return_index=True)
    if task.goal.targeted:
        table = slots.prior.tables[EXAMPLES][0]
        table[: len(classes)] = np.column_stack([classes + 1, images[first]])[: len(table)]
    if is_small(task):
        table, members = slots.prior.tables[TEMPLATES][0], labels[:, None] == classes
        slopes = regress(task, images, members - members.mean(axis=0))
        table[: len(classes)] = np.column_stack([classes + 1, slopes])[: len(table)]


def regress(task: Task, images: HostArray, scores: HostArray) -> HostArray:
    """Return the cosine coefficients of a slope of length 1 that fits each column of `scores`."""
    covariance, centred = Covariance(CPU, task.shape), images - images.mean(axis=0)
    fields, count = covariance.fields, len(images)
    zero = np.zeros((1, *task.shape), np.float32)
    moves = fields.coefficients(
        centred.reshape(count, *task.shape), np.zeros(count, int), zero, zero[:, :1], 1
    )
    gains = moves * covariance.variances(covariance.bands.tilted(_SMOOTHNESS, 1, 0)[None])
    system = (gains @ moves.T).astype(np.float64)
    system += (_RIDGE * np.trace(system) / count + 1e-9) * np.eye(count)
    slopes = (np.linalg.solve(system, scores).T @ gains).astype(np.float32)
    return np.asarray(unit_rms(slopes[:, : task.size]) / task.size**0.5)


def move_to_examples(slots: Slots, which: HostArray, rows: HostArray, out: Array) -> None:
    """Set each of `rows` to the move from its slot's image to an example of its target, if any."""
    table, put = slots.prior.tables[EXAMPLES][0], slots.task.device.put
    has, entries = np.nonzero(table[:, 0] == slots.goal[which, None] + 1)
    if len(has):
        examples = put(table[entries, 1:].reshape(-1, *slots.task.shape))
        copy_rows(out, rows[has], examples - slots.clean[put(which[has])], np.arange(len(has)))


def template_rows(slots: Slots, which: HostArray) -> tuple[HostArray, HostArray]:
    """Return those of the slots `which` whose class has a template, and its row of the table."""
    has, rows = np.nonzero(slots.prior.tables[TEMPLATES][0][:, 0] == slots.goal[which, None] + 1)
    return which[has], rows
