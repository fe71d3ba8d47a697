"""A package for each model. Whatever serves all models finds a model's parts by its name."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from runtime.errors import InputError

MODELS = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def part(package: str, model: str, name: str) -> ModuleType:
    """The module `package.models.model.name`."""
    if model not in MODELS:
        raise InputError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    return import_module(f"{package}.models.{model}.{name}")


def parts(package: str, name: str) -> Iterator[tuple[str, ModuleType]]:
    """Each model that has such a module, and the module."""
    for model in MODELS:
        if find_spec(f"{package}.models.{model}") and find_spec(f"{package}.models.{model}.{name}"):
            yield model, part(package, model, name)
