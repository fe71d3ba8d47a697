"""The folder beside a bundle that holds its training's settings, checkpoints and loss log."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from reference.bundle.record import CHECKPOINTS, LOSSES, PLOT, SETTINGS, Record
from reference.training.log import Row, as_csv, as_plot
from runtime.bundle.manifest import IDENTITY
from runtime.errors import InputError
from runtime.io.files import draft_pattern, exists, replace_file, replace_keeping

SavedPhase = tuple[dict[str, Tensor], dict[str, Any]]


class Folder(Record):
    """`OUT.training`. Every file in it is replaced whole or not at all, and only by the run that wrote it.

    `describe` gives this run's settings. It reads all of the data, so it is called late, and once.
    `note` hears of files that were moved out of the way.
    """

    def __init__(
        self,
        out: Path,
        describe: Callable[[], dict[str, Any]] = dict,
        note: Callable[[str], None] = lambda message: None,
    ) -> None:
        super().__init__(out)
        self._describe = describe
        self._note = note
        self._checkpoints = self.path / CHECKPOINTS
        self._used: set[str] = set()

    @property
    def started(self) -> bool:
        """Whether an unfinished run has left checkpoints."""
        return not self.finished and any(self._checkpoints.glob("*.safetensors"))

    @cached_property
    def _own(self) -> dict[str, Any]:
        return self._describe()

    def differences(self) -> list[str]:
        """How the stored settings differ from this run's."""
        if not (stored := self.settings()):
            return ["settings.json is missing or damaged"]
        return [f"{key} was {stored.get(key)}, not {new}" for key, new in self._own.items() if stored.get(key) != new]

    def begin(self) -> None:
        """Store this run's settings."""
        self.shelve()
        self._write(SETTINGS, _as_json(self._own))

    def log(self, history: Sequence[Row]) -> None:
        """Store the losses, which have grown by one row."""
        self._write(LOSSES, as_csv(history), replacing=as_csv(history[:-1]))

    def finish(self, history: Sequence[Row], identity: str) -> None:
        """Record that the run has written the bundle of this `identity`."""
        if history:
            self._write(PLOT, as_plot(history))
        outcome = {"finished": True, IDENTITY: identity, CHECKPOINTS: sorted(self._used)}
        self._write(SETTINGS, _as_json(self._own | outcome), replacing=_as_json(self._own))
        self.tidy()

    def _write(self, name: str, content: bytes, replacing: bytes | None = None) -> None:
        """A file that holds anything but this content, or what it is `replacing`, is not ours to lose."""
        path = self.path / name
        if kept := replace_keeping(path, content, replacing):
            self._note(f"What {path} held before is now at {kept}.")

    def save(self, phase: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        apart = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        replace_file(self._file(phase), safetensors.torch.save(apart, {"facts": json.dumps(facts)}))
        self._used.add(self._file(phase).name)

    def load(self, phase: str) -> SavedPhase | None:
        if not exists(path := self._file(phase)):
            return None
        self._used.add(path.name)
        try:
            with safetensors.safe_open(path, "pt") as file:
                return file.get_tensors(), json.loads(file.metadata()["facts"])
        except safetensors.SafetensorError:
            raise InputError(f"{path} is damaged. Delete it to train that phase again.") from None

    def tidy(self) -> None:
        """Remove the files that a kill cut short and, once the bundle is written, the run's own checkpoints."""
        for path in self.path.rglob(draft_pattern("*")):
            path.unlink()
        if self.finished:
            own = self.settings().get(CHECKPOINTS, [])
            for path in self._checkpoints.glob("*.safetensors"):
                if path.name in own:
                    path.unlink()
            if kept := self.clear_shelf():
                self._note(f"The settings and losses of an earlier run are now in {kept}.")

    def _file(self, phase: str) -> Path:
        return self._checkpoints / f"{'-'.join(phase.replace('/', ' ').split())}.safetensors"


def _as_json(settings: Mapping[str, Any]) -> bytes:
    return json.dumps(settings, indent=2).encode() + b"\n"
