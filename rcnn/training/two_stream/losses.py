"""The losses of the two-stream network's RPN, box head and edge head."""

import torch
from torch import Tensor
from torch.nn import functional

from rcnn.data.labels import IN_CROWD
from rcnn.modeling.two_stream.edge_head import SPOTS, Edges
from rcnn.modeling.two_stream.rpn import Guesses
from rcnn.ops.boxes import generalised_iou, paired_iou, share_inside, sides
from rcnn.settings.learning import Train
from rcnn.training.two_stream.targets import Targets

RPN_WEIGHT, BOX_WEIGHT, EDGE_WEIGHT, EDGE_BOX_WEIGHT = 2, 4, 0.5, 3
NEAR = 0.35  # The box head learns to move a region that has this IoU with an object.
LEAST_POSITIVES = 4  # Fewer than this many do not make each one's loss count for more.


def rpn_losses(guesses: Guesses, targets: Targets) -> dict[str, Tensor]:
    """Return GFL's quality focal loss, whose target grows with the IoU reached, and GIoU's."""
    logits, weights = guesses.logits, targets.cell_weights
    fits = generalised_iou(guesses.boxes(targets.cells), targets.cell_objects)
    qualities = weights * (1 + fits.detach().clamp(0)) / 2
    wanted = torch.zeros_like(logits).scatter_add(1, targets.cells, qualities)
    focal = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    focal = focal * (logits.sigmoid() - wanted).square()
    focal = focal * ((wanted > 0) | ~_in_crowd(guesses.squares[None], targets))
    factor = RPN_WEIGHT / weights.sum().clamp(LEAST_POSITIVES)
    return {"rpn_class": factor * focal.sum(), "rpn_box": factor * (weights * (1 - fits)).sum()}


def box_head_losses(
    regions: Tensor, log_probabilities: Tensor, moved: Tensor, targets: Targets, train: Train
) -> dict[str, Tensor]:
    """Return the cross-entropy of (B, N, 4) regions, and the GIoU loss of where they `moved`."""
    ious, nearest = paired_iou(regions[:, :, None], targets.objects[:, None]).max(2)
    labels = targets.labels.gather(1, nearest) * (ious >= train.foreground_overlap)
    is_known = (labels > 0) | ~_in_crowd(regions, targets)
    entropies = -log_probabilities.gather(2, labels[..., None])[..., 0]
    fits = generalised_iou(moved, targets.objects.take_along_dim(nearest[..., None], 1))
    box = _weighted_mean(1 - fits, (ious > NEAR).float(), LEAST_POSITIVES)
    return {"class": (entropies * is_known).mean(), "box": BOX_WEIGHT * train.box_weight * box}


def edge_losses(edges: Edges, targets: Targets) -> dict[str, Tensor]:
    """Return GFL's distribution focal loss on the two spots beside each true edge, and GIoU's."""
    rough, weights, spots = targets.edge_boxes, targets.edge_weights, edges.boxes.new_tensor(SPOTS)
    places = (targets.edge_objects - rough[..., :2].tile(2)) / sides(rough).tile(2)
    distances = (places.clamp(SPOTS[0], SPOTS[-1])[..., None] - spots).abs()
    wanted = (1 - distances / (SPOTS[1] - SPOTS[0])).clamp(0)
    entropies = -(wanted * edges.log_probabilities).sum(3).mean(2)
    fits = generalised_iou(edges.boxes, targets.edge_objects)
    return {
        "edge": EDGE_WEIGHT * _weighted_mean(entropies, weights, 1),
        "edge_box": EDGE_BOX_WEIGHT * _weighted_mean(1 - fits, weights, 1),
    }


def _in_crowd(boxes: Tensor, targets: Targets) -> Tensor:
    return share_inside(boxes[:, :, None], targets.crowds[:, None]).amax(2) >= IN_CROWD


def _weighted_mean(values: Tensor, weights: Tensor, least_total: float) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(least_total)
