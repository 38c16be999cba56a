"""A summary of a valid image and its labels, in plain values that are quick to store."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

# At detail 1, an object with this share of its image's side is 34 pixels wide. That is two to three
# cells of a feature map, and clear of selective search's 20-pixel limit.
EASY_SHARE = 0.09
DETAILS = (1, 2, 4, 8)  # They are far apart, so that more labels seldom change the choice.
# The fine stream does with 27 pixels. At the last of its details, no image is ever shrunk.
EASY_FINE_SHARE, FINE_DETAILS = 0.063, tuple(2**n for n in range(11))
LARGE_IMAGE = 1_000_000  # pixels
MIN_OBJECTS = 5  # A class with fewer objects cannot slow the whole run, unless all have fewer.

# Reading an image and its labels may need these repairs. `rcnn check` names the files for each.
STRETCHED, TRANSPARENT, EXTRA_BANDS, PAGES = "stretched", "transparent", "extra bands", "pages"
AS_STORED, ORIENTATION_ASSUMED = "as stored", "turn assumed"
CLIPPED, COPIES, ENCLOSED, CROWDS = "clipped", "copies", "enclosed", "crowds"


class Facts(NamedTuple):
    """What a run needs to know about an image without reading it. Each list is by object."""

    pixels: int  # height × width
    repairs: dict[str, int]  # how often each repair was needed, if at all
    geometry: str  # a digest of the boxes, flags, areas and crowd regions
    names: list[str]
    sizes: list[float]  # the square root of the box's area, or 0 for a box under 2 pixels
    difficult: list[bool]

    def of_objects(self, index: list[int]) -> "Facts":
        """Return the facts with only the objects at `index`."""
        return self._replace(
            geometry=f"{self.geometry} {index}",
            names=[self.names[i] for i in index],
            sizes=[self.sizes[i] for i in index],
            difficult=[self.difficult[i] for i in index],
        )


def median(values: list[float]) -> float:
    """Return the middle value, or the higher of the middle two."""
    return sorted(values)[len(values) // 2]


def choose_detail(images: Sequence[Facts], fine_pixels: int = 0) -> tuple[int, str, float]:
    """Choose `images.detail`, the factor on pixel budgets, to suit the smallest class.

    Return the factor, that class's name, and its objects' median size as a share of the image's
    side. Sizes and sides are square roots of areas. `fine_pixels` is the fine stream's budget, if
    there is one. Where large images need all their pixels there, so will any larger one.
    """
    shares = defaultdict(list)
    for facts in images:
        for name, size in zip(facts.names, facts.sizes, strict=True):
            if size:
                shares[name].append(size / math.sqrt(facts.pixels))
    common = [name for name in shares if len(shares[name]) >= MIN_OBJECTS] or list(shares)
    share, name = min(((median(shares[name]), name) for name in common), default=(1, ""))
    easy, details = (EASY_FINE_SHARE, FINE_DETAILS) if fine_pixels else (EASY_SHARE, DETAILS)
    detail = next((each for each in details if share * math.sqrt(each) >= easy), details[-1])
    if images and LARGE_IMAGE < median([each.pixels for each in images]) <= detail * fine_pixels:
        detail = details[-1]
    return detail, name, share
