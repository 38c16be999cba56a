"""Getting pretrained weights by name or from a file, and keeping them in one portable form.

That form is a safetensors file whose metadata names the architecture and the input normalisation.
"""

import difflib
import json
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from safetensors.torch import save as serialise
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from rcnn.errors import RcnnError

TORCHVISION = "torchvision:"

# A weights file is tried against these architectures when the user names none.
COMMON = (
    "alexnet",
    "vgg16",
    "torchvision:vgg16",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "mobilenetv3_large_100",
    "torchvision:mobilenet_v3_large",
    "vit_small_patch14_dinov2",
    "vit_base_patch14_dinov2",
)
CLASSIFIERS = ("fc.", "head.fc.", "classifier.6.", "classifier.weight", "classifier.bias")
PARSING_ERRORS = SafetensorError, pickle.UnpicklingError, EOFError, LookupError, AttributeError


class Pretrained(NamedTuple):
    """A classifier with its weights, its architecture's name and its input normalisation."""

    model: nn.Module
    architecture: str
    mean: tuple[float, ...]  # per RGB channel, for values from 0 to 1
    std: tuple[float, ...]


def download(name: str, section: str = "features") -> Pretrained:
    """Download a network's published weights, from timm if it has the name, else torchvision."""
    name = _qualified(name)
    try:
        return build(name, pretrained=True)
    except Exception as error:  # Each library and HTTP client raises its own types.
        raise RcnnError(
            f"Cannot download the weights of {name}: {str(error).splitlines()[0]}\n"
            f"Check the connection, or fetch them elsewhere and pass --set {section}.backbone=FILE."
        ) from error


def from_file(path: Path, architecture: str = "", section: str = "features") -> Pretrained:
    """Read a file written by `to_bytes`, or a state dict from safetensors or `torch.save`.

    If neither `architecture` nor the file names the network, those in `COMMON` are tried in turn.
    """
    state, metadata = _read(path)
    named = architecture or metadata.get("architecture")
    for name in [_qualified(named)] if named else map(_qualified, COMMON):
        with torch.device("meta"):  # No random weights are drawn on this device.
            empty = build(name)
        if _fits(state, empty.model):
            mean, std = metadata.get("mean", empty.mean), metadata.get("std", empty.std)
            return Pretrained(_filled(empty, _without_classifier(state)), name, mean, std)
    raise RcnnError(
        f"The tensors in {path} do not fit {named or 'any common network'}. "
        f"Name their network with --set {section}.architecture=NAME."
    )


def to_bytes(pretrained: Pretrained) -> bytes:
    """Serialise the weights in the portable form, without the classifier's last layer."""
    state = _without_classifier(pretrained.model.state_dict())
    metadata = {key: getattr(pretrained, key) for key in ("architecture", "mean", "std")}
    tensors = {key: value.contiguous() for key, value in state.items()}
    # The metadata goes under one key, because safetensors writes several in no fixed order.
    return serialise(tensors, {"rcnn": json.dumps(metadata)})


def _qualified(name: str) -> str:
    """Return `name` with torchvision's prefix if it belongs there, or raise if it is unknown."""
    theirs = torchvision.models.list_models(torchvision.models)
    if not name.startswith(TORCHVISION) and timm.is_model(name):
        if "." in name and name not in timm.list_pretrained():
            tags = ", ".join(timm.list_pretrained(name.partition(".")[0] + ".*"))
            raise RcnnError(f"timm has no weights called {name!r}. It has: {tags}.")
        return name
    if name.removeprefix(TORCHVISION) in theirs:
        return TORCHVISION + name.removeprefix(TORCHVISION)
    near = difflib.get_close_matches(name, timm.list_models(pretrained=True) + theirs, 1, 0)
    raise RcnnError(f"{name!r} is not a timm or torchvision network. Did you mean {near[0]!r}?")


def build(name: str, pretrained: bool = False) -> Pretrained:
    """Make the network of that qualified name, with random weights unless it is `pretrained`."""
    if name.startswith(TORCHVISION):
        weights = "DEFAULT" if pretrained else None
        model = torchvision.models.get_model(name.removeprefix(TORCHVISION), weights=weights)
        return Pretrained(model.eval(), name, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    is_vit = timm.models.is_model_in_modules(name, ["vision_transformer", "deit", "eva"])
    any_size: dict[str, Any] = {"dynamic_img_size": True, "dynamic_img_pad": True} if is_vit else {}
    model = timm.create_model(name, pretrained=pretrained, **any_size)
    config = timm.data.resolve_model_data_config(model)
    return Pretrained(model.eval(), name, config["mean"], config["std"])


def _filled(empty: Pretrained, state: dict[str, Tensor]) -> nn.Module:
    """Load `state` into a model built on the meta device. Tensors that it lacks become zeros."""
    model, stored = empty.model, empty.model.state_dict()
    loose = (value for module in model.modules() for value in vars(module).values())
    if dict(model.named_buffers()).keys() - stored.keys() or any(map(torch.is_tensor, loose)):
        model = build(empty.architecture).model  # It computes tensors that no file holds.
    tensors = {key: torch.zeros(each.shape, dtype=each.dtype) for key, each in stored.items()}
    for key, values in state.items():
        tensors[key].copy_(values)
    model.load_state_dict(tensors, assign=True)
    return model


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return load_file(path), json.loads((file.metadata() or {}).get("rcnn", "{}"))
        state = torch.load(path, map_location="cpu", weights_only=True)  # This runs no code.
        return dict(state.get("state_dict", state)), {}
    except (OSError, RuntimeError, *PARSING_ERRORS) as error:
        raise RcnnError(
            f"Cannot read weights from {path} ({type(error).__name__}). It must be a whole "
            ".safetensors file, or a plain state dict written by torch.save."
        ) from error


def _without_classifier(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop the last layer, which is never run, so that a file may have it at any size or lack it.

    Batch norms' step counters are dropped too.
    """
    return {
        key: value
        for key, value in state.items()
        if not key.startswith(CLASSIFIERS) and not key.endswith("num_batches_tracked")
    }


def _fits(state: dict[str, Tensor], model: nn.Module) -> bool:
    def shapes(tensors: dict[str, Tensor]) -> dict[str, Any]:
        return {k: getattr(v, "shape", None) for k, v in _without_classifier(tensors).items()}

    return shapes(state) == shapes(model.state_dict())
