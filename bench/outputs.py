"""Writing results. A command replaces a file only if it wrote that very content itself."""

import glob
import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runtime import console
from runtime.errors import InputError
from runtime.io.files import draft_pattern, old_names, replace_file

LEDGER = ".semlink-written"


class Outputs:
    """The files that `command` writes in `folder`.

    The folder's ledger has a line for each file that was written there: the command, the name and the SHA-256.
    """

    def __init__(self, folder: Path, command: str) -> None:
        self.folder = folder
        self._command = command

    def claim(self, names: Iterable[str], ours: bool = False) -> None:
        """Before any work, refuse a folder with someone else's files of these names.

        `ours` says that the command has run in this folder, so that what the ledger lacks is no reason to refuse.
        """
        entries = self._entries()
        for name in names:
            path = self.folder / name
            if blocking := [parent for parent in path.parents if parent.is_file()]:
                raise InputError(f"{blocking[0]} is a file, where the results need a folder. Give another place.")
            if path.is_dir():
                raise InputError(f"{path} is a folder, where the results need a file. Give another place.")
            writers = [command for command, written, _ in entries if written == name]
            if path.exists() and (writers[-1] != self._command if writers else not ours):
                origin = f"from bench {writers[-1]}" if writers else f"that bench {self._command} has no record of"
                raise InputError(f"{self.folder} holds a {name} {origin}. Move it away, or write to another place.")
            for abandoned in path.parent.glob(draft_pattern(glob.escape(path.name))):
                abandoned.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        """A file that cannot be shown to be this command's own, unchanged, is first moved to `NAME.old-N`."""
        path = self.folder / name
        entry = (self._command, name, hashlib.sha256(content).hexdigest())
        entries = self._entries()
        if path.exists():
            with path.open("rb") as file:
                present = (self._command, name, hashlib.file_digest(file, "sha256").hexdigest())
            if present != entry and present not in entries:
                _keep_aside(path)
        if [other for other in entries if other[1] == name][-1:] != [entry]:
            self.folder.mkdir(parents=True, exist_ok=True)
            # Before the file, so that a kill leaves none unknown. The line break ends a line that a kill cut short.
            with (self.folder / LEDGER).open("a", encoding="ascii") as ledger:
                ledger.write(f"\n{json.dumps(entry)}")
        replace_file(path, content)

    def begins_with(self, name: str, start: bytes) -> bool:
        """Whether there is such a file. It tells a command's earlier results in a folder with no ledger."""
        if not (path := self.folder / name).is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(start)) == start

    def _entries(self) -> list[tuple[str, str, str]]:
        path = self.folder / LEDGER
        entries = []
        for line in path.read_bytes().splitlines() if path.is_file() else []:
            with suppress(ValueError, TypeError, RecursionError):
                command, name, digest = json.loads(line)
                entries.append((command, name, digest))
        return entries


class OutputFile:
    """One file that the user has named, so that whatever is there is moved aside rather than refused."""

    def __init__(self, path: Path, command: str) -> None:
        if not path.absolute().parent.is_dir():
            raise InputError(f"There is no folder {path.parent} for {path.name}.")
        self._path = path
        self._target = path.resolve()
        self._outputs = Outputs(self._target.parent, command)
        self._outputs.claim([self._target.name], ours=True)

    def write(self, content: bytes) -> None:
        if self._path.exists() and not self._path.is_file():  # a pipe or a terminal, as in /dev/stdout
            self._path.write_bytes(content)
        else:
            self._outputs.write(self._target.name, content)


def _keep_aside(path: Path) -> None:
    aside = path.rename(next(old_names(path)))
    console.note(f"{path} may hold your own work, so it is kept as {aside.name}.")
