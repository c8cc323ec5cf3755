"""The part of each class's slope that all images have in common, learned by the pilot.

Every query returns every score, so each of the pilot's rows is a measurement for all classes.
"""

from __future__ import annotations

import math

import numpy as np

from nattack_core.kernels.bank import bank_catch_up
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.strategies._covariance import Covariance
from nattack_core.strategies._rivals import Rivals
from nattack_core.strategies.base import Slots, Task

_NAME = "class_slopes"
_MOST_VALUES = 2**18  # classes × pixels; the prior holds this many at each stage
# The common part's share of a slope's variance: at first, the weight of that guess, and its limits.
_COMMON, _TRUST, _LIMITS = 0.05, 10.0, (0.02, 0.22)
_OUTLIER = 1.5  # times the step's median; a larger change of the scores is cut to this


class ClassSlopes:
    """A Kalman filter over cosine coefficients, which keeps the diagonal of its covariance."""

    @staticmethod
    def affordable(task: Task, shape: tuple[int, ...]) -> bool:
        return task.class_count * math.prod(shape) <= _MOST_VALUES

    @classmethod
    def initial(cls, task: Task, shape: tuple[int, ...]) -> dict[str, HostArray]:
        size = task.class_count, math.prod(shape)
        return {_NAME: np.zeros(size, np.float32)} if cls.affordable(task, shape) else {}

    def __init__(self, slots: Slots, covariance: Covariance) -> None:
        device, table = slots.task.device, slots.prior.tables[_NAME]
        self._covariance = covariance
        self._table = covariance.as_first_field(device.put(table)).reshape(table.shape)
        self._stage = np.zeros(slots.capacity, np.int64)  # the last that each slot was given
        self._best_scores = np.zeros((slots.capacity, slots.task.class_count), np.float32)
        self._coefficients = device.xp.zeros(table.shape[1:], np.float32)
        self._unknown = device.xp.ones(table.shape[2], np.float32)  # shares of their variances
        self._agreement = np.array([_COMMON, 1]) * _TRUST  # a weighted sum, and its weight

    def start(self, slots: Slots, new: HostArray, scores: HostArray) -> None:
        self._best_scores[new], self._stage[new] = scores, -1

    def catch_up(self, slots: Slots, which: HostArray, rivals: Rivals, bank: Array) -> None:
        """Add to the slopes of the slots `which` what has been learned since they last asked."""
        stages = np.column_stack([self._stage[which], slots.prior.stage(_NAME, slots.steps[which])])
        self._stage[which], behind = stages[:, 1], stages[:, 0] < stages[:, 1]
        if behind.any():
            signs, radius = rivals.as_matrix(slots, which[behind]), slots.task.pixel_radius
            bank_catch_up(bank, which[behind], signs, self._table, stages[behind], radius)

    def learn(
        self,
        slots: Slots,
        batch: Batch,
        moves: Array,
        variances: Array,
        scores: Array,
        kept: HostArray,
    ) -> None:
        """moves: each row's coefficients, from its best point. kept: the rows that become that."""
        assert slots.pilot_step is not None
        # What is a few numbers per row is computed on the host, where it costs no launches.
        put, scores = slots.task.device.put, to_host(scores)
        changes = scores - self._best_scores[batch.slot_of_row]
        self._best_scores[batch.slot_of_row[kept]] = scores[kept]
        changes = np.where(abs(scores) < 1e9, changes, 0).clip(-1e9, 1e9)  # less masked classes
        changes -= changes.mean(axis=1, keepdims=True)

        total = to_host((moves * moves) @ variances) + 3e-5
        sizes = ((changes * changes).sum(axis=1) / total) ** 0.5 + 1e-20
        changes *= np.minimum(1, _OUTLIER * np.sort(sizes)[len(sizes) // 2] / sizes)[:, None]

        gains, errors = (
            moves * (variances * self._unknown),
            changes - to_host(moves @ self._coefficients.T),
        )
        overlaps = to_host(gains @ moves.T).astype(np.float64)
        common = self._common_share(batch, overlaps, total, errors)
        system = overlaps + np.diag(total * (1 - common) / common)
        gains = put(np.linalg.solve(system, np.eye(len(moves))).astype(np.float32)) @ gains
        self._coefficients += put(errors).T @ gains
        self._unknown *= (1 - (gains * moves).sum(axis=0)).clip(0.1, 1)
        if slots.ends_stage:
            slopes = self._covariance.fields.pixels(self._coefficients).reshape(
                self._table.shape[1:]
            )
            slopes /= np.float32(slots.task.pixel_radius)  # so that they serve any radius
            slots.learn(_NAME, to_host(slopes))
            # By way of what is stored, so that a resumed run has the very same numbers.
            stage = int(slots.prior.stage(_NAME, slots.pilot_step + 1))
            self._table[stage:] = self._covariance.as_first_field(slopes)

    def _common_share(
        self, batch: Batch, overlaps: HostArray, total: HostArray, errors: HostArray
    ) -> float:
        """Estimate that share from how far the errors of different images agree where their moves
        overlap (Haseman and Elston's regression). `total` is each move's overlap with itself.
        """
        lengths = np.sqrt(total.astype(np.float64))[:, None]
        errors = errors / lengths
        errors /= np.sqrt((errors**2).sum(axis=1).mean()) + 1e-30
        pairs = overlaps / (lengths * lengths.T) * (batch.slot_of_row[:, None] != batch.slot_of_row)
        self._agreement += (pairs * (errors @ errors.T)).sum(), (pairs * pairs).sum()
        return float(np.clip(self._agreement[0] / self._agreement[1], *_LIMITS))
