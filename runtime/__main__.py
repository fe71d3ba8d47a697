"""`python -m runtime`: run an exported model."""

from importlib import import_module
from importlib.util import find_spec

from runtime import console
from runtime.models import MODELS

app = console.application()


@app.callback()
def commands() -> None:
    """Run an exported model."""


for model in MODELS:
    if find_spec(name := f"runtime.models.{model}.commands"):
        app.add_typer(import_module(name).app)

if __name__ == "__main__":
    console.run(app)
