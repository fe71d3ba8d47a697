"""Reading a bundle: a folder with a manifest, weights, a tokenizer, golden outputs and graphs."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import SerializeAsAny, StringConstraints, ValidationError, field_validator

from runtime.bundle.config import Architecture, Frozen, Precision, Shortcuts
from runtime.errors import BundleError, explain
from runtime.io.files import exists
from runtime.models import MODELS, part
from runtime.text.tokenizer import Tokenizer, load_tokenizer

FORMAT = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
TOKENIZER = "tokenizer.json"
GOLDEN = "golden.safetensors"
IDENTITY = "identity"  # in the provenance: a hash of the model's own weights, sizes and tokenizer

TokenizerKind = Literal["bpe", "words"]
# Relative, and with no way out of the folder.
FileName = Annotated[str, StringConstraints(pattern=r"^([\w-]+/)*[\w-][\w.-]*$")]


class Manifest(Frozen):
    """`graphs` lists the stages for each precision, and `files` the SHA-256 of every other file.

    On disk it also has a `digest` of its own content.
    """

    format: int = FORMAT
    architecture: SerializeAsAny[Architecture]
    shortcuts: Shortcuts | None = None
    tokenizer: TokenizerKind | None = None
    graphs: dict[Precision, list[str]] = {}
    provenance: dict[str, str] = {}
    files: dict[FileName, str] = {}

    @field_validator("architecture", mode="before")
    @classmethod
    def _by_model(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        if value.get("model") not in MODELS:
            raise BundleError(f"This semlink has no model {value.get('model')!r}. Upgrade it to open the bundle.")
        return part("runtime", value["model"], "config").Config.model_validate(value)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def graph_file(precision: Precision, stage: str) -> str:
    return f"onnx/{precision}/{stage}.onnx"


def default_path(model: str) -> Path:
    return Path("bundles") / model


def read_manifest(path: Path, model: str = "deepsc") -> Manifest:
    """The manifest of any model. `model` only words the advice where there is none."""
    file = path / MANIFEST
    if not exists(file):
        command = "export deepsc" if model == "deepsc" else f"reference train {model}"
        raise BundleError(f"There is no bundle at {path}. Write one with: python -m {command} --out {path}")
    try:
        content = json.loads(file.read_bytes())
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            raise BundleError(
                f"{path} has bundle format {content['format']!r}, and this semlink reads {FORMAT}. Upgrade semlink."
            )
        if not isinstance(content, dict) or content.pop("digest", None) != digest(content):
            raise BundleError(f"{file} is damaged or has been edited. Export the model again.")
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise BundleError(f"{file} is damaged ({explain(error)}). Export the model again.") from None
    except (ValueError, RecursionError):
        raise BundleError(f"{file} is damaged: it is not JSON. Export the model again.") from None


class Bundle:
    """A bundle whose files all match their hashes.

    With `graphs=False` the graphs are not checked, since `export` can rebuild them. With `model`, a bundle
    of another model is refused.
    """

    def __init__(self, path: str | PathLike[str], graphs: bool = True, model: str | None = None) -> None:
        self.path = Path(path).absolute()
        self.manifest = read_manifest(Path(path), model or "deepsc")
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
