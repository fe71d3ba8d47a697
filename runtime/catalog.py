"""Finding a model's modules by its name. A model is a folder of that name under `models/` in each package."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from runtime.errors import InputError

MODELS = tuple(module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "models")]) if module.ispkg)


def declaration(model: str) -> ModuleType:
    """The model's package in `runtime`, which states its public names and imports nothing."""
    return import_module(f"runtime.models.{model}")


# The model whose weights come with semlink, and which commands take where none is named.
DEFAULT_MODEL = next(model for model in MODELS if getattr(declaration(model), "DEFAULT", False))


def has_part(package: str, model: str, name: str) -> bool:
    return bool(find_spec(f"{package}.models.{model}") and find_spec(f"{package}.models.{model}.{name}"))


def part(package: str, model: str, name: str) -> ModuleType:
    """The module `package.models.model.name`."""
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    return import_module(f"{package}.models.{model}.{name}")


def parts(package: str, name: str) -> Iterator[tuple[str, ModuleType]]:
    """Each model that has such a module, and the module."""
    return ((model, part(package, model, name)) for model in MODELS if has_part(package, model, name))
