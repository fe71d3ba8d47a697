"""`python -m export`: write a bundle with checked ONNX graphs."""

from runtime.cli import interrupts

if __name__ == "__main__":
    interrupts.end_at_once()

from export.command import command_for
from runtime.catalog import MODELS, has_part, part
from runtime.cli import program

app = program.application(
    "Export a model, check it against PyTorch, and print where the bundle is. "
    "Another model that is in the way is kept as NAME.old-N."
)
for model in MODELS:
    own = has_part("export", model, "commands")
    app.command(model)(part("export", model, "commands").export if own else command_for(model))

if __name__ == "__main__":
    program.run(app)
