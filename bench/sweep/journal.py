"""The output folder's record of a sweep, from which an interrupted one resumes."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.metrics.tally import Tally
from bench.outputs import Outputs
from bench.sweep.runners import WorkItem
from runtime.errors import InputError

SETTINGS = "settings.json"
JOURNAL = "journal.jsonl"
_FORMAT = "semlink sweep 1"
_UNVERIFIABLE = re.compile(r'"([^"]*) \([0-9a-f]{12}\)"')  # how version 0.3.0 recorded a callable


def sweep_outputs(folder: Path) -> Outputs:
    return Outputs(folder, "sweep")


class Journal:
    """The finished tasks. With a folder, each is appended to a file as it comes."""

    def __init__(self, folder: Path | None) -> None:
        self.tallies: dict[WorkItem, Tally] = {}
        self._folder, self._lock = folder, threading.Lock()
        self._earlier: dict[str, Any] | None = None

    def check(self, settings: Mapping[str, Any], outputs: Sequence[str]) -> None:
        """Refuse a folder that holds a sweep with other `settings`, or someone else's files of these names."""
        if self._folder is None:
            return
        record = None
        with suppress(FileNotFoundError, ValueError, RecursionError):
            record = json.loads((self._folder / SETTINGS).read_bytes())
        if isinstance(record, dict) and record.get("format") == _FORMAT:
            self._earlier = record
            if own := _UNVERIFIABLE.search(json.dumps(self._section("settings").get("channels"), ensure_ascii=False)):
                raise InputError(
                    f"{self._folder} holds a sweep of semlink 0.3.0 with a callable of your own, {own[1]!r}. Its "
                    "journal cannot show that this is the same channel, so it is not resumed. Give another folder."
                )
            self._require_same("settings", settings)
        elif (self._folder / JOURNAL).exists():
            raise InputError(
                f"{self._folder} holds a {JOURNAL}, but its {SETTINGS} is missing, damaged or not a sweep's. "
                "Restore that file, or give another --out."
            )
        sweep_outputs(self._folder).claim([SETTINGS, *outputs], ours=self._earlier is not None)

    def begin(self, record: Mapping[str, Any]) -> None:
        """Write `record`, or for an earlier sweep on the same engines, read what it finished."""
        if self._folder is None:
            return
        if self._earlier is None:
            text = json.dumps({"format": _FORMAT, **record}, indent=2, ensure_ascii=False, allow_nan=False)
            sweep_outputs(self._folder).write(SETTINGS, f"{text}\n".encode(errors="backslashreplace"))
        else:
            self._require_same("engines", record["engines"])
            if "contents" in self._earlier:
                self._require_same("contents", record["contents"])
        with (self._folder / JOURNAL).open("a+b") as file:
            file.seek(0)
            line = b"\n"
            for line in file:
                with suppress(ValueError, TypeError, LookupError, RecursionError):  # a line cut short is measured again
                    task, tally = json.loads(line)
                    self.tallies[WorkItem(*task)] = Tally.from_json(tally)
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def keep(self, task: WorkItem, tally: Tally) -> None:
        with self._lock:
            self.tallies[task] = tally
            if self._folder is not None:
                with (self._folder / JOURNAL).open("a", encoding="ascii") as file:
                    file.write(json.dumps([task, tally.to_json()], separators=(",", ":")) + "\n")

    def _section(self, name: str) -> dict[str, Any]:
        section = (self._earlier or {}).get(name)
        return section if isinstance(section, dict) else {}

    def _require_same(self, section: str, now: Mapping[str, Any]) -> None:
        before = self._section(section)
        for name, value in json.loads(json.dumps(now)).items():
            if before.get(name) != value:
                raise InputError(
                    f"{self._folder} holds a sweep with other {section}: {name} was {json.dumps(before.get(name))} "
                    f"and is now {json.dumps(value)}. Resume with the same {section}, or give another --out."
                )


@contextmanager
def open_journal(folder: Path | None) -> Iterator[Journal]:
    """A journal whose folder no other sweep can use meanwhile."""
    if folder is None:
        yield Journal(None)
        return
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must name a folder, and {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another sweep is writing to {folder}.") from None
    with lock:
        yield Journal(folder)
