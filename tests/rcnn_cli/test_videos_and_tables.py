import csv
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest

from rcnn import Detector, read_image
from rcnn.data.video import Video
from rcnn_cli.output import spreadsheet
from tests.helpers import failing_on_call
from tests.project import rcnn, rcnn_json, refusal
from tests.videos import write_video


@pytest.fixture
def clip(project, tmp_path):
    (tmp_path / "clips").mkdir()
    photos = [read_image(project.image(number)) for number in range(18)]
    return write_video(tmp_path / "clips" / "clip.avi", photos)


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_video_gives_json_a_table_counts_and_a_drawn_video(project, clip, tmp_path):
    table, drawn = tmp_path / "found.csv", tmp_path / "clips" / "drawn"
    options = "--every=6", "--threshold=0.1", "--csv", table, "--draw", drawn, "--json"
    for _ in range(2):  # The second time neither reads the first one's video nor keeps it.
        result = rcnn("predict", project.out, clip.parent, *options)
    found, frames = json.loads(result.stdout), list(Video(clip).frames(6))
    assert [(each["frame"], each["time"]) for each in found] == [(0, 0), (6, 0.6), (12, 1.2)]
    expected = Detector.load(project.out)(frames[1].pixels, 0.1)
    assert found[1]["names"] == expected.names != []

    rows = [row for row in rows_of(table) if row["frame"] == "6"]
    assert [(r["image"], r["time"], r["class"]) for r in rows] == [
        (str(clip), "0.6", name) for name in expected.names
    ]
    corners = [[float(row[edge]) for edge in ("x1", "y1", "x2", "y2")] for row in rows]
    np.testing.assert_allclose(corners, expected.boxes, atol=0.06)
    name, total = Counter(name for each in found for name in each["names"]).most_common(1)[0]
    counts = [each["names"].count(name) for each in found]
    assert re.search(
        rf"{name} +{total} +{np.count_nonzero(counts)} +{max(counts)}\n", result.stderr
    )

    assert sorted(path.name for path in drawn.iterdir()) == [".rcnn-drawings", "clip.mp4"]
    copy = Video(drawn / "clip.mp4")
    assert (copy.length, copy.rate) == (3, pytest.approx(10 / 6, abs=0.01))
    change = np.abs(list(copy.frames())[1].pixels.astype(int) - frames[1].pixels)
    x1, y1, _, y2 = expected.boxes[0].round().astype(int)
    assert change[y1:y2, x1].mean() > 4 * np.median(change)


def test_damaged_videos_cost_no_other_result(project, clip, tmp_path):
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    (empty := tmp_path / "empty.mp4").touch()
    options = "--every=6", "--csv", tmp_path / "a.csv", "--draw", tmp_path / "drawn", "--json"
    result = rcnn("predict", project.out, empty, clip, project.image(0), *options)
    assert result.exit_code == 1 and "stopped at frame" in result.stderr
    assert "Cannot read the video" in result.stderr
    assert [each.get("frame") for each in json.loads(result.stdout)] == [0, 6, None]
    assert {row["frame"] for row in rows_of(tmp_path / "a.csv")} == {"0", "6", ""}
    assert Video(tmp_path / "drawn" / "clip.mp4").length == 2


def test_an_interruption_keeps_what_was_done(project, clip, tmp_path, monkeypatch):
    failing_on_call(monkeypatch, Detector, "__call__", 3, KeyboardInterrupt)
    options = "--csv", tmp_path / "a.csv", "--draw", tmp_path / "drawn", "--workers=1", "--json"
    result = rcnn("predict", project.out, clip, *options)
    assert result.exit_code == 1 and "Interrupted" in result.stderr
    assert len(json.loads(result.stdout)) == Video(tmp_path / "drawn" / "clip.mp4").length == 2
    assert {row["frame"] for row in rows_of(tmp_path / "a.csv")} == {"0", "1"}


def test_a_video_among_photos_is_left_out_and_said_to_be(project, clip):
    shutil.copy(project.image(0), clip.parent)
    result = rcnn("predict", project.out, clip.parent, "--json")
    assert len(json.loads(result.stdout)) == 1 and "clip.avi" in result.stderr


def test_a_table_keeps_an_empty_photo_and_replaces_only_its_like(project, tmp_path):
    arguments = "predict", project.out, project.image(0), "--csv", (table := tmp_path / "a.csv")
    rcnn_json(*arguments)
    rcnn_json(*arguments, "--threshold=1")
    assert [list(row.values()) for row in rows_of(table)] == [[str(project.image(0)), *[""] * 8]]
    (tmp_path / "empty.mp4").touch()
    refusal("predict", project.out, tmp_path / "empty.mp4", "--csv", table)
    assert len(rows_of(table)) == 1 and ".csv" in refusal(*arguments[:-1], tmp_path / "a.xlsx")
    table.write_text(mine := table.read_text("utf-8").replace("y2", "y2,notes"), "utf-8")
    assert "another --csv" in refusal(*arguments) and table.read_text("utf-8") == mine


@pytest.mark.parametrize(
    "name, is_marked",
    [
        *((each, True) for each in ("=1+1", "+a", "-a", "@a", " =a", "007", "1e5", "1-2", "TRUE")),
        *((each, True) for each in ("10:30", "50%", "MARCH1", "Sep-2", "'a")),
        *((each, False) for each in ("cat", "a,b", 'a"b', "猫", "10c", "e", "may", "001.jpg")),
    ],
)
def test_names_stay_text_in_a_spreadsheet(tmp_path, name, is_marked):
    with spreadsheet.writing(tmp_path / "a.csv") as add:
        add({"image": name, "names": [name], "scores": [0.5], "boxes": [[0, 0, 1, 1]]})
    (row,) = rows_of(tmp_path / "a.csv")
    assert row["image"] == row["class"] == "'" * is_marked + name
