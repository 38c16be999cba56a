"""Saying in words how a stage's settings and files differ from when it last ran."""

from typing import Any

from rcnn.settings import Settings
from rcnn.text import some_of


def describe_changes(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    reasons = ["rcnn was upgraded"] if then["version"] != now["version"] else []
    recorded = then["settings"]
    if recorded.keys() < now["settings"].keys():  # one that did not exist yet acted as its default
        recorded = Settings().flat() | recorded
    for key, value in now["settings"].items():
        if as_typed(old := recorded.get(key, value)) != as_typed(value):
            reasons.append(f"{key}: {as_typed(old)} → {as_typed(value)}")
    if reasons and then["settings"].keys() != now["settings"].keys():
        return reasons  # another method, which reads other files
    before, after = then["files"], now["files"]
    groups = {
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
    for verb, names in groups.items():
        if names:
            reasons.append(f"{some_of(names, 3)} {verb}")
    return reasons


def as_typed(value: Any) -> str:
    """A setting's value as it would follow `--set KEY=`."""
    if isinstance(value, dict):
        value = [f"{old}:{new}" for old, new in value.items()]
    if isinstance(value, list | tuple):
        value = ",".join("+".join(v) if isinstance(v, list | tuple) else str(v) for v in value)
    return (str(value).lower() if isinstance(value, bool) else str(value)) or '""'
