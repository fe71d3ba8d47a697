"""The text files of a corpus that is one file, a folder or an archive."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from reference.training.splits import is_held_out, listed
from runtime.errors import InputError
from runtime.io.files import parsing, refuse_lfs_pointer
from runtime.text.lines import is_gzipped, lines_of, read_lines

_TEXT_FILE = re.compile(r"[^.].*\.(txt|en)(\.gz)?", re.IGNORECASE)


def _is_archive(path: Path) -> bool:
    return not path.is_dir() and path.name.lower().endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


@contextmanager
def _archive(path: Path) -> Iterator[tarfile.TarFile]:
    refuse_lfs_pointer(path)
    with parsing(path, "a tar archive") as content, tarfile.open(fileobj=content) as archive:
        yield archive


class Texts(NamedTuple):
    """The files within `path` to train on, and those named as test or validation data. A single file has neither."""

    path: Path
    used: list[Path]
    held_out: list[Path]

    def lines(self) -> Iterator[str]:
        if _is_archive(self.path):
            yield from self._archived_lines()
            return
        for file in [self.path / name for name in self.used] or [self.path]:
            refuse_lfs_pointer(file)
            yield from read_lines(file)

    def _archived_lines(self) -> Iterator[str]:
        """Nothing is unpacked to disk. Files are read in the archive's order, since a gzip stream cannot jump back."""
        wanted = set(self.used)
        with _archive(self.path) as archive:
            for member in archive:
                if member.isfile() and (name := Path(member.name)) in wanted and (file := archive.extractfile(member)):
                    yield from lines_of(file, f"({name})", is_gzipped(name))


def find_texts(path: Path) -> Texts:
    """Europarl's kinds of text file, and of several languages' folders only the English one."""
    if path.is_dir():
        names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    elif _is_archive(path):
        with _archive(path) as archive:
            names = [Path(member.name) for member in archive if member.isfile()]
    else:
        return Texts(path, [], [])
    if not (texts := [name for name in names if _TEXT_FILE.fullmatch(name.name)]):
        raise InputError(f"{path} holds no .txt or .en file.")
    texts = [name for name in texts if (path / name).parent.name.lower() in ("en", "english")] or texts
    held_out = [name for name in texts if is_held_out(name)]
    if len(held_out) == len(texts):
        raise InputError(
            f"{path} holds only files named as test or validation data ({listed(held_out)}), which are not trained on. "
            "Give --data the training text."
        )
    return Texts(path, [name for name in texts if not is_held_out(name)], held_out)
