"""The false-alarm gate, which silences a detection that looks like no training object.

A head that has seen few photos has met few kinds of background, and so takes anything that stands
out for its class. The backbone's own features still tell the two apart.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

ODD_SHARE = 0.05  # This share of the training objects may be unlike all the others.
CUT_SHARE = 0.8  # The cut lies at this share of the cosine that the rest of them reach.
SOFTNESS = 0.02  # The odds of passing grow e-fold with each such rise in the cosine.


class Gate(nn.Module):
    """Compares appearances with its prototypes, which are those of some training objects."""

    prototypes: Tensor
    cut: Tensor

    def __init__(self, count: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(count, channels))
        self.register_buffer("cut", torch.tensor([-1.0]))

    def fit(self, appearances: Tensor, images: Tensor) -> None:
        """Adopt (N, C) appearances, and choose the cut by how near each is to another image's.

        `images` numbers each one's image. With a single image, everything passes.
        """
        self.prototypes = functional.normalize(appearances)
        cosines = (self.prototypes @ self.prototypes.T).masked_fill(images[:, None] == images, -1)
        self.cut = CUT_SHARE * cosines.amax(1).quantile(ODD_SHARE)[None]

    def forward(self, appearances: Tensor) -> Tensor:
        """Return the logarithm of the factor on each score, for (N, C) appearances."""
        nearest = (functional.normalize(appearances) @ self.prototypes.T).amax(1)
        return -functional.softplus((self.cut - nearest) / SOFTNESS)
