"""The settings of the data, proposals, features, linear heads, detection and scoring."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rcnn.settings.fields import (
    SEARCHES,
    AtLeastOne,
    Count,
    Fraction,
    Groups,
    Layers,
    NotNegative,
    Numbers,
    Positive,
    Ranks,
    Renaming,
    Score,
    Section,
    known_layers,
    maps_behind,
    setting,
)

MAX_DETAIL = 16


class Data(Section):
    """The settings for class names, faulty images and partly labelled images."""

    rename: Renaming = setting(
        {}, "Classes to rename or merge: `old:new,other:new`, or a table in a recipe."
    )
    case: Literal["refuse", "merge", "keep"] = setting(
        "refuse", "What becomes of class names that differ only in case."
    )
    format: Literal["auto", "voc", "coco", "yolo"] = setting(
        "auto", "The labels to read, where a folder has them in several formats that differ."
    )
    background: Literal["auto"] | bool = setting(
        "auto",
        "Learn images without labels as pure background, or leave them out. "
        "`auto` learns them in YOLO, unless the folder looks half labelled.",
    )
    skip_bad: bool = setting(False, "Leave out faulty images instead of stopping; `--skip-bad`.")
    partly_labelled: str = setting(
        "", "A split or `.txt` list whose images add their objects to training, but no negatives."
    )
    partly_per_class: Count = setting(1000, "The most of those objects for a class; 0 for all.")


class Images(Section):
    """The resolution at which every stage works."""

    detail: Literal["auto"] | Annotated[int, Field(ge=1, le=MAX_DETAIL)] = setting(
        1,
        "Multiplies every `pixels` setting, so it sets the image size (imgsz). "
        "`auto` chooses from the objects' sizes.",
    )


class Propose(Section):
    """The settings of the region proposals."""

    method: Literal[*SEARCHES, "mat", "rpn"] = setting(  # type: ignore[valid-type]
        "selective-search", "Our search, OpenCV's, stored boxes, or a region proposal network."
    )
    mode: Literal["single", "fast", "quality"] = setting(
        "fast", "Selective search with 1, 8 or 80 hierarchies."
    )
    top: Count = setting(300, "How many of each image's best proposals go on; 0 for all.")
    overlap: Fraction = setting(
        0.7, "A box with more IoU with a better one moves to the back; 1 is the paper's order."
    )
    max_pixels: AtLeastOne = setting(320_000, "A larger image is shrunk to this for the search.")
    min_pixels: Count = setting(0, "A smaller image is enlarged to this.")
    seed: Count = setting(0, "Seeds the ranking.")
    file: str = setting(
        "",
        "For `mat`, a `.mat` file or a folder of them. For `rpn`, a model whose RPN to use.",
    )

    @property
    def first(self) -> slice:
        """Return the slice that takes the best `top` of a ranked list of proposals."""
        return slice(self.top or None)

    @model_validator(mode="after")
    def _mat_has_a_file(self) -> Self:
        if self.method == "mat" and not self.file:
            raise ValueError("propose.method=mat needs propose.file=PATH")
        return self


class Features(Section):
    """The backbone, the layers that the heads read, and how regions are warped."""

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
    pool5_grid: AtLeastOne = setting(2, "Cells per side of its `pool5`, except in AlexNet and VGG.")
    max_pixels: AtLeastOne = setting(1_000_000, "A larger image is shrunk to this before warping.")

    @model_validator(mode="after")
    def _padding_leaves_room(self) -> Self:
        if self.method == "warp" and 2 * self.padding >= self.size:
            raise ValueError(
                f"features.padding ({self.padding}) must be less than half of features.size"
            )
        return self

    @property
    def stored_layers(self) -> list[str]:
        """List the layers that the classifier or the box regressors read, in network order."""
        return known_layers(f"{self.layer}+{self.box_layer}").split("+")

    @property
    def stored_maps(self) -> list[str]:
        """List the feature maps that the stored layers are pooled from."""
        return maps_behind(f"{self.layer}+{self.box_layer}")

    @property
    def reads_fc(self) -> bool:
        """Tell whether the classifier or the box regressors read fc6 or fc7."""
        return self.stored_layers[-1].startswith("fc")


class Maps(Section):
    """How an image is scaled when the backbone runs once on all of it."""

    pixels: Annotated[int, Field(ge=64**2)] = setting(
        140_000,
        "The image size (imgsz) that the backbone sees, as an area. "
        "With `short_sides`, it is only a limit.",
    )
    short_sides: Numbers = setting((), "Scales, as lengths of the shorter side: `480,576,688`.")
    long_side: Count = setting(0, "A limit on the longer side at any scale; 0 for none.")
    int8: bool = setting(False, "On a CPU, run most of a frozen ViT's products in 8-bit integers.")


class Fine(Section):
    """The second stream of `fast` and `faster`: a small CNN whose maps locate the edges."""

    backbone: str = setting(
        "", "A timm CNN or a weights file. Without one, Fast R-CNN has the published head."
    )
    architecture: str = setting("", "The network that a weights file fits, if not a common one.")
    pixels: Count = setting(0, "The area of the image that it sees; 0 for 1.3 times `maps.pixels`.")
    growth: AtLeastOne = setting(
        2,
        "An image is enlarged to at most this many times its area, or half as many megapixels.",
    )
    width: AtLeastOne = setting(32, "Channels of the pyramid in which the two streams merge.")
    trains: bool = setting(
        False, "Train the last stage of `fine.backbone`, and run no `features.backbone`."
    )


class Pooling(Section):
    """How a region's features are pooled from a feature map."""

    method: Literal["average", "max", "align"] = setting(
        "average", "Exact means over each cell, maxima over whole map cells, or RoIAlign."
    )
    grids: Annotated[Numbers, Field(min_length=1)] = setting(
        (3,), "The pyramid, as cells per side at each level: `6,3,2,1`."
    )
    context: NotNegative = setting(
        0.1,
        "Except for `max`: a ring of cells round the first level, as a share of the box's sides.",
    )
    offset: NotNegative = setting(
        7.5, "For `max` with SVMs: the pixel at the centre of the map's first cell."
    )


class Svm(Section):
    """The settings of the per-class SVMs and their hard negative mining."""

    solver: Literal["dual", "liblinear"] = setting(
        "dual", "Our warm-started solver, or scikit-learn's `LinearSVC`."
    )
    c: Positive = setting(0.001, "The cost of a margin violation.")
    loss: Literal["hinge", "squared-hinge"] = setting("squared-hinge", "The paper's is `hinge`.")
    positive_weight: Positive = setting(2.0, "How much more a positive's violation costs.")
    bias_scale: Positive = setting(10.0, "The constant feature whose weight gives the bias.")
    tolerance: Positive = setting(0.1, "The solver stops once dual gradients agree this closely.")
    norm: Positive = setting(20.0, "Features are scaled to this mean length.")
    positive_overlap: Fraction = setting(
        0.5, "Proposals with more IoU with an object are positives too; 1 for objects alone."
    )
    max_positives: Count = setting(
        20_000, "About the most positives in all, though an object keeps two; 0 for no limit."
    )
    negative_overlap: Fraction = setting(
        0.3, "A negative has less IoU with every object of its class."
    )
    distinct_negatives: Fraction = setting(
        1.0, "A negative with more IoU with a harder one is not mined; 1 mines them all."
    )
    hard_score: Score = setting(-1.0001, "A negative that scores above this is mined.")
    easy_score: Score = setting(-1.1, "A mined negative that scores below this is evicted.")
    refit_after: Count = setting(2000, "A class is refitted once more negatives have arrived.")
    round_images: AtLeastOne = setting(16, "Images mined between looks at which classes to refit.")
    max_negatives: Count = setting(
        10_000, "A class keeps this many of its hardest, or its share of 4 GB if less; 0 for all."
    )
    mining_images: Count = setting(0, "Negatives come from this many training images; 0 for all.")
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
    """The settings of the ridge box regressors (R-CNN, appendix C)."""

    enabled: bool = setting(True, "Whether boxes are regressed at all.")
    ridge: Positive = setting(1000.0, "The penalty on each class's regressor.")
    shared_ridge: NotNegative = setting(
        1000.0, "The penalty on a regressor for all classes, fitted first; 0 for none."
    )
    overlap: Fraction = setting(0.5, "Boxes with more IoU with an object are training pairs.")
    max_pairs: Count = setting(20_000, "About the most training pairs in all; 0 for no limit.")
    norm: Positive = setting(20.0, "Features are scaled to this mean length.")


class Detect(Section):
    """The post-processing at test time: score thresholds, NMS, box voting and limits."""

    nms: Fraction = setting(
        0.3, "NMS drops a box that has more IoU with a better one of its class."
    )
    soft_nms: NotNegative = setting(
        0.0, "A kept box's margin or log-probability falls by this times its IoU with a better one."
    )
    nms_first: bool = setting(False, "Suppress before regressing instead of after.")
    rescore: bool = setting(
        False, "With maps: average each box's score with the one where regression put it."
    )
    vote: Fraction = setting(
        1.0, "Box voting averages a kept box with those that have more IoU with it; 1 for none."
    )
    min_score: Score = setting(
        -1.1, "With SVMs, only boxes with a margin above this are candidates."
    )
    min_probability: Fraction = setting(
        0.01,
        "With a softmax, only boxes above this uncalibrated confidence (conf) are candidates.",
    )
    candidates: Count = setting(0, "A class's best candidates in one image, before NMS; 0 for all.")
    mean_candidates: Count = setting(
        0, "A class's best candidates in the whole split, as a mean per image; 0 for all."
    )
    caps_after_nms: bool = setting(False, "Apply those two limits to what NMS leaves instead.")
    per_image: Count = setting(
        0, "The most detections (max_det) in an image, of all classes; 0 for no limit."
    )
    svd: Ranks = setting(
        (),
        "Fast R-CNN's truncated SVD: a rank for one layer or both, `1024,256`. A rank of 0, or of "
        "`head.width` or more, leaves its layer whole.",
    )


class Segment(Section):
    """The settings of semantic segmentation by classifying regions."""

    FEATURES: ClassVar = "full", "fg", "full+fg"

    enabled: bool = setting(False, "Label pixels instead of finding boxes, as `rcnn segment` does.")
    features: Literal["full", "fg", "full+fg"] = setting(
        "full+fg", "What the model reads: a region's box, its own pixels, or both."
    )
    target: Literal["share", "iou"] = setting(
        "share", "Learn the share of a region that is of a class, or its IoU with the best object."
    )
    ridge: Positive = setting(0.0003, "The penalty on the regressors.")
    balance: Fraction = setting(0.5, "Weigh a class by its rarity to this power.")
    paste: Literal["vote", "top"] = setting(
        "vote", "A pixel takes the mean of its regions, or only the best three are painted."
    )


class Evaluate(Section):
    """The rule by which detections are scored."""

    metric: Literal["11-point", "area", "ilsvrc"] = setting(
        "11-point", "VOC's AP up to 2009, its area under the curve from 2010, or ILSVRC's rule."
    )
    overlap: Annotated[float, Field(gt=0, le=1)] = setting(0.5, "The least IoU of a true positive.")
    allow_trained: bool = setting(False, "Score even on images that were trained on.")


class Report(Section):
    """The settings of the HTML report."""

    similar: Groups = setting(
        (
            ("bird", "cat", "cow", "dog", "horse", "sheep", "person"),
            ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
            ("chair", "diningtable", "sofa"),
            ("aeroplane", "bird"),
        ),
        "Groups of similar classes, typed as `cat+dog,bus+car`. The default is Hoiem's for VOC.",
    )
    pictures: Annotated[int, Field(ge=0, le=24)] = setting(
        6, "The most pictures in a gallery. Many classes get fewer."
    )
