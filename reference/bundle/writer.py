"""Putting a finished bundle in place, so that no failure or other export can lose anything."""

import ctypes
import glob
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from filelock import FileLock

from reference.bundle.record import Record, old_names
from runtime.bundle.manifest import IDENTITY, MANIFEST, Manifest, digest, read_manifest
from runtime.errors import BundleError
from runtime.io.files import exists

SHIPPED = "shipped model"  # its `source` in the provenance
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # see renameat2(2)


class Draft:
    """A bundle being written beside its destination."""

    def __init__(self, folder: Path, destination: Path) -> None:
        self.folder, self.destination = folder, destination
        self._hashes: dict[str, str] = {}

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self._hashes[name] = hashlib.sha256(content).hexdigest()

    def seal(self, manifest: Manifest) -> None:
        """Write the manifest, with the hash of each file."""
        self._manifest = manifest.model_copy(update={"files": dict(self._hashes)})
        content = self._manifest.model_dump(mode="json")
        self.write(MANIFEST, json.dumps(content | {"digest": digest(content)}, indent=2).encode() + b"\n")

    def install(self) -> Path | None:
        """Move into place. Whatever was there and cannot be made again is kept, at the returned path."""
        target = self.destination
        if not (target.exists() and any(target.iterdir())):
            self.folder.replace(target)
            return None
        old = _manifest_at(target)
        same = old is not None and old.provenance.get(IDENTITY) == self._manifest.provenance[IDENTITY]
        expendable = old is not None and (same or old.provenance.get("source") == SHIPPED) and _untouched(target, old)
        aside, spare = islice(old_names(target), 2)
        _swap(self.folder.replace(aside), target, spare)
        if expendable:
            aside.replace(self.folder)  # removed with the draft, so that no half of a bundle is ever in sight
            return None
        if not same:
            Record(target).follow(aside)
        return aside


def _manifest_at(path: Path) -> Manifest | None:
    try:
        return read_manifest(path)
    except BundleError:
        return None


def _untouched(bundle: Path, manifest: Manifest) -> bool:
    """Whether every file in `bundle` is one that was written there, and is as it was written."""
    for path in bundle.rglob("*"):
        if path.is_symlink():
            return False
        name = path.relative_to(bundle).as_posix()
        if path.is_dir() or name == MANIFEST:
            continue
        if name not in manifest.files:
            return False
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != manifest.files[name]:
                return False
    return True


def _swap(new: Path, old: Path, spare: Path) -> None:
    """Exchange two folders: in one step where the system can, so that `old` is never missing, or else by `spare`."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None or rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
        old.replace(spare)
        new.replace(old)
        spare.replace(new)


def require_destination(path: Path) -> None:
    """Refuse a path that holds something other than a bundle."""
    if path.is_file() or (exists(path) and any(path.iterdir()) and not _looks_like_bundle(path)):
        raise BundleError(f"{path} exists and is not a bundle. Give --out a new or empty folder.")


def _looks_like_bundle(path: Path) -> bool:
    return (path / MANIFEST).exists() and any(path.glob("*.safetensors"))


@contextmanager
def draft_bundle(destination: Path) -> Iterator[Draft]:
    """A draft that is removed unless it is installed. Writers take turns, so any other draft is a dead one's."""
    require_destination(destination)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{destination.name}.draft-"
    with FileLock(destination.with_name(f".{destination.name}.lock")):
        for abandoned in destination.parent.glob(glob.escape(prefix) + "[a-z0-9_]" * 8):
            shutil.rmtree(abandoned, ignore_errors=True)  # another user's may stay
        with tempfile.TemporaryDirectory(prefix=prefix, dir=destination.parent) as scratch:
            yield Draft(Path(scratch) / "bundle", destination)
