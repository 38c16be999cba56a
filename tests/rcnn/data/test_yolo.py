"""YOLO datasets as the labelling tools and their users leave them. Every image is 60×40."""

import pytest

from rcnn import RcnnError, open_dataset
from tests.helpers import export, picture

ROW, BOX = "1 0.5 0.5 0.5 0.5\n", [15, 10, 45, 30]
NAMES = "names: [dog, cat]\n"


def labelled(images, labels, *stems):
    files = {f"{images}/{stem}.png": picture for stem in stems}
    return files | {f"{labels}/{stem}.txt": ROW for stem in stems}


def splits(root):
    found = open_dataset(root).splits.usual()
    return {name: "".join(sample.id for sample in each) for name, each in found.items()}


ULTRALYTICS = labelled("images/train", "labels/train", *"ab") | labelled(
    "images/val", "labels/val", "c"
)
ROBOFLOW = labelled("train/images", "train/labels", *"ab") | labelled(
    "valid/images", "valid/labels", "c"
)
FLAT = labelled("data/obj", "data/obj", *"abc")
LAYOUTS = {
    "ultralytics": ULTRALYTICS
    | {"pets.yml": "path: ../x\ntrain: images/train\nval: images/val\n" + NAMES},
    "roboflow": ROBOFLOW
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n" + NAMES},
    "another computer": ROBOFLOW
    | {"d.yaml": 'train: "C:\\Users\\me\\train\\images"\nval: C:\\x\\valid\\images\\\n' + NAMES},
    "test repeats val": ROBOFLOW | {"d.yaml": "train: train\nval: valid\ntest: valid\n" + NAMES},
    "val repeats train": ULTRALYTICS | {"d.yaml": "train: images\nval: images\n" + NAMES},
    "paths that mean nothing": ULTRALYTICS
    | {"d.yaml": "train: ../train/images\nval: ../valid/images\ntest: test/images\n" + NAMES},
    "folders of any name": labelled("x/images", "x/labels", "a")
    | labelled("y/images", "y/labels", "b")
    | labelled("z/images", "z/labels", "c")
    | {"d.yaml": "train: [x/images, y/images]\nval: z/images\nnames:\n  0: dog\n  1: cat"},
    "darknet": FLAT
    | {
        "obj.names": "dog\r\ncat\r\n",
        "train.txt": "/content/data/obj/a.png\n/content/data/obj/b.png",
        "valid.txt": "data/obj/c.png",
    },
    "darknet beside its stock names": FLAT
    | {"data/coco.names": "person\ncar", "data/obj.names": "# pets\n2\ndog\ncat", "val.txt": "c"},
    "cvat": FLAT
    | {
        "data.yaml": "Train: one.txt\nValidation: two.txt\n" + NAMES,
        "one.txt": "data/obj/a.png\ndata/obj/b.png",
        "two.txt": "data/obj/c.png",
    },
    "labelimg, numbered anew for each folder": labelled("train", "train", *"ab")
    | labelled("val", "val", "c")
    | {"train/classes.txt": "dog\ncat", "val/classes.txt": "cat", "val/c.txt": "0" + ROW[1:]},
    "with predictions and notes": ROBOFLOW
    | labelled("runs/detect/val", "runs/detect/val/labels", "c")
    | {"_darknet.labels": "dog\ncat", "README.txt": "Hello", "train/labels/notes.txt": "Hello"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    assert splits(export(tmp_path, LAYOUTS[layout])) == {"train": "ab", "val": "c"}
    for sample in open_dataset(tmp_path).images:
        assert (sample.names, sample.boxes.tolist()) == (["cat"], [BOX])


def test_a_lone_train_folder_is_divided_and_a_label_is_no_split_list(tmp_path):
    files = labelled("images/train", "labels/train", "test1", *"abcd") | {"classes.txt": "dog\ncat"}
    assert open_dataset(export(tmp_path, files)).splits.is_seeded


def one_image(root, rows, yaml=NAMES):
    files = {"images/a.png": picture, "labels/a.txt": rows, "data.yaml": yaml}
    return open_dataset(export(root, files)).images[0]


@pytest.mark.parametrize(
    "rows",
    [
        "1 0,5 0,5 0,5 0,5",
        "1,0.5,0.5,0.5,0.5",
        "1, 0.5, 0.5, 0.5, 0.5",
        "\ufeff\r\n1.0e+00\t.5\t.5\t5e-1\t.5 \r\n\r\n",
        ROW.encode("utf-16"),
        "1 .5 .5 .5 .5 0.93",
        "1 .5 .5 .5 .5 7",
        "1 .25 .25 .75 .5 .5 .75",
        "1 .25 .25 .75 .5 .5 .75 0.93",
        "1 .25 .5 .5 .25 .75 .5 .5 .75",
        ROW * 2,
    ],
)
def test_rows(tmp_path, rows):
    assert one_image(tmp_path, rows).boxes.tolist() == [BOX]


def test_keypoints_are_told_from_a_polygon_by_their_shape(tmp_path):
    sample = one_image(tmp_path, "1 .5 .5 .5 .5 .1 .1 .9 .9", NAMES + "kpt_shape: [2, 2]")
    assert sample.boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    "row, cause",
    [
        ("1 30 20 30 20", "looks like pixels"),
        ("2 .5 .5 .5 .5", "class 2 has no name in .*data.yaml"),
        ("1 .5 .5 .5", "its 4 values"),
        ("1 .5 nan .5 .5", "not a row of numbers"),
        ("1 .5 .5 -.5 .5", "negative"),
        ("1 .5 .5 .5 .5 .1 .1 2 .9 .9 2", "kpt_shape"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, row, cause):
    with pytest.raises(RcnnError, match=rf"a\.txt, line 3: .*{cause}"):
        one_image(tmp_path, f"{ROW}\n{row}").labels  # noqa: B018


@pytest.mark.parametrize("name", ["0123", "no", "null", "1e3"])
def test_a_name_stays_as_typed_and_nothing_is_run(tmp_path, name):
    danger = f"download: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
    assert one_image(tmp_path, ROW, f"{danger}names: [dog, {name}]").names == [name]
    assert not (tmp_path / "ran").exists()


def test_a_label_without_its_image_is_a_fault_of_its_split(tmp_path):
    export(tmp_path, LAYOUTS["roboflow"] | {"valid/labels/a.txt": ROW})
    (fault,) = (s.fault for s in open_dataset(tmp_path).split("val") if s.fault)
    assert "valid/labels/a.txt has no image" in fault


def test_an_image_without_a_file_is_background_unless_many_lack_one(tmp_path):
    extra = {"train/images/d.png": picture, "test/images/t.png": picture, "chart.png": picture}
    dataset = open_dataset(export(tmp_path, LAYOUTS["roboflow"] | extra))
    assert [len(s.names) for s in dataset.split("train")] == [1, 1, 0]
    assert len(dataset.unlabelled) == 2
    export(tmp_path, {"train/images/e.png": picture})
    with pytest.raises(RcnnError, match="half labelled: 2 of its 5 .*data.background=false"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, background=True).split("train")) == 4
    assert len(open_dataset(tmp_path, background=False).split("train")) == 2


def test_of_two_yaml_files_that_differ_one_must_be_named(tmp_path):
    export(tmp_path, LAYOUTS["roboflow"] | {"other.yaml": "names: [hound, lynx]"})
    with pytest.raises(RcnnError, match="data.yaml and .*other.yaml"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path / "other.yaml").images[0].names == ["lynx"]


def test_names_that_are_absent_or_in_two_orders_are_refused(tmp_path):
    with pytest.raises(RcnnError, match="have no names"):
        open_dataset(export(tmp_path, ROBOFLOW))
    with pytest.raises(RcnnError, match="classes.txt numbers 'cat' 0"):
        open_dataset(export(tmp_path, {"d.yaml": NAMES, "train/labels/classes.txt": "cat\ndog"}))


def test_path_chooses_between_two_sets_and_a_tie_is_refused(tmp_path):
    files = {f"{root}/{name}": each for root in "pq" for name, each in ULTRALYTICS.items()}
    text = "train: images/train\nval: images/val\n" + NAMES
    assert splits(export(tmp_path, files | {"d.yaml": "path: /content/q\n" + text}))[
        "val"
    ].startswith("q/")
    with pytest.raises(RcnnError, match="could be p/images/train or q/images/train"):
        open_dataset(export(tmp_path, {"d.yaml": text}))
    with pytest.raises(RcnnError, match="q/d.yaml numbers 'cat' 0"):
        open_dataset(export(tmp_path, {"d.yaml": NAMES, "q/d.yaml": "names: [cat, dog]"}))


def test_a_test_split_outlasts_a_val_that_repeats_train_and_a_stale_xml(tmp_path):
    files = labelled("day", "day", *"ab") | labelled("night", "night", "c")
    files |= {"d.yaml": "train: day\nval: day\ntest: night\n" + NAMES, "old/z.xml": "<annotation/>"}
    assert splits(export(tmp_path, files)) == {"train": "day/aday/b", "test": "night/c"}


@pytest.mark.parametrize("paths", ["train: x\nval: wh\n", "train: [x, wh]\nval: z\n"])
def test_a_mistyped_path_does_not_drop_its_images(tmp_path, paths):
    files = labelled("x", "x", "a") | labelled("why", "why", "b") | labelled("z", "z", "c")
    with pytest.raises(RcnnError, match="wh in .*d.yaml is not in the dataset, and .*why is in no"):
        open_dataset(export(tmp_path, files | {"d.yaml": paths + NAMES}))
