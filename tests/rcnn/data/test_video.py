import re
import struct
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from rcnn.data.video import Video
from rcnn.errors import RcnnError
from rcnn.runtime.parallel import read_ahead
from tests.videos import reddening, write_video


def read_until_the_error(path):
    frames = []
    with pytest.raises(RcnnError) as error:
        for frame in Video(path).frames():
            frames.append(frame)
    return frames, str(error.value)


@pytest.mark.parametrize("name, codec", [("a.avi", "MJPG"), ("a.mp4", "mp4v"), ("a.mkv", "mp4v")])
def test_frames_come_in_rgb_with_their_numbers_and_times(tmp_path, name, codec):
    frames = list(Video(write_video(tmp_path / name, reddening(40), 20, codec)).frames(13))
    assert [each.number for each in frames] == [0, 13, 26, 39]
    assert [each.seconds for each in frames] == pytest.approx([0, 0.65, 1.3, 1.95])
    reds = [each.pixels[..., 0].mean() for each in frames]
    assert reds == pytest.approx([0, 65, 130, 195], abs=4.9)


@pytest.mark.parametrize("name", ["10:30.avi", "100%d é.avi"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.avi", reddening(3)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(list(Video(Path(name)).frames())) == 3


def test_a_phones_turned_video_is_upright(tmp_path):
    frames = np.zeros((2, 48, 64, 3), np.uint8)
    frames[:, :16, :16] = 255
    data = (path := write_video(tmp_path / "a.mp4", frames, codec="mp4v")).read_bytes()
    matrix = data.index(b"tkhd") + 44
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(data[:matrix] + clockwise + data[matrix + 36 :])
    pixels = next(Video(path).frames()).pixels
    assert pixels.shape == (64, 48, 3) and pixels[:12, -12:].min() > 200


@pytest.mark.parametrize("name, codec", [("a.avi", "MJPG"), ("a.mkv", "mp4v")])
def test_a_truncated_video_says_where_it_stopped(tmp_path, name, codec):
    data = (path := write_video(tmp_path / name, reddening(50), 10, codec)).read_bytes()
    path.write_bytes(data[: len(data) * 2 // 3])
    frames, message = read_until_the_error(path)
    assert 10 < len(frames) < 40 and f"stopped at frame {len(frames) - 1} " in message


def test_the_frames_after_a_damaged_one_keep_their_numbers(tmp_path):
    data = bytearray((path := write_video(tmp_path / "a.avi", reddening(20))).read_bytes())
    starts = [each.start() for each in re.finditer(b"\xff\xd8\xff", data)]
    data[starts[7] : starts[8] - 10] = bytes(starts[8] - 10 - starts[7])
    path.write_bytes(data)
    frames, message = read_until_the_error(path)
    assert [each.number for each in frames] == [*range(7), *range(8, 20)]
    assert frames[7].pixels[..., 0].mean() == pytest.approx(40, abs=3)
    assert "after frame 6 (0.60 s)" in message


def test_an_avi_that_lacks_one_frame_is_not_taken_for_whole(tmp_path):
    data = (path := write_video(tmp_path / "a.avi", reddening(20), 50)).read_bytes()
    path.write_bytes(data[: data.rindex(b"\xff\xd8\xff") - 8])
    assert "stopped at frame 18 " in read_until_the_error(path)[1]


def test_reading_ahead_is_bounded():
    source = iter(range(1000))
    assert list(islice(ahead := read_ahead(source), 5)) == [0, 1, 2, 3, 4]
    ahead.close()
    assert next(source) < 10
