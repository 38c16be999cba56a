"""Refusing features that have overflowed."""

import numpy as np

from rcnn.arrays import Array
from rcnn.errors import RcnnError
from rcnn.runtime.runner import Runner


def finite(features: Array, network: Runner) -> Array:
    """Return the features that the network has made, or raise if any is not finite."""
    if not np.isfinite(features).all():
        raise RcnnError(
            f"The backbone's features overflow in {network.arithmetic}. "
            "Try --precision fp32; if that fails too, its weights are at fault."
        )
    return features
