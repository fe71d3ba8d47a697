"""A model's training settings, from a preset, a TOML file and flags, each overriding the one before."""

import hashlib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field, ValidationError

from runtime.bundle.config import Frozen
from runtime.catalog import part
from runtime.errors import InputError, explain
from runtime.io.files import read_text

_MAX_TOML_BYTES = 1 << 20


class Overruled(NamedTuple):
    """What holds in place of a setting, and why. With a `value` of None, the setting has no meaning."""

    value: object
    reason: str


class TrainingSettings(Frozen):
    """Each field is a flag and a TOML key, with its description as help. `PRESETS["default"]` may give its default."""

    model_config = ConfigDict(allow_inf_nan=False)

    seed: int = Field(default=0, ge=0, lt=2**63, description="Decides the split, the weights and every draw.")

    def overruled(self) -> dict[str, Overruled]:
        """The settings that others leave without effect. A user who gives one another value is refused."""
        return {}

    def fingerprint(self) -> dict[str, Any]:
        """The settings that have an effect, as JSON, with a hash of the content in place of each path."""
        paths = {name: content_hash(value) for name, value in self if isinstance(value, Path) and value.exists()}
        return self.model_dump(mode="json", exclude=set(self.overruled())) | paths


def content_hash(*paths: Path) -> str:
    digest = hashlib.sha256()
    for name in (name for path in paths for name in [path, *sorted(path.rglob("*"))] if name.is_file()):
        with name.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"content {digest.hexdigest()[:12]}"


def read_toml(path: Path) -> dict[str, Any]:
    """The file's keys, in any letter case and with hyphens or underscores."""
    text = read_text(path, _MAX_TOML_BYTES)
    try:
        content = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a path with backslashes in single quotes." if "\\" in text else ""
        raise InputError(f"{path} is not TOML: {error}.{hint}") from None
    values = {key.lower().replace("-", "_"): value for key, value in content.items()}
    if len(values) < len(content):
        raise InputError(f"{path} gives one setting twice, in two spellings.")
    return values


def choose_settings(
    model: str, preset: str | None = None, config: Path | None = None, flags: Mapping[str, Any] | None = None
) -> Any:
    """The model's `Settings`. A path in the TOML file is relative to that file."""
    training = part("reference", model, "training")
    written = read_toml(config) if config else {}
    named = written.pop("preset", "default")
    presets = {"default": {}} | training.PRESETS
    if (preset := str(preset or named).lower()) not in presets:
        raise InputError(f"There is no preset {preset!r} for {model}. Choose from {', '.join(presets)}.")
    if unknown := sorted({*written, *(flags or {})} - set(training.Settings.model_fields)):
        raise InputError(f"There is no setting {unknown[0]!r}. See: python -m reference train {model} --help")
    try:
        settings = training.Settings(**presets["default"] | presets[preset] | written | dict(flags or {}))
    except ValidationError as error:
        raise InputError(f"Bad settings: {explain(error)}.") from None
    paths = {name: value for name, value in settings if isinstance(value, Path) and name not in (flags or {})}
    if empty := [name for name in paths if written.get(name) == ""]:
        raise InputError(f"{config} gives an empty path as {empty[0]}. Fill it in, or leave the line out.")
    placed = {name: config.parent / os.path.expanduser(path) for name, path in paths.items() if config}
    settings = settings.model_copy(update=placed)
    _refuse_overruled(settings, {*written, *(flags or {})})
    return settings


def _refuse_overruled(settings: TrainingSettings, given: set[str]) -> None:
    faults = [
        f"--{name.replace('_', '-')} {getattr(settings, name)} would have no effect: {reason}. Leave it out."
        for name, (value, reason) in settings.overruled().items()
        if name in given and getattr(settings, name) != value
    ]
    if faults:
        raise InputError("\n".join(faults))
