"""Finds the settings in which two configs of one kind differ."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from tunecache.core.entries import Result
from tunecache.core.limits import ALREADY_CHECKED
from tunecache.kinds import registry
from tunecache.kinds.xla.proto import text as textproto
from tunecache.kinds.xla.proto.text import Field


class SettingChange(NamedTuple):
    """A setting's value in the first config and in the second. It is None in one that lacks the setting."""

    name: str
    old: str | None
    new: str | None


def between(kind: str, old: Result, new: Result) -> list[SettingChange]:
    old_settings, new_settings = _settings(kind, old), _settings(kind, new)
    return [
        SettingChange(name, old_settings.get(name), new_settings.get(name))
        for name in new_settings | old_settings
        if old_settings.get(name) != new_settings.get(name)
    ]


def _settings(kind: str, result: Result) -> dict[str, str]:
    text = registry.config_text(kind, result)
    if kind not in registry.XLA_KINDS:
        return dict(_json_settings(json.loads(text), ()))
    if result.text is None:
        return {"result": text}
    settings: dict[str, str] = {}
    fields = [field for field in textproto.parse(text.encode(), ALREADY_CHECKED) if field.name != "run_time"]
    for name, value in _protobuf_settings(fields, ()):
        settings[name] = f"{settings[name]}, {value}" if name in settings else value
    return settings


def _json_settings(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _json_settings(inner, (*path, name))
    else:
        yield ".".join(path) or "config", json.dumps(value)


def _protobuf_settings(fields: list[Field], path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for name, value, _ in fields:
        if not isinstance(value, list):
            yield ".".join((*path, name)), value if isinstance(value, str) else textproto.quote(value)
        elif name == "tuning_knobs":
            pair = {field.name: str(field.value) for field in value}
            yield f"{'.'.join((*path, name))}[{pair.get('key', '0')}]", pair.get("value", "0")
        elif value:
            yield from _protobuf_settings(value, (*path, name))
        else:
            yield ".".join((*path, name)), "{ }"
