"""Disjoint sets, for joining images into groups."""

from collections.abc import Hashable


class DisjointSets[Item: Hashable]:
    """A union-find structure, in which an item is a group of its own until it is joined."""

    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def root(self, item: Item) -> Item:
        """Return the member that represents the item's group."""
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, first: Item, second: Item) -> None:
        """Merge two items' groups. The root of `first` becomes the root of both."""
        self._parents[self.root(second)] = self.root(first)
