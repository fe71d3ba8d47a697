"""The settings and losses of the training that wrote a bundle. They lie in `BUNDLE.training`, and move with it."""

import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runtime.bundle.manifest import IDENTITY, MANIFEST, read_manifest
from runtime.errors import BundleError
from runtime.io import files
from runtime.io.files import exists

SETTINGS = "settings.json"
LOSSES = "losses.csv"
PLOT = "losses.png"
CHECKPOINTS = "checkpoints"


def _folder_of(bundle: Path) -> Path:
    return bundle.with_name(f"{bundle.name}.training")


def old_names(path: Path) -> Iterator[Path]:
    """Each NAME.old-N that is free, and has no record of a training beside it."""
    return (name for name in files.old_names(path) if not os.path.lexists(_folder_of(name)))


def _read_settings(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SETTINGS).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _is_about(settings: dict[str, Any], bundle: Path) -> bool:
    """False where the settings are known to be another model's. Those of version 0.3.0 hold no identity."""
    try:
        identity = read_manifest(bundle).provenance.get(IDENTITY)
    except BundleError:
        return exists(bundle / MANIFEST)
    return bool(settings.get(IDENTITY, identity) == identity)


class Record:
    """While a new run uses the folder, the record of the bundle that is still in place waits on a shelf in it."""

    def __init__(self, bundle: Path) -> None:
        self._bundle = bundle.resolve()
        self.path = _folder_of(self._bundle)
        self._shelf = self.path / "earlier-run"

    def settings(self) -> dict[str, Any]:
        return _read_settings(self.path)

    @property
    def finished(self) -> bool:
        """Whether the stored run has written its bundle."""
        return bool(self.settings().get("finished"))

    def describes(self, bundle: Path) -> bool:
        """Whether `bundle` holds the model of the stored run."""
        return self.finished and _is_about(self.settings(), bundle)

    def shelve(self) -> None:
        """Move a finished run's files out of the way of a new one's."""
        if not self.finished:
            return
        self.clear_shelf()
        self._shelf.mkdir(exist_ok=True)
        if any((self.path / CHECKPOINTS).glob("*")):
            (self.path / CHECKPOINTS).replace(self._shelf / CHECKPOINTS)
        for name in (LOSSES, PLOT, SETTINGS):  # the settings last, so that this is taken up again after a kill
            if exists(self.path / name):
                (self.path / name).replace(self._shelf / name)

    def follow(self, kept: Path) -> None:
        """Move beside the bundle, which is now at `kept`."""
        if self.describes(kept):
            self.shelve()
        if (shelved := _read_settings(self._shelf)) and _is_about(shelved, kept):
            self._shelf.replace(_folder_of(kept))

    def clear_shelf(self) -> Path | None:
        """Keep a record that no bundle took along at the returned path, unless the stored run has repeated it."""
        if not exists(self._shelf / SETTINGS):
            return None
        names = os.listdir(self._shelf)
        if filecmp.cmpfiles(self._shelf, self.path, names, shallow=False)[0] != names:
            return self._shelf.replace(_folder_of(next(old_names(self._bundle))))
        shutil.rmtree(self._shelf)
        return None
