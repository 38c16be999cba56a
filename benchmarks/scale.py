"""How cost grows: a whole run on ten times the images, and `check` and `status` on 100,000."""

import argparse
import io
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.measure import rcnn
from rcnn import open_dataset
from stages.cache import Cache
from stages.stage import spread

XML = (
    "<annotation><object><name>class{}</name><bndbox><xmin>{}</xmin><ymin>2</ymin>"
    "<xmax>30</xmax><ymax>30</ymax></bndbox></object></annotation>"
)


def tenth_of_a_run(voc, recipe, work):
    """To set beside `benchmarks.full`."""
    dataset, options = open_dataset(voc), []
    for side, name in zip(("train", "test"), dataset.splits.defaults(), strict=True):
        samples = dataset.split(name)
        ids = [sample.id for sample in spread(samples, len(samples) // 10)]
        (work / f"{side}.txt").write_text("\n".join(ids))
        options.append(f"--{side}-split={work / side}.txt")
    places = "--voc", voc, "--out", work / "run", "--cache", work / "cache"
    cold = rcnn("all", *places, "--recipe", recipe, *options)
    print(f"a tenth of the images: {cold['seconds']:.0f} s, {cold['peak_gb']:.2f} GB")


def listing(count, work):
    voc = work / "voc"
    for folder in ("Annotations", "JPEGImages"):
        (voc / folder).mkdir(parents=True)
    Image.new("RGB", (32, 32)).save(jpeg := io.BytesIO(), "JPEG")
    for n in range(count):
        (voc / "Annotations" / f"{n}.xml").write_text(XML.format(n % 20, 1 + n / count))
        (voc / "JPEGImages" / f"{n}.jpg").write_bytes(jpeg.getvalue() + str(n).encode())
    Cache(work / "cache").enrol(work / "run")  # as any run would, so that findings are remembered
    places = "--voc", voc, "--out", work / "run", "--cache", work / "cache"
    for label, command in (("first", "check"), ("second", "check"), ("then", "status")):
        done = rcnn(command, *places)
        print(f"{label} {command}: {done['seconds']:.1f} s, {done['peak_gb']:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", help="run on a tenth of this dataset")
    parser.add_argument("--recipe", default="rcnn")
    parser.add_argument(
        "--listing", type=int, metavar="IMAGES", help="generate a dataset this long"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.voc:
            tenth_of_a_run(given.voc, given.recipe, Path(folder))
        if given.listing:
            listing(given.listing, Path(folder))
