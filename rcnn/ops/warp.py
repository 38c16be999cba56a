"""Warping regions to the network's square input (R-CNN, appendix A).

`plan` computes the geometry once. OpenCV carries it out on a CPU and torch on an accelerator, where
the image is uploaded once and the crops never leave the device. Both take an image that is already
normalised, so that filling with the mean is filling with zero.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from rcnn.arrays import Array, Boxes, library_of
from rcnn.ops.boxes import centres, clip, from_centres, sides
from rcnn.ops.images import resize_labels


class Warps(NamedTuple):
    """The geometry of N crops. Each starts as zeros, and `source` is stretched onto `target`."""

    source: Array  # (N, 4) integers, in the image's pixels
    target: Array  # (N, 4) integers, in the crop's pixels
    size: int  # the side of a crop


def plan(boxes: Boxes, image_hw: tuple[int, ...], size: int, padding: int, mode: str) -> Warps:
    """Plan the crops in which each box is surrounded by `padding` crop pixels of context.

    The (N, 4) boxes are in the image's pixels. The mode "warp" stretches a box. "square" keeps its
    aspect ratio and shows the tightest square around it, and "square-no-context" also blanks
    whatever is outside the box.
    """
    exact = boxes.astype(np.float64)
    side = sides(exact) if mode == "warp" else sides(exact).max(1, keepdims=True)
    window = _whole_pixels(from_centres(centres(exact), side * size / (size - 2 * padding)))
    shown = _whole_pixels(exact) if mode == "square-no-context" else window
    source = _inside(shown, image_hw)
    origin, scale = np.tile(window[:, :2], 2), np.tile(size / sides(window), 2)
    return Warps(source, _inside(_whole_pixels((source - origin) * scale), (size, size)), size)


def _whole_pixels(boxes: Array) -> Array:
    rounded = np.floor(boxes + 0.5).astype(np.int64)
    rounded[:, 2:] = np.maximum(rounded[:, 2:], rounded[:, :2] + 1)
    return rounded


def _inside(boxes: Array, image_hw: tuple[int, ...]) -> Array:
    """Clip the boxes to the image, but leave each at least one pixel wide and high."""
    clipped = clip(boxes, image_hw)
    clipped[:, :2] = np.minimum(clipped[:, :2], np.array(image_hw[1::-1]) - 1)
    return _whole_pixels(clipped)


def warp_with_opencv(image: Array, warps: Warps) -> Array:
    """Return the (N, size, size, 3) crops of an (H, W, 3) float32 image."""
    crops = np.zeros((len(warps.source), warps.size, warps.size, 3), np.float32)
    rectangles = zip(warps.source.tolist(), warps.target.tolist(), strict=True)
    for crop, ((x1, y1, x2, y2), (left, top, right, bottom)) in zip(crops, rectangles, strict=True):
        cv2.resize(image[y1:y2, x1:x2], (right - left, bottom - top), crop[top:bottom, left:right])
    return crops


def warp_masks(superpixels: Array, members: Array, warps: Warps) -> Array:
    """Return (N, size, size, 1) masks that are 1 where a crop shows its own region.

    `superpixels` is the image's (H, W) map of their numbers, and the (N, superpixels) mask
    `members` says which of them each region holds.
    """
    crops = np.zeros((len(members), warps.size, warps.size), np.uint8)
    rectangles = zip(crops, members, warps.source.tolist(), warps.target.tolist(), strict=True)
    for crop, own, (x1, y1, x2, y2), (left, top, right, bottom) in rectangles:
        warped_atoms = resize_labels(superpixels[y1:y2, x1:x2], (bottom - top, right - left))
        crop[top:bottom, left:right] = own[warped_atoms]
    return crops[..., None]


def warp_with_torch(image: Any, warps: Warps) -> Any:
    """Return the (N, size, size, 3) crops of an (H, W, 3) float32 tensor, made on its device."""
    torch, count, size = library_of(image), len(warps.source), warps.size
    source, target = (
        torch.from_numpy(corners.astype(np.float32)).to(image.device).view(count, 2, 2, 1)
        for corners in (warps.source, warps.target)
    )
    # `share` and `spot` are (N, 2, size). They locate each crop's columns and rows in the image.
    along = torch.arange(size, device=image.device) + 0.5
    share = (along - target[:, 0]) / (target[:, 1] - target[:, 0])
    spot = torch.lerp(source[:, 0], source[:, 1], share)
    spot = spot.clamp(source[:, 0] + 0.5, source[:, 1] - 0.5)
    spot = spot / image.new_tensor([[image.shape[1]], [image.shape[0]]]) * 2 - 1
    spot = spot.where((share > 0) & (share < 1), -3)  # The padding samples zeros, far outside.

    grid = torch.stack(torch.broadcast_tensors(spot[:, 0, None, :], spot[:, 1, :, None]), dim=-1)
    batch = image.permute(2, 0, 1)[None]
    crops = torch.nn.functional.grid_sample(batch, grid.view(1, -1, size, 2), align_corners=False)
    return crops.view(3, count, size, size).permute(1, 2, 3, 0).contiguous()
