"""Deterministic subsets of a list."""

from collections.abc import Iterable, Sequence

from stages.cache.files import fingerprint


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Take at most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def hashed_subset(numbers: Iterable[int], count: int) -> list[int]:
    """Choose `count` of the numbers by their hashes, or all for 0, and return them sorted.

    Even spacing could fall in step with a pattern in the list.
    """
    return sorted(sorted(numbers, key=fingerprint)[: count or None])
