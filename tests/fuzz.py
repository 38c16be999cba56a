"""Feed mangled annotations and lists to the readers. Only RcnnError may come out.

python -m tests.fuzz 100000
"""

import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from rcnn import RcnnError, open_dataset
from tests.helpers import annotation, export, picture

SEEDS = {
    "Annotations/a.xml": annotation(("cat", 11, 6, 30, 25), ("é", 1, 2, 3, 4), size=(60, 40)),
    "Annotations/x.xml": "<annotation><filename>c.jpg</filename></annotation>",
    "ImageSets/Main/train.txt": "a\nb.jpg -1\n",
}
PIECES = [
    *(b"", b"-", b"nan", b"1e999", b"-0", b"9" * 5000, b"\xff\xfe", b"\0", b"\r", b" ", b"/", b"."),
    *(b"&", b"&e;", b"&#0;", b"<!--x-->", b"<?x?>", b"<![CDATA[1]]>", b"<object/>", b"<bndbox/>"),
    *(b"<size/>", b"<difficult>2</difficult>", b' xmlns="u"', b"x:", b"\\", b'"', "٣".encode()),
    *(b'<!DOCTYPE a [<!ENTITY e "1">]>', b'<?xml version="1.0" encoding="x"?>'),
]


def mangled(text, chance):
    tokens = re.findall(rb"<[^>]*>|[^<\s]+|\s", text.encode())
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(len(tokens) + 1)
        piece = chance.choice(
            [chance.choice(PIECES)] * 4 + [chance.randbytes(2), *tokens[place:][:1]]
        )
        tokens[place : place + chance.choice([0, 1])] = [piece]
    return b"".join(tokens)


def fuzz(root, rounds):
    sound = {"Annotations/b.xml": annotation(), "ImageSets/Main/val.txt": "b"}
    export(root, SEEDS | sound | {f"JPEGImages/{stem}.jpg": picture for stem in "abc"})
    chance, outcomes = random.Random(0), Counter()
    for _ in range(rounds):
        name = chance.choice(list(SEEDS))
        (root / name).write_bytes(mangled(SEEDS[name], chance))
        try:
            dataset = open_dataset(root)
            for sample in dataset.split("train") + dataset.images:
                assert np.isfinite(sample.boxes).all()
                assert (sample.boxes[:, 2:] >= sample.boxes[:, :2]).all()
            outcomes["read"] += 1
        except RcnnError:
            outcomes["refused"] += 1
        export(root, {name: SEEDS[name]})
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(fuzz(Path(folder), int(sys.argv[1])))
