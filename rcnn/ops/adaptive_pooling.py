"""Adaptive average pooling that works on every device."""

from torch import Tensor
from torch.nn import functional

from rcnn.runtime.tracing import is_tracing


def adaptive_average(maps: Tensor, grid: int) -> Tensor:
    """Average (N, C, H, W) maps to (N, C, grid, grid), over the windows of `adaptive_avg_pool2d`.

    MPS and ONNX lack this for sides that `grid` does not divide, and take two matrix products.
    """
    sides = maps.shape[2:]
    if not (maps.device.type == "mps" or is_tracing()) or not any(side % grid for side in sides):
        return functional.adaptive_avg_pool2d(maps, grid)
    rows, columns = (maps.new_tensor(_shares(int(side), grid)) for side in sides)
    return rows @ maps @ columns.T


def _shares(side: int, grid: int) -> list[list[float]]:
    """Return each cell's share in each window, along one axis."""
    windows = (range(n * side // grid, -(-(n + 1) * side // grid)) for n in range(grid))
    return [[(cell in window) / len(window) for cell in range(side)] for window in windows]
