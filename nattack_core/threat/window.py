"""Under a mask, a search sees only the rows and columns of an image in which some pixel may change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.kernels.device import HostArray


@dataclass(frozen=True, eq=False)
class Window:
    """`mask` is booleans of shape (1, H, W), or (images, H, W). Every image's window has one size."""

    mask: HostArray
    height: int
    width: int

    @classmethod
    def of(cls, mask: HostArray) -> Window:
        return cls(mask, *(int(mask.any(axis=axis).sum(axis=1).max()) for axis in (2, 1)))

    def places(self, images: HostArray) -> tuple[HostArray, HostArray]:
        """Return each window's flat indices into a plane, and a mask of those that may change."""
        masks = self.mask[images if len(self.mask) > 1 else np.zeros_like(images)]
        rows, columns = (
            np.sort(np.argsort(~masks.any(axis=axis), kind="stable")[:, :count])
            for axis, count in ((2, self.height), (1, self.width))
        )
        places = (rows[:, :, None] * masks.shape[2] + columns[:, None]).reshape(len(images), -1)
        return places, np.take_along_axis(masks.reshape(len(images), -1), places, axis=1)
