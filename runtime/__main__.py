"""`python -m runtime`: run an exported model."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

from runtime.catalog import DEFAULT_MODEL, parts
from runtime.cli import program

app = program.application()


@app.callback(help=f"Run an exported model. To make one: python -m export {DEFAULT_MODEL}")
def commands() -> None:
    pass


for _, module in parts("runtime", "commands"):
    app.add_typer(module.app)

if __name__ == "__main__":
    program.run(app)
