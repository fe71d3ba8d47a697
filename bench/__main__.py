"""`python -m bench`: measure engines beside their peers."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

from bench.adapters import adapters
from bench.speed.commands import benchmark, plot, text, tune
from bench.sweep.command import sweep
from runtime.catalog import parts
from runtime.cli import program

app = program.application()
app.callback(invoke_without_command=True)(benchmark)
for command in text, tune, plot, sweep, adapters:
    app.command()(command)

groups = {
    "reproduce": program.application("Train a model and score it beside published figures."),
    "speed": program.application("Time a model that is no link beside its peers."),
}
for name, group in groups.items():
    app.add_typer(group, name=name)
for model, module in parts("bench", "commands"):
    for command in getattr(module, "COMMANDS", ()):
        app.command()(command)
    for name, group in groups.items():
        if hasattr(module, name):
            group.command(model)(getattr(module, name))

if __name__ == "__main__":
    program.run(app)
