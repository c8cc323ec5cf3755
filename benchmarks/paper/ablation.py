"""The steps from QL to NAttack (section 3.1.2), all with populations of about 50."""

import dataclasses

import numpy as np

from nattack_core.kernels import nes
from nattack_core.strategies.nattack_paper import NattackPaper

RETUNED = {"samples": 50, "rate": 0.02}  # also the second pass of Table 1
_STRETCH = 10  # a tanh this much wider than the pixel range is a straight line within it


@dataclasses.dataclass(frozen=True)
class Unscored(NattackPaper):
    """NAttack without the z-score: losses are centred, but not divided by their deviation."""

    def weights(self, state, batch, losses):
        return losses - batch.per_row(np.add.reduceat(losses, batch.starts) / self.samples).astype(
            np.float32
        )


@dataclasses.dataclass(frozen=True)
class Projected(Unscored):
    """Nor the change of variable: this is QL with its projection inside the objective."""

    def start(self, state, slots, new, scores):
        state.mean[new] = 0

    def ask(self, state, slots, batch, out):
        nes.sample(out, batch, self.seeds(slots, batch), state.mean, _STRETCH / 2)


STEPS = {
    "ql": ("QL", "ql"),
    "projected": (
        "projection in the objective",
        Projected(RETUNED["samples"], 0.1 / _STRETCH, RETUNED["rate"] / _STRETCH**2),
    ),
    "unscored": ("and the change of variable", Unscored(**RETUNED)),
    "retuned": ("and the z-score", NattackPaper(**RETUNED)),
}
