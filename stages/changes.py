"""Saying in words how a stage's settings and files differ from when it last ran."""

import json
from typing import Any

NAMED = 3


def describe_changes(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    reasons = ["rcnn was upgraded"] if then["version"] != now["version"] else []
    for key, value in now["settings"].items():
        if _shown(old := then["settings"].get(key, value)) != _shown(value):
            reasons.append(f"{key}: {_shown(old)} → {_shown(value)}")
    before, after = then["files"], now["files"]
    groups = {
        "changed": [name for name in after if before.get(name, after[name]) != after[name]],
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
    for verb, names in groups.items():
        if names:
            others = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
            reasons.append(f"{', '.join(names[:NAMED])}{others} {verb}")
    return reasons


def _shown(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value)
