import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import h5py
import numpy as np
import pytest
from PIL import Image

import rcnn
from tests.project import computed, two_stream
from tests.videos import write_video


def assert_same(ours, theirs):
    assert ours.names == theirs.names != []
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)


@pytest.fixture
def detector(project):
    return rcnn.Detector.load(project.out, "cpu", workers=2)


def test_training_shares_its_cache_and_its_run_with_the_command(project, capsys):
    out, recipe = project.root / "from-python", project.root / "tiny.toml"
    tweaks = {"detect.nms": 0.45, "svm.distinct_negatives": 1}
    trained = rcnn.train(project.voc, recipe, out, settings=tweaks, cache=project.cache)
    assert "extract       up to date" in capsys.readouterr().err
    assert trained.metrics == json.loads((out / "metrics.json").read_text())
    assert trained.settings.detect.nms == 0.45 and trained(project.image(14), 0).names
    assert computed(project.run("all", "--out", out)) == {}
    assert rcnn.train(out=out, quiet=True).metrics == trained.metrics
    assert capsys.readouterr() == ("", "")
    with pytest.raises(rcnn.RcnnError, match="Did you mean"):
        rcnn.train(out=out, settings={"svm.cc": 1})


def test_a_path_and_pillows_images_give_what_the_array_does(project, detector, tmp_path):
    pixels = rcnn.read_image(project.image(14))
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(turned := tmp_path / "turned.png", exif=exif)
    with Image.open(turned) as opened:
        for form in (turned, str(turned), opened, Image.fromarray(pixels).convert("RGBA")):
            assert_same(detector(form, 0), detector(pixels, 0))
    with pytest.raises(rcnn.RcnnError, match="RGB uint8"):
        detector(pixels / 255)


def test_a_result_unpacks_draws_and_pickles(project, detector):
    boxes, scores, names = found = detector(project.image(14), 0.1)
    assert found.counts() == {name: names.count(name) for name in names}
    change = np.abs(np.array(found.draw(), int) - rcnn.read_image(found.path)).sum(2)
    x1, y1, _, y2 = boxes[0].round().astype(int)
    assert change[y1:y2, x1].mean() > 50 and np.median(change) == 0
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == (160, 128)
    assert pickle.loads(pickle.dumps(found)).draw() == found.draw()
    from_array = detector(pixels := rcnn.read_image(found.path), 0.1)
    pixels[:] = 0
    assert from_array._replace(names=names).draw() == found.draw()


def test_streams_and_threads_give_what_single_calls_do(project, detector, tmp_path):
    paths = [project.image(number) for number in range(4)]
    photos, expected = [*map(rcnn.read_image, paths)], [detector(path, 0) for path in paths]

    def camera():
        """It never ends, and fills the same array with each frame."""
        frame = np.empty_like(photos[0])
        for number in count():
            frame[:] = photos[number % 4]
            yield frame

    for source in (paths[0].parent, paths, np.array(photos), camera()):
        for ours, theirs in zip(islice(detector.stream(source, 0), 4), expected, strict=True):
            assert_same(ours, theirs)
    with ThreadPoolExecutor(4) as threads:
        for ours, theirs in zip(threads.map(detector, photos, [0] * 4), expected, strict=True):
            assert_same(ours, theirs)
    clip = write_video(tmp_path / "clip.avi", photos)
    places = [(each.path, each.frame, each.time) for each in detector.stream(clip, every=2)]
    assert places == [(clip, 0, 0), (clip, 2, pytest.approx(0.2))]


def test_a_stream_goes_on_past_a_bad_photo(project, detector, tmp_path):
    (bad := tmp_path / "bad.jpg").write_text("not a picture")
    stream = detector.stream([bad, "gone.jpg", project.image(0)])
    assert next(stream).path == project.image(0)
    with pytest.raises(rcnn.RcnnError, match="bad.jpg.*\n.*gone.jpg"):
        next(stream)


def test_a_source_that_fails_loses_no_earlier_result(project, detector):
    stream = detector.stream([project.image(0), project.image(1), None])
    assert [next(stream).path for _ in range(2)] == [project.image(0), project.image(1)]
    with pytest.raises(rcnn.RcnnError, match="RGB uint8"):
        next(stream)


def test_an_images_stored_features_are_those_of_its_proposals(project, detector):
    features = rcnn.read_features(project.out)
    assert list(features) == [f"{number:06}" for number in range(18)] and "14" not in features
    proposals, layers, file = features["000014"]
    np.testing.assert_array_equal(proposals, detector.propose(project.image(14))[:40])
    anew = detector._extractor(rcnn.read_image(project.image(14)), proposals)
    assert layers.keys() == anew.keys() >= {"fc7"}
    np.testing.assert_allclose(layers["fc7"], anew["fc7"], atol=0.01)
    with h5py.File(file) as stored:
        np.testing.assert_array_equal(stored["boxes"], proposals)
    project.run("propose", "--set=features.size=48")
    with pytest.raises(rcnn.RcnnError, match="rcnn extract"):
        rcnn.read_features(project.out)


def test_stored_maps_are_read_as_floats(project):
    project.run("extract", *two_stream(project, "fast"))
    layers = rcnn.read_features(project.out)["000003"].layers
    assert layers.keys() == {"semantic", "fine-0-4", "fine-0-8", "fine-0-16"}
    np.testing.assert_allclose(layers["semantic"].std(2), 1, atol=0.02)  # Each cell is normalised.
