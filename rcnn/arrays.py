"""The kinds of array that the library passes around. docs/python.md has the conventions."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Boxes: TypeAlias = NDArray[np.float32]
"""(N, 4) as (x1, y1, x2, y2), 0-based and continuous, so that width is x2 - x1."""

Pixels: TypeAlias = NDArray[np.uint8]
"""(H, W, 3) in RGB order."""
