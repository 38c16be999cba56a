"""The sizes at which the two backbones see an image, from arrays or from a graph's tensors."""

from rcnn.arrays import Values, as_type, library_of
from rcnn.modeling.two_stream.maps import CELL, SCALE_STEP, WHOLE_SIDE
from rcnn.settings.sections import Fine

MIN_CELLS = 4
MOST_SCALES = 8  # The last of so many has a 16,384th of the first one's side.
SMALL = 500_000  # Enlarging adds no detail, so no image grows further than one of this area may.
FINE_PER_SEMANTIC = 8  # The semantic stream gets at least a pixel for this many of the fine one's.


def fine_sizes(image_hw: Values, fine: Fine) -> Values:  # noqa: UP047
    """Return the (S, 2) heights and widths that the fine backbone sees, the finest scale first."""
    library, area = library_of(image_hw), _area(image_hw)
    pixels = library.maximum(area, fine.growth * area.clip(max=SMALL)).clip(max=fine.pixels)
    shrinking = library.asarray([[SCALE_STEP ** (2 * n)] for n in range(MOST_SCALES)])
    sizes = _snapped(image_hw, pixels / shrinking, CELL)
    return sizes[library.arange(MOST_SCALES) <= (library.amax(sizes, 1) > WHOLE_SIDE).sum()]


def semantic_size(fine_hw: Values, pixels: int, stride: int) -> Values:  # noqa: UP047
    """Return the height and width that the semantic backbone sees. It has no cell to spare."""
    fine = _area(fine_hw)
    wanted = (fine / FINE_PER_SEMANTIC).clip(pixels)
    return _snapped(fine_hw, library_of(fine).minimum(wanted, fine * (stride / CELL) ** 2), stride)


def _area(image_hw: Values) -> Values:  # noqa: UP047
    return as_type(image_hw[:1] * image_hw[1:], "float64")


def _snapped(image_hw: Values, pixels: Values, stride: int) -> Values:  # noqa: UP047
    cells = (pixels / _area(image_hw)) ** 0.5 / stride
    return stride * as_type((image_hw * cells).round(), "int64").clip(MIN_CELLS)
