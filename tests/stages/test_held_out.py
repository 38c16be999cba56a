"""Which images are held out. Here an image is the string of its objects' one-letter classes."""

import pytest

from stages.data.held_out import choose_held_out


@pytest.mark.parametrize(
    "images, expected", [(1, 0), (2, 0), (3, 1), (10, 2), (160, 20), (5000, 100)]
)
def test_an_eighth_is_held_out_within_limits(images, expected):
    assert len(choose_held_out([["a"]] * images, list)) == expected


def test_a_rare_class_keeps_its_objects():
    assert choose_held_out([["ab"], ["ab"], ["ac"], ["ac"], ["ac"], *[["a"]] * 5], list) == [
        "ac",
        "a",
    ]


def test_a_scene_goes_whole_or_not_at_all():
    assert choose_held_out([["a"] * 4, ["aa"] * 3, *[["a"]] * 9], list) == ["aa"] * 3
    assert choose_held_out([["a"] * 30] * 3, list) == []
    assert len(choose_held_out([["a"] * 250] * 100, list)) == 13 * 250


def test_backgrounds_alone_are_not_held_out():
    assert choose_held_out([["a"] * 30, [""], ["a"] * 30], list) == []
