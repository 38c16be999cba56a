"""Frames of one clip stay on one side of a seeded split, and are counted in any other."""

import io
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from rcnn import open_dataset
from rcnn.data import near_duplicates
from rcnn.data.near_duplicates import group_near_duplicates, thumbnail
from rcnn.data.sample import Sample
from rcnn.data.seeded_split import seeded_split
from tests.helpers import annotation, export
from tests.project import rcnn, rcnn_json


def landscape(number):
    """Return a wide random scene, with detail at several scales."""
    random = np.random.default_rng(number)
    layers = (random.integers(0, 256, (n, 2 * n, 3), np.uint8) for n in (4, 12, 36))
    return np.mean([cv2.resize(each, (320, 160)) for each in layers], axis=0).astype(np.uint8)


def frame(clip, time=0, zoom=1, degrees=0):
    """Return the view of a camera that pans by a twentieth of its width in each step of time."""
    view = cv2.getRotationMatrix2D((80 + 6 * time, 80), degrees, zoom)
    view[:, 2] -= 20 + 6 * time, 32
    return cv2.warpAffine(landscape(clip), view, (120, 96))


def write(root, frames):
    """Write frames under names that say nothing of their clip, and return each id's clip."""
    clips = {f"{hash((clip, time)) % 10**9}": (clip, time) for clip, time in frames}
    for name, (clip, time) in clips.items():
        Image.fromarray(frame(clip, time)).save(data := io.BytesIO(), "JPEG")
        xml = annotation(("cat", 5, 5, 50, 50))
        export(root, {f"{name}.jpg": data.getvalue(), f"{name}.xml": xml})
    return {name: clip for name, (clip, _) in clips.items()}


def sides(root):
    dataset = open_dataset(root)
    return {sample.id: side for side in ("train", "val") for sample in dataset.split(side)}


def groups(images):
    return group_near_duplicates([thumbnail(np.ascontiguousarray(image)) for image in images])


@pytest.mark.parametrize(
    "copy",
    [
        lambda: frame(0, 2),
        lambda: frame(0, zoom=1.1),
        lambda: frame(0, degrees=5),
        lambda: frame(0)[:, ::-1],
        lambda: frame(0) // 2 + 20,
        lambda: cv2.resize(frame(0), (480, 300)),
        lambda: cv2.rectangle(frame(0), (10, 10), (40, 35), (255, 0, 0), -1),
    ],
)
def test_an_edited_copy_is_found_and_nothing_else(copy):
    assert groups([*(frame(clip) for clip in range(40)), copy()]) == [[0, 40]]


def test_a_shared_letterbox_or_a_plain_background_joins_nothing():
    assert groups(np.pad(frame(n)[:60], ((30, 30), (0, 0), (0, 0))) for n in range(40)) == []
    sky = np.full((96, 120, 3), 200, np.uint8)
    assert groups(cv2.circle(sky.copy(), (20 + 12 * n, 48), 9, 0, -1) for n in range(7)) == []


def test_a_fixed_cameras_frames_match_though_a_large_subject_crosses():
    frames = [frame(clip) for clip in range(10) for _ in range(4)]
    for number, each in enumerate(frames):
        each[24:72, 20 * (number % 4) :][:, :60] = frame(100 + number)[:48, :60]
    assert groups(frames) == [[*range(n, n + 4)] for n in range(0, 40, 4)]


def test_an_object_that_drifts_over_a_plain_background_is_followed():
    frames = np.full((10, 8, 192, 240, 3), 200, np.uint8)
    for clip, time in np.ndindex(10, 8):
        top = 66 if clip == 5 else 14 * clip - 10 * (clip > 0)  # One is centred, like a letterbox.
        frames[clip, time, top : top + 60, 62 + 4 * time :][:, :80] = frame(clip)[:60, :80]
    assert groups(frames.reshape(80, 192, 240, 3)) == [[*range(n, n + 8)] for n in range(0, 80, 8)]


def test_the_order_of_the_images_makes_no_difference():
    frames = [frame(n // 4, 3.3 * (n % 4), zoom=1 + n % 3 / 9) for n in range(60)]
    backwards = [sorted(59 - n for n in group) for group in groups(frames[::-1])]
    assert sorted(backwards) == groups(frames) != []


def test_a_stray_photo_is_not_all_of_val():
    for trial in range(40):
        clips = [[Sample(f"{trial}-{c}-{n}", "i", "a") for n in range(40)] for c in range(5)]
        pool = sum(clips, [Sample(f"{trial}-{n}", "i", "a") for n in range(3)])
        assert 40 <= len(seeded_split(pool, lambda _, found=clips: found)["val"]) <= 101


def test_long_bursts_of_one_pan_become_one_group():
    noise = np.random.default_rng(0).integers(0, 3, (60, 96, 120, 3), np.uint8)
    assert groups(frame(0, n // 20) + noise[n] for n in range(60)) == [[*range(60)]]


def test_the_pairs_tried_grow_as_the_images_do_and_the_trees_find_the_copies(monkeypatch):
    monkeypatch.setattr(near_duplicates, "LEAF", 128)
    tried, matching = [], near_duplicates._matching
    monkeypatch.setattr(
        near_duplicates, "_matching", lambda t, pairs: tried.extend(pairs) or matching(t, pairs)
    )
    found = groups(frame(n // 2, n % 2 / 3) for n in range(400))
    assert found == [[n, n + 1] for n in range(0, 400, 2)] and len(tried) < 24 * 400


def test_clips_stay_whole_and_more_clips_move_none(tmp_path):
    clips = write(tmp_path, [(clip, time) for clip in range(25) for time in range(5)])
    before = sides(tmp_path)
    assert len({(clips[name], side) for name, side in before.items()}) == 25
    found = rcnn_json("check", "--voc", tmp_path)
    assert found["test"]["images"] == [*before.values()].count("val") >= 10
    assert not any("inflates" in note for note in found["notes"])
    write(tmp_path, [(clip, time) for clip in range(25, 40) for time in range(3)])
    assert sides(tmp_path).items() >= before.items()


def test_the_larger_of_two_clips_trains(tmp_path):
    clips = write(tmp_path, [(clip, time) for clip in (0, 1) for time in range(4 + 3 * clip)])
    assert {(clips[n], side) for n, side in sides(tmp_path).items()} == {(0, "val"), (1, "train")}


def test_a_lone_clip_is_divided_and_the_count_is_given(tmp_path):
    write(tmp_path, [(0, time) for time in range(20)])
    found = rcnn_json("check", "--voc", tmp_path)
    assert f"inflates the score: {found['test']['images']} (" in "".join(found["notes"])


def test_the_users_own_split_is_kept_and_the_count_stands_beside_the_score(project):
    for trained, scored in ((0, 13), (1, 14)):
        cropped = Image.open(project.image(trained)).crop((4, 2, 160, 128))
        cropped.resize((160, 128)).save(project.image(scored))
    said = rcnn("all", "--out", project.out).stdout
    metrics = json.loads((project.out / "metrics.json").read_text())
    assert (metrics["images"], metrics["near_duplicates"]) == (6, 2)
    report = (project.out / "report.html").read_text("utf-8")
    for text in (said, report, rcnn("compare", project.out).stdout):
        assert "inflates the score: 2." in text


def test_lost_thumbnails_are_made_again(project):
    shutil.rmtree(project.cache / "thumbnails")
    assert project.run("evaluate")["near_duplicates"] == 0
    assert list(project.cache.glob("thumbnails/*/images-*"))
