"""Opening a bundle, with every file checked against its hash."""

import hashlib
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.numpy

from runtime.bundle.config import Architecture, Precision
from runtime.bundle.manifest import TOKENIZER, graph_file, read_manifest
from runtime.catalog import DEFAULT_MODEL
from runtime.errors import BundleError, EngineUnavailableError
from runtime.io.files import exists
from runtime.text.tokenizer import Tokenizer, load_tokenizer


class Bundle:
    """A bundle whose files all match their hashes.

    With `graphs=False` the graphs are not checked, since `export` can rebuild them. With `model`, a bundle
    of another model is refused.
    """

    def __init__(self, path: str | PathLike[str], graphs: bool = True, model: str | None = None) -> None:
        self.path = Path(path).absolute()
        self.manifest = read_manifest(Path(path), model or DEFAULT_MODEL)
        if model not in (None, self.manifest.architecture.model):
            raise self._other_model(str(model))
        self._stamps: dict[str, tuple[int, ...]] = {}
        for name in self.manifest.files:
            if graphs or not name.startswith("onnx/"):
                self.file(name)

    def config[Config: Architecture](self, kind: type[Config]) -> Config:
        """The architecture, which must be of this kind."""
        if not isinstance(config := self.manifest.architecture, kind):
            raise self._other_model(kind.name())
        return config

    def _other_model(self, wanted: str) -> BundleError:
        return BundleError(f"{self.path} holds the {self.manifest.architecture.model} model, and this needs {wanted}.")

    def file(self, name: str) -> Path:
        """The path of a file. It is hashed again only if it has changed since the last time."""
        path = self.path / name
        if name not in self.manifest.files or not exists(path):
            raise self._damaged(name, "is missing")
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
        if self._stamps.get(name) != stamp:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.manifest.files[name]:
                    raise self._damaged(name, "is truncated or changed")
            self._stamps[name] = stamp
        return path

    def graphs(self, precision: Precision) -> dict[str, bytes]:
        """Each stage's ONNX graph."""
        if precision not in self.manifest.graphs:
            raise EngineUnavailableError(
                f"the bundle has no {precision} graphs. Add them with: "
                f"python -m export {self.manifest.architecture.model} --bundle {self.path} --precision {precision}"
            )
        return {
            stage: self.file(graph_file(precision, stage)).read_bytes() for stage in self.manifest.graphs[precision]
        }

    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.manifest.tokenizer, self.file(TOKENIZER).read_text("utf-8"))

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(self.file(name))

    def _damaged(self, name: str, fault: str) -> BundleError:
        remedy = "Copy the bundle or export the model again."
        if name.startswith("onnx/"):
            remedy = f"Rebuild it with: python -m export {self.manifest.architecture.model} --bundle {self.path}"
        return BundleError(f"The bundle at {self.path} is damaged: {name} {fault}. {remedy}")
