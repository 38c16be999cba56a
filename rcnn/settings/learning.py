"""The settings of all that is learnt by gradient descent."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rcnn.settings.fields import (
    AtLeastOne,
    Count,
    Fraction,
    NotNegative,
    Numbers,
    Positive,
    Ratios,
    Section,
    Share,
    setting,
)


class Learning(Section):
    """The settings that `finetune` and `train` share. The defaults are those of `train`."""

    unfreeze: Count = setting(
        0, "How many of the backbone's last stages train. A ResNet or VGG has 5, DINOv2-S 12."
    )
    epochs: NotNegative = setting(30, "Passes over the training images.")
    min_steps: Literal["auto"] | AtLeastOne = setting(
        4000,
        "The least number of steps, however few the images. With two streams, `auto` takes 300 to "
        "1,000 from the number of objects, and otherwise 2,000.",
    )
    optimiser: Literal["adamw", "muon", "sgd"] = setting(
        "adamw",
        "The optimizer. The papers' is `sgd`. `muon` has 4× the rate and 10× the decay.",
    )
    rate: Positive = setting(0.001, "The learning rate (lr) of new layers.")
    pretrained_factor: Positive = setting(0.03, "Multiplies the rate for pretrained layers.")
    bias_factor: Positive = setting(1.0, "Multiplies the rate for biases, which never decay.")
    momentum: Share = setting(0.9, "SGD's momentum, or Adam's first beta.")
    decay: NotNegative = setting(0.05, "Weight decay.")
    warmup: Share = setting(0.05, "The share of the steps over which the rate rises from zero.")
    drop_after: Fraction = setting(
        0.0, "The rate falls tenfold each time this share of the steps is done; 0 for a cosine."
    )
    clip: NotNegative = setting(5.0, "Gradients are clipped to this norm; 0 for no limit.")
    dropout: Share = setting(
        0.1, "Dropout after the fully connected layers, and of a semantic map's channels."
    )
    flip: bool = setting(True, "Augment by mirroring half of the examples.")
    regions: AtLeastOne = setting(96, "RoIs per image.")
    foreground: Annotated[float, Field(gt=0, lt=1)] = setting(
        0.2, "The share of the RoIs that should be foreground."
    )
    foreground_overlap: Annotated[float, Field(gt=0, le=1)] = setting(
        0.5, "A region with this IoU with an object is foreground."
    )
    background_overlap: Fraction = setting(
        0.0, "Any other is background if it has this IoU with an object, or its image has none."
    )
    seed: Count = setting(0, "Seeds the new layers, the order, the samples and dropout.")

    @model_validator(mode="after")
    def _has_background(self) -> Self:
        if self.background_overlap >= self.foreground_overlap:
            name = type(self).__name__.lower()
            raise ValueError(f"{name}.background_overlap must be below {name}.foreground_overlap")
        return self

    def steps(self, images: int, images_per_step: float, auto: int = 2000) -> int:
        """Return the number of steps that `epochs` takes, or `min_steps` if that is more."""
        least = auto if self.min_steps == "auto" else self.min_steps
        return max(math.ceil(self.epochs * images / images_per_step), least)


def _with_default(key: str, default: Any) -> Any:
    """Declare a setting of `Learning` again, with its description but another default."""
    return setting(default, str(Learning.model_fields[key].description))


class Finetune(Learning):
    """The fine-tuning of R-CNN's or SPPnet's network on regions."""

    enabled: bool = setting(False, "Fine-tune the network on the regions before using it.")
    unfreeze: Count = setting(
        4, "With warps, how many of the backbone's last stages train beside its fc layers."
    )
    epochs: NotNegative = setting(4, "Passes over the training images, at 32 regions from each.")
    min_steps: AtLeastOne = setting(400, "The least number of steps, however few the images.")
    pretrained_factor: Positive = _with_default("pretrained_factor", 0.2)
    regions: Annotated[int, Field(ge=2)] = setting(64, "The batch size, in regions.")
    foreground: Annotated[float, Field(gt=0, lt=1)] = _with_default("foreground", 0.25)
    pool: Count = setting(
        128, "A step draws from this many images, which stay in memory a while; 0 for all."
    )


class Train(Learning):
    """The training of Fast and Faster R-CNN."""

    images: AtLeastOne = setting(2, "The batch size, in images.")
    difficult: bool = setting(True, "Learn from difficult objects too.")
    box_weight: NotNegative = setting(0.5, "The weight of the head's box loss; the paper's λ.")


class Head(Section):
    """The choice of classifier, and the shape of Fast R-CNN's box head."""

    method: Literal["svm", "softmax", "fast-rcnn"] = setting(
        "svm", "SVMs or the fine-tuned softmax, with ridge regressors; or one network for both."
    )
    calibrate: bool = setting(
        True, "Keep some images out of most of training, and calibrate the softmax on them."
    )
    neck: Count = setting(96, "Channels that the map is projected to; 0 to take it as it is.")
    blocks: Count = setting(1, "Residual two-layer blocks that then act on each cell.")
    width: AtLeastOne = setting(256, "Units in both new fully connected layers.")
    shared_boxes: bool = setting(True, "Each class's deltas correct those that all classes share.")
    targets: Literal["fixed", "measured"] = setting(
        "fixed", "Scale box targets by 0.1, 0.1, 0.2 and 0.2, or by each class's own statistics."
    )


class Rpn(Section):
    """The settings of Faster R-CNN's region proposal network."""

    schedule: Literal["joint", "alternating"] = setting(
        "joint", "Train it together with the head, or in the paper's four steps."
    )
    width: AtLeastOne = setting(48, "Channels of its 3×3 convolution.")
    sizes: Annotated[Numbers, Field(min_length=1)] = setting(
        (32, 64, 128, 256), "The anchors' sides, in pixels of the resized image."
    )
    ratios: Ratios = setting((0.5, 1.0, 2.0), "Their heights over their widths.")
    ignore_border: bool = setting(False, "Learn nothing from anchors that cross the border.")
    positive_overlap: Annotated[float, Field(gt=0, le=1)] = setting(
        0.7, "An anchor is positive from this IoU, or as an object's best."
    )
    negative_overlap: Fraction = setting(0.3, "Any other anchor is negative below this IoU.")
    anchors: Annotated[int, Field(ge=2)] = setting(
        256, "Anchors taken from each image, half of them positive at most."
    )
    nms: Fraction = setting(0.7, "NMS drops a proposal that has more IoU with a better one.")
    min_side: Positive = setting(
        2.0, "A proposal with a shorter side, in the photo's pixels, is dropped."
    )
    candidates: Count = setting(2000, "How many of the best anchors go into NMS; 0 for all.")
    train_candidates: Count = setting(
        1000, "How many go into NMS when the proposals are for training."
    )
    train_top: Count = setting(300, "How many proposals the head's regions are taken from.")
