"""The fine backbone's layers past a stride of 16, which can train in place of a second backbone."""

from collections.abc import Iterable
from typing import Any, Self

from torch import Tensor, nn

from rcnn.errors import RcnnError
from rcnn.modeling import weights
from rcnn.modeling.layers import normalised_cells, on_maps
from rcnn.modeling.two_stream.maps import CELL

PREFIX = "neck.last_stage.layers."  # In a model's file, the architecture's name follows this.


class LastStage(nn.Module):
    """Turns the (B, H, W, C) map at a stride of 16 into a deeper one, with normalised cells."""

    def __init__(self, pretrained: weights.Pretrained) -> None:
        super().__init__()
        model: Any = pretrained.model
        first = [each for each in model.feature_info if each["reduction"] == CELL][-1]
        last, name = model.feature_info[-1], pretrained.architecture.partition(".")[0]
        if not (layers := _siblings_after(model, first["module"], last["module"])):
            raise RcnnError(f"{name} has no last stage to train. Set fine.trains=false.")
        self.layers = nn.ModuleDict({name: nn.Sequential(*layers)})
        self.channels: int = last["num_chs"]

    @classmethod
    def named_by(cls, keys: Iterable[str]) -> Self | None:
        """Build the untrained layers of a model with those tensors, if it has any."""
        names = {
            key.removeprefix(PREFIX).partition(".")[0] for key in keys if key.startswith(PREFIX)
        }
        return cls(weights.build(names.pop())) if names else None

    def train(self, mode: bool = True) -> Self:
        """A step's few windows would spoil the batch norms' statistics, so those stay fixed."""
        return super().train(False)

    def forward(self, maps: Tensor) -> Tensor:
        (layers,) = self.layers.values()
        return normalised_cells(on_maps(layers, maps))


def _siblings_after(model: nn.Module, first: str, last: str) -> list[nn.Module]:
    """List the modules that follow the `first` within its parent, up to the `last`."""
    parent, _, start = first.rpartition(".")
    children = dict(model.get_submodule(parent).named_children())
    names, (home, _, stop) = [*children], last.rpartition(".")
    span = names[names.index(start) + 1 : names.index(stop) + 1] if home == parent else []
    return [children[name] for name in span]
