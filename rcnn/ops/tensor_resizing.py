"""Resizing images that are tensors of bytes, on a device or inside a graph."""

import torch
from torch import Tensor
from torch.nn import functional

from rcnn.runtime.tracing import Kind, is_tracing, node


def resized(images: Tensor, new_hw: Tensor) -> Tensor:
    """Resize (B, H, W, 3) bytes bilinearly, with antialiasing."""
    if is_tracing():  # The exporter would transpose the whole photo first.
        sizes = torch.cat([torch.tensor([images.shape[0]]), new_hw, torch.tensor([3])])
        kind = Kind(images.dtype, [images.shape[0], None, None, 3])
        return node("::Resize", [images, None, None, sizes], [kind], mode="linear", antialias=1)[0]
    planes = images.permute(0, 3, 1, 2)
    planes = planes if planes.is_cpu else planes.float()  # Only a CPU resizes bytes.
    planes = functional.interpolate(planes, new_hw.tolist(), mode="bilinear", antialias=True)
    return (planes if planes.is_cpu else planes.round().byte()).permute(0, 2, 3, 1)


def area_resized(image: Tensor, new_hw: Tensor) -> Tensor:
    """Give the levels of `images.resize` as floats, for (H, W, 3) bytes. ONNX lacks that filter."""
    for length in new_hw:
        image = _row_means(image, length).transpose(0, 1)
    return image.round()


def _row_means(image: Tensor, count: Tensor) -> Tensor:
    """Average `count` equal bands. One that is under a row high is widened, which is bilinear."""
    height = torch.tensor(image.shape[0])
    middles = (torch.arange(count.item()) + 0.5) * (height / count)
    reach = (height / count).clamp(1) / 2
    edges = torch.stack([middles - reach, middles + reach]).clamp(0).minimum(height)
    rows = edges.long().minimum(height - 1)
    beyond = (rows + 1 - edges)[..., None, None] * image[rows]
    above, below = image.float().cumsum(0)[rows] - beyond
    return (below - above) / (edges[1] - edges[0])[:, None, None]
