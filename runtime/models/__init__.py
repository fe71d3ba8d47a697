"""A package for each model. Whatever serves all models finds a model's parts by its name."""

import pkgutil

MODELS = tuple(module.name for module in pkgutil.iter_modules(__path__))
