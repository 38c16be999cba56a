"""Batching tensors of unequal shapes."""

from collections.abc import Sequence

from torch import Tensor


def padded(tensors: Sequence[Tensor]) -> Tensor:
    """Stack the tensors, with zeros at the end of each axis. No axis is left empty."""
    shape = [max(1, *lengths) for lengths in zip(*(each.shape for each in tensors), strict=True)]
    batch = tensors[0].new_zeros(len(tensors), *shape)
    for number, each in enumerate(tensors):
        batch[number][tuple(slice(length) for length in each.shape)] = each
    return batch
