"""`python -m runtime`: run an exported model."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

from runtime import console
from runtime.models import parts

app = console.application()


@app.callback()
def commands() -> None:
    """Run an exported model.

    To try one: python -m export deepsc, then python -m runtime send "Hello."
    """


for _, module in parts("runtime", "commands"):
    app.add_typer(module.app)

if __name__ == "__main__":
    console.run(app)
