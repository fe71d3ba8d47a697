"""`python -m reference`: train a model."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from reference.training.job import train
from runtime import console
from runtime.bundle.manifest import default_path
from runtime.catalog import parts
from runtime.cli import program

app = program.application()
app.add_typer(
    trainers := program.application("Train a model and write its bundle, which python -m export makes ready to run."),
    name="train",
)


@app.callback()
def commands() -> None:
    """Train and adapt models."""


def _option(name: str, kind: Any, text: str | None, default: object = None, shown: object = True) -> inspect.Parameter:
    option = typer.Option(help=text, show_default=shown if isinstance(shown, bool) else str(shown))
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _command(model: str, training: ModuleType) -> Callable[..., None]:
    """A command with a flag for each of the model's settings."""

    def command(out: Path, **flags: Any) -> None:
        train(model, out, **{name: value for name, value in flags.items() if value not in (None, [])})
        if not int(os.environ.get("RANK", 0)):
            console.note(f"To run it, add its graphs with: python -m export {model} --bundle {out}")
            print(console.printable(str(out)))

    options = [
        _option(
            "out", Path, "The bundle to write. Checkpoints and the loss log go to OUT.training.", default_path(model)
        ),
        _option(
            "preset",
            str | None,
            f"Other defaults for the settings below: {', '.join({'default': None} | training.PRESETS)}.",
        ),
        _option("config", Path | None, "A TOML file of those settings, such as steps = 100. Flags override it."),
        _option("resume", bool, "Go on from the last checkpoint, which needs the same settings.", False),
        _option("device", str, "auto, cpu, cuda or cuda:N.", "auto"),
    ]
    for name, field in training.Settings.model_fields.items():
        default = training.PRESETS.get("default", {}).get(name, None if field.is_required() else field.default)
        shown = False if default is None else f"{default:g}" if isinstance(default, float) else str(default)
        options.append(_option(name, field.annotation | None, field.description, shown=shown))
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in options}
    return command


for name, module in parts("reference", "training"):
    trainers.command(name, help=module.__doc__, short_help=module.__doc__)(_command(name, module))
for _, module in parts("reference", "commands"):
    app.add_typer(module.app)

if __name__ == "__main__":
    program.run(app)
