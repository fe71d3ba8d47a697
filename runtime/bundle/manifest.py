"""A bundle's manifest, and the names of its files."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import SerializeAsAny, StringConstraints, ValidationError, field_validator

from runtime.bundle.config import Architecture, Frozen, Precision, Shortcuts
from runtime.catalog import DEFAULT_MODEL, MODELS, part
from runtime.errors import BundleError, explain
from runtime.io.files import exists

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


def read_manifest(path: Path, model: str = DEFAULT_MODEL) -> Manifest:
    """The manifest of any model. `model` only words the advice where there is none."""
    file = path / MANIFEST
    if not exists(file):
        command = f"export {model}" if model == DEFAULT_MODEL else f"reference train {model}"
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
