"""Every setting, with its meaning and its value in the default recipe.

A section holds what changes its stage's result and nothing else, so the cache can hash it.
docs/settings.md is generated from this file.
"""

import math
import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

LAYERS = ("pool4", "pool5", "fc6", "fc7")
# The least probability shown by default. F1 peaks at half its best value, which is 0.5 to 0.7.
THRESHOLD = 0.3
IGNORED_BY = {  # the beginnings of the settings that each `features.method` does not read
    "warp": ("maps.", "pooling."),
    "map": tuple(f"features.{key}" for key in ("size", "padding", "warp", "pool", "max_pixels")),
}
WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


def _known_layers(joined: str) -> str:
    names = set(joined.split("+"))
    if not names <= set(LAYERS):
        raise ValueError(f"should be one of {', '.join(LAYERS)}, or several joined by +")
    return "+".join(sorted(names, key=LAYERS.index))


def _listed(value: Any) -> Any:
    """A list as it is typed after --set: 688, or 480,576, or [480, 576]."""
    return re.findall(r"[^][,\s]+", str(value)) if isinstance(value, str | int) else value


def _renaming(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = unicodedata.normalize("NFC", value)
    pairs = [[name.strip() for name in pair.split(":")] for pair in text.split(",") if pair.strip()]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ValueError("should be pairs such as old:new,other:new")
    return dict(pairs)


Layers = Annotated[str, AfterValidator(_known_layers)]
Overlap = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, lt=math.inf)]
NotNegative = Annotated[float, Field(ge=0, lt=math.inf)]
Score = Annotated[float, Field(lt=math.inf)]
Count = Annotated[int, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]
Numbers = Annotated[tuple[AtLeastOne, ...], BeforeValidator(_listed)]


def names_a_file(key: str, value: Any) -> bool:
    if not isinstance(value, str) or not value:
        return False
    looks_like_path = "/" in value or value.endswith(WEIGHTS_SUFFIXES)
    return key == "propose.file" or (key == "features.backbone" and looks_like_path)


def setting(default: Any, meaning: str) -> Any:
    return Field(default, description=meaning)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Data(Section):
    rename: Annotated[dict[str, str], BeforeValidator(_renaming)] = setting(
        {}, "Classes to rename or merge: `old:new,other:new`, or a table in a recipe."
    )
    case: Literal["refuse", "merge", "keep"] = setting(
        "refuse", "What becomes of class names that differ only in case."
    )
    background: bool = setting(False, "Use images that have no XML, as images with no objects.")
    skip_bad: bool = setting(False, "Leave out faulty images instead of stopping; `--skip-bad`.")


class Images(Section):
    detail: Literal["auto"] | Annotated[int, Field(ge=1, le=16)] = setting(
        1, "Multiplies every `pixels` setting. `auto` takes 1, 2, 4 or 8 from the objects' sizes."
    )


class Propose(Section):
    method: Literal["selective-search", "opencv", "mat"] = setting(
        "selective-search", "Our selective search, OpenCV's, or boxes read from `propose.file`."
    )
    mode: Literal["single", "fast", "quality"] = setting(
        "fast", "Selective search with 1, 8 or 80 hierarchies."
    )
    top: Count = setting(300, "How many of each image's best proposals go on; 0 for all.")
    overlap: Overlap = setting(
        0.7, "A box that overlaps a better one by more moves to the back; 1 is the paper's order."
    )
    max_pixels: AtLeastOne = setting(320_000, "A larger image is shrunk to this for the search.")
    min_pixels: Count = setting(0, "A smaller image is enlarged to this.")
    seed: Count = setting(0, "Seeds the ranking.")
    file: str = setting("", "For the `mat` method: a `.mat` file, or a folder of them.")

    @model_validator(mode="after")
    def _mat_has_a_file(self) -> Self:
        if self.method == "mat" and not self.file:
            raise ValueError("propose.method=mat needs propose.file=PATH")
        return self


class Features(Section):
    method: Literal["warp", "map"] = setting(
        "warp", "Run the network on each warped region, or once per image and pool from its map."
    )
    backbone: str = setting(
        "mobilenetv3_large_100.ra_in1k", "A timm or torchvision name, or a weights file."
    )
    architecture: str = setting("", "The network that a weights file fits, if not a common one.")
    layer: Layers = setting("pool4+fc7", "What the SVMs read: pool4, pool5, fc6, fc7, or a sum.")
    box_layer: Layers = setting("pool4+fc7", "What the box regressors read.")
    size: Annotated[int, Field(ge=16, le=2048)] = setting(160, "The side of a warped region.")
    padding: Count = setting(16, "Context on each side of a region, in warped pixels.")
    warp: Literal["warp", "square", "square-no-context"] = setting(
        "warp", "Stretch the box, or take the tightest square with or without its surroundings."
    )
    pool4_grid: AtLeastOne = setting(5, "Cells per side of a warped region's `pool4`.")
    pool5_grid: AtLeastOne = setting(2, "The same for `pool5`, except in AlexNet and VGG.")
    max_pixels: AtLeastOne = setting(1_000_000, "A larger image is shrunk to this before warping.")

    @model_validator(mode="after")
    def _padding_leaves_room(self) -> Self:
        if self.method == "warp" and 2 * self.padding >= self.size:
            raise ValueError(
                f"features.padding ({self.padding}) must be less than half of features.size"
            )
        return self

    @property
    def backbone_is_file(self) -> bool:
        return names_a_file("features.backbone", self.backbone)

    @property
    def stored_layers(self) -> list[str]:
        return _known_layers(f"{self.layer}+{self.box_layer}").split("+")

    @property
    def stored_maps(self) -> list[str]:
        return sorted({"pool4" if layer == "pool4" else "pool5" for layer in self.stored_layers})

    @property
    def reads_fc(self) -> bool:
        return self.stored_layers[-1].startswith("fc")


class Maps(Section):
    pixels: Annotated[int, Field(ge=64**2)] = setting(
        140_000, "Each image is resized to this area; with `short_sides`, it is only a limit."
    )
    short_sides: Numbers = setting((), "Scales, as lengths of the shorter side: `480,576,688`.")


class Pooling(Section):
    method: Literal["average", "max"] = setting(
        "average", "Exact means over each cell, or SPPnet's maxima over whole map cells."
    )
    grids: Annotated[Numbers, Field(min_length=1)] = setting(
        (3,), "The pyramid, as cells per side at each level: `6,3,2,1`."
    )
    context: NotNegative = setting(
        0.1, "For `average`: a ring of cells round the first level, as a share of the box's sides."
    )
    offset: NotNegative = setting(
        7.5, "For `max`: the pixel at the centre of the map's first cell."
    )


class Svm(Section):
    solver: Literal["dual", "liblinear"] = setting(
        "dual", "Our warm-started solver, or scikit-learn's `LinearSVC`."
    )
    c: Positive = setting(0.001, "The cost of a margin violation.")
    loss: Literal["hinge", "squared-hinge"] = setting("squared-hinge", "The paper's is `hinge`.")
    positive_weight: Positive = setting(2.0, "How much more a positive's violation costs.")
    bias_scale: Positive = setting(10.0, "The constant feature whose weight gives the bias.")
    tolerance: Positive = setting(0.1, "The solver stops once dual gradients agree this closely.")
    norm: Positive = setting(20.0, "Features are scaled to this mean length.")
    positive_overlap: Overlap = setting(
        0.5, "Proposals that overlap an object by more are positives too; 1 for objects alone."
    )
    max_positives: Count = setting(
        20_000, "About the most positives in all, though an object keeps two; 0 for no limit."
    )
    negative_overlap: Overlap = setting(0.3, "Negatives overlap their class's objects by less.")
    distinct_negatives: Overlap = setting(
        1.0, "A negative that overlaps a harder one by more is not mined; 1 mines them all."
    )
    hard_score: Score = setting(-1.0001, "A negative that scores above this is mined.")
    easy_score: Score = setting(-1.1, "A mined negative that scores below this is evicted.")
    refit_after: Count = setting(2000, "A class is refitted once more negatives have arrived.")
    round_images: AtLeastOne = setting(16, "Images mined between looks at which classes to refit.")
    max_negatives: Count = setting(10_000, "A class keeps this many of its hardest; 0 for all.")
    passes: AtLeastOne = setting(1, "Mining passes over the training images.")
    folds: Annotated[int, Field(ge=2)] = setting(3, "Held-out folds for calibrating the scores.")

    @model_validator(mode="after")
    def _examples_are_apart(self) -> Self:
        if not 0 < self.negative_overlap <= self.positive_overlap:
            raise ValueError(
                "svm.negative_overlap must be above 0 and at most svm.positive_overlap"
            )
        return self


class Bbox(Section):
    enabled: bool = setting(True, "Whether boxes are regressed at all.")
    ridge: Positive = setting(1000.0, "The penalty on each class's regressor.")
    shared_ridge: NotNegative = setting(
        1000.0, "The penalty on a regressor for all classes, fitted first; 0 for none."
    )
    overlap: Overlap = setting(0.5, "Boxes that overlap an object by more are training pairs.")
    max_pairs: Count = setting(20_000, "About the most pairs in all, likewise; 0 for no limit.")
    norm: Positive = setting(20.0, "Features are scaled to this mean length.")


class Detect(Section):
    nms: Overlap = setting(0.3, "A box that overlaps a better one of its class by more is dropped.")
    nms_first: bool = setting(False, "Suppress before regressing instead of after.")
    rescore: bool = setting(
        False, "With maps: average each box's margin with the one where regression put it."
    )
    vote: Overlap = setting(
        1.0, "A kept box becomes the mean of the candidates that overlap it by more; 1 for never."
    )
    min_score: Score = setting(-1.1, "Only boxes with a margin above this are candidates.")
    candidates: Count = setting(0, "A class's best candidates in one image, before NMS; 0 for all.")
    mean_candidates: Count = setting(
        0, "The same over the whole split, as a mean per image; 0 for all."
    )
    caps_after_nms: bool = setting(False, "Apply those two limits to what NMS leaves instead.")


class Evaluate(Section):
    metric: Literal["11-point", "area"] = setting(
        "11-point", "VOC's AP up to 2009, or its area under the curve from 2010."
    )
    overlap: Annotated[float, Field(gt=0, le=1)] = setting(0.5, "The least overlap of a hit.")
    allow_trained: bool = setting(False, "Score even on images that were trained on.")


class Settings(Section):
    data: Data = Data()
    images: Images = Images()
    propose: Propose = Propose()
    features: Features = Features()
    maps: Maps = Maps()
    pooling: Pooling = Pooling()
    svm: Svm = Svm()
    bbox: Bbox = Bbox()
    detect: Detect = Detect()
    evaluate: Evaluate = Evaluate()

    @model_validator(mode="after")
    def _rescoring_has_maps(self) -> Self:
        if self.detect.rescore and self.features.method != "map":
            raise ValueError("detect.rescore needs features.method=map")
        return self

    def at_detail(self, detail: int) -> Self:
        """These settings with `detail` multiplied in, so that nothing else needs to know of it."""
        sections = {
            name: section.model_copy(
                update={key: value * detail for key, value in section if key.endswith("pixels")}
            )
            for name, section in self
        }
        return self.model_copy(update=sections | {"images": Images()})

    def flat(self) -> dict[str, Any]:
        """{"svm.c": 0.001, ...}"""
        return {f"{name}.{key}": value for name, section in self for key, value in section}
