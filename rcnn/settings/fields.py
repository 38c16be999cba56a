"""The kinds of value that settings take, and how each is read from text."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from rcnn.text import class_name

LAYERS = ("pool4", "pool5", "fc6", "fc7")
# These proposal methods search an image. Each names the module that has its `search` function.
SEARCHES = {
    "selective-search": "rcnn.proposals.selective",
    "opencv": "rcnn.proposals.opencv",
}
WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


def known_layers(joined: str) -> str:
    """Check layer names that are joined by +, and return them in the network's order."""
    names = set(joined.split("+"))
    if not names <= set(LAYERS):
        raise ValueError(f"should be one of {', '.join(LAYERS)}, or several joined by +")
    return "+".join(sorted(names, key=LAYERS.index))


def _listed(value: Any) -> Any:
    """Split a list as it is typed after --set: `688`, `480,576` or `[480, 576]`."""
    return re.findall(r"[^][,\s]+", str(value)) if isinstance(value, str | int | float) else value


def _renaming(value: Any) -> Any:
    """Parse pairs of names as they are typed after --set: `old:new,other:new`."""
    if not isinstance(value, str):
        return value
    pairs = [[*map(str.strip, pair.split(":"))] for pair in value.split(",") if pair.strip()]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("should be pairs such as old:new,other:new")
    return dict(pairs)


def _groups(value: Any) -> Any:
    """Parse groups of names as they are typed after --set: `cat+dog,bus+car`."""
    if not isinstance(value, str):
        return value
    return [group.split("+") for group in value.split(",") if group.strip()]


Name = Annotated[str, AfterValidator(class_name)]
Groups = Annotated[tuple[tuple[Name, ...], ...], BeforeValidator(_groups)]
Layers = Annotated[str, AfterValidator(known_layers)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, lt=math.inf)]
NotNegative = Annotated[float, Field(ge=0, lt=math.inf)]
Score = Annotated[float, Field(lt=math.inf)]
Count = Annotated[int, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]
Numbers = Annotated[tuple[AtLeastOne, ...], BeforeValidator(_listed)]
Ranks = Annotated[tuple[Count, ...], BeforeValidator(_listed), Field(max_length=2)]
Ratios = Annotated[tuple[Positive, ...], BeforeValidator(_listed), Field(min_length=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Renaming = Annotated[dict[Name, Name], BeforeValidator(_renaming)]


def names_a_file(key: str, value: Any) -> bool:
    """Tell whether this value of the setting `key` is a path."""
    if not isinstance(value, str) or not value:
        return False
    if key == "data.partly_labelled":
        return value.endswith(".txt")
    looks_like_path = "/" in value or value.endswith(WEIGHTS_SUFFIXES)
    return key == "propose.file" or (key.endswith(".backbone") and looks_like_path)


def setting(default: Any, meaning: str) -> Any:
    """Declare a setting with its default and the description that the manual shows."""
    return Field(default, description=meaning)


class Section(BaseModel):
    """An immutable group of settings, which refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def as_typed(value: Any) -> str:
    """Format a setting's value as it would follow `--set KEY=`."""
    if isinstance(value, dict):
        value = [f"{old}:{new}" for old, new in value.items()]
    if isinstance(value, list | tuple):
        value = ",".join("+".join(v) if isinstance(v, list | tuple) else str(v) for v in value)
    return (str(value).lower() if isinstance(value, bool) else str(value)) or '""'


def maps_behind(layers: str) -> list[str]:
    """Return the maps that those layers are pooled from. fc6 and fc7 follow from pool5."""
    return sorted({"pool4" if layer == "pool4" else "pool5" for layer in layers.split("+")})
