"""Train NAttack-R's regressor on a saved run (Li et al., section 2.3). Only this needs PyTorch."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.errors import InputError, new_file, whole
from nattack_core.kernels.device import CPU
from nattack_core.learning import regressor
from nattack_core.results.status import Status
from nattack_core.runs.storage.disk import replacing
from nattack_core.runs.storage.folder import Folder

LEAST_EXAMPLES, MOST_EXAMPLES = 20, 50_000


def learn_init(
    run_dir: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    epochs: int = 10,
    seed: int = 0,
) -> int:
    """Write an ONNX regressor for `attack(init=...)`, and return how many examples taught it."""
    saved, path = Folder.finished(run_dir), new_file(Path(path))
    epochs, seed = whole("epochs", epochs, 1, 10_000), whole("seed", seed, 0, 2**63 - 1)
    if saved.setup.targeted:
        raise InputError("the regressor sees no target; learn from an untargeted run")
    broken = np.flatnonzero(saved.state.records[0]["status"] == Status.BROKEN)[:MOST_EXAMPLES]
    if len(broken) < LEAST_EXAMPLES:
        raise InputError(
            f"the run has {len(broken)} examples; attack more images, for {LEAST_EXAMPLES} at least"
        )
    shape = saved.setup.layout.chw
    down, across = map(regressor.shrinking, shape[1:])
    inputs, moves = [], []
    for chunk in saved.images.chunks(broken):
        clean = to_pixels(saved.images.read(chunk, CPU))
        inputs.append(down @ clean @ across.T)
        move = to_pixels(saved.files.read(0, chunk)) - clean
        reach = np.abs(move).max(axis=(1, 2, 3), keepdims=True)
        # Where [0, 1] cut the region, a move says more about the pixel than about the model.
        moves.append(down @ (move * (np.minimum(clean, 1 - clean) >= reach / 2)) @ across.T)
    layers = regressor.fit(np.concatenate(inputs), np.concatenate(moves), epochs, seed)
    with replacing(path) as file:
        file.write(regressor.graph(shape, down, across, layers))
    return len(broken)
