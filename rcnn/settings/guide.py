"""Helping users to find a setting: those to tune first, and the nearest to an unknown key."""

import difflib
import re

from rcnn.settings import FIELDS

TUNE_FIRST = {
    "images.detail": "Raise it to 2, 4 or 8 if small objects are missed, unless `auto` chose more.",
    "train.epochs": "How long fast and faster train on a large dataset.",
    "train.min_steps": "How long fast and faster train on a small dataset.",
    "train.rate": "The learning rate of fast and faster.",
    "train.images": "The batch size of fast and faster.",
    "features.backbone": "A larger network is slower and more accurate.",
    "propose.top": "For rcnn, raise it if images have many objects.",
    "detect.nms": "Raise it if objects of one class overlap each other.",
    "svm.c": "For rcnn and spp, lower it if they overfit.",
    "evaluate.overlap": "The IoU from which a detection counts as right.",
    "data.rename": "Merges or corrects classes, as in old:new,other:new.",
}
# What other tools have as a setting, and we have as a flag.
FLAGS = {
    "rcnn predict --threshold": "The least confidence (conf) of the detections that it shows.",
    "--voc": "The data to train and score on. Its other name is --data.",
    "--recipe": "The model to train.",
    "--device": "The device to run on: a CPU or a GPU.",
    "--workers": "The number of workers, which are threads.",
    "--precision": "The precision of the backbone, such as half (amp).",
}
MOST = 4


def suggestions(unknown: str) -> dict[str, str]:
    """Return the keys and flags that may be meant, with their descriptions, the likeliest first.

    Names come first, then typos of a whole key, then words in the descriptions. There may be none.
    """
    rarest_last = sorted(FIELDS, key=lambda key: key.startswith("finetune."))
    order = dict.fromkeys([*FLAGS, *TUNE_FIRST, *rarest_last])
    meanings = {key: FLAGS.get(key) or str(FIELDS[key].description) for key in order}
    section, _, name = unknown.lower().rpartition(".")
    words = re.findall("[a-z]+", name)

    def described(*phrase: str) -> list[str]:
        pattern = re.compile(rf"\b{'.?'.join(phrase) or '^$'}\b", re.IGNORECASE)
        return [key for key in meanings if pattern.search(meanings[key])]

    found = (
        [key for key in meanings if key.endswith(f".{unknown}")]
        or [key for key in described(*words) if key.startswith(f"{section}.")]
        or difflib.get_close_matches(unknown, FIELDS, 1, 0.85)
        or described(*words)
        or [key for word in words for key in meanings if key.endswith(f".{word}")]
        or [key for word in words for key in described(word)]
        or difflib.get_close_matches(unknown, FIELDS, 1, 0.7)
    )
    return {key: meanings[key] for key in found[:MOST]}
