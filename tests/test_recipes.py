"""The built-in recipes and the other sources of proposals, end to end."""

import h5py
import numpy as np
import pytest
import torch
import torchvision
from scipy.io import savemat

import rcnn
from rcnn_cli.recipe import BUILT_IN, read_recipe, resolve
from tests.project import computed, rcnn_json, sets


@pytest.mark.parametrize("name", [path.stem for path in BUILT_IN.glob("paper-*.toml")])
def test_paper_recipes_hold_the_published_svm(name):
    svm = resolve(read_recipe(name)).svm
    assert (svm.solver, svm.loss, svm.c, svm.positive_overlap) == ("liblinear", "hinge", 0.001, 1)


def test_paper_rcnn_from_a_local_alexnet(project):
    torch.manual_seed(0)
    torch.save(torchvision.models.alexnet().state_dict(), project.root / "alexnet.pth")
    tweaks = sets(f"features.backbone={project.root / 'alexnet.pth'}", "propose.top=8")
    summary = project.run("all", "--recipe", "paper-rcnn", *tweaks)
    assert all(r["support_vectors"] > 0 for r in summary["reports"]["train-svm"].values())

    assert "Infinity" not in (project.out / "model" / "model.json").read_text()
    assert rcnn.Detector.load(project.out).settings.detect.min_score == -np.inf
    with h5py.File(
        max(project.cache.glob("features/*/*.h5"), key=lambda p: p.stat().st_mtime)
    ) as f:
        assert (f["pool5"].shape, f["fc7"].shape) == ((8, 9216), (8, 4096))
        assert (f["fc7"].dtype, f["fc7"].compression) == (np.float16, "lzf")
        assert f.attrs["device"] == "cpu"


def test_opencvs_proposals(project):
    summary = project.run("propose", *sets("propose.method=opencv", "propose.mode=fast"))
    assert computed(summary) == {"propose": 18}
    assert summary["reports"]["propose"]["val"]["all"]["recall"] > 0.9


def test_imported_proposals(project):
    dataset, folder = rcnn.open_dataset(project.voc), project.root / "mat"
    folder.mkdir()
    tweaks = sets("propose.method=mat", f"propose.file={folder}")
    for split, complaint in (("train", "no .mat file"), ("val", "no proposals for 6 images")):
        assert complaint in project.refusal("all", *tweaks)
        cells = np.empty(len(dataset.split(split)), object)
        for i, sample in enumerate(dataset.split(split)):
            cells[i] = np.vstack([sample.boxes[:, [1, 0, 3, 2]] + [1, 1, 0, 0], [1, 1, 99, 99]])
        savemat(folder / f"voc_2007_{split}.mat", {"boxes": cells})
    assert project.run("all", *tweaks)["reports"]["propose"]["val"]["all"]["mabo"] == 1
    assert rcnn_json("predict", project.out, project.image(0), "--threshold", 0)[0]["names"]


def test_the_default_recipe_learns_real_cells(real_data, tmp_path):
    voc, lists = tmp_path / "bccd", tmp_path / "bccd" / "ImageSets" / "Main"
    lists.mkdir(parents=True)
    for name in ("Annotations", "JPEGImages"):
        (voc / name).symlink_to(real_data / "bccd" / name)
    for split, count in (("train", 16), ("val", 8)):
        samples = rcnn.open_dataset(real_data / "bccd").split(split)[:count]
        (lists / f"{split}.txt").write_text("\n".join(sample.id for sample in samples))
    paths = "--voc", voc, "--out", tmp_path / "run", "--cache", tmp_path / "cache"
    assert rcnn_json("all", *paths, *sets("propose.top=200"))["map"] > 0.5
