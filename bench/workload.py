"""What a measurement runs on where the user names nothing."""

from pathlib import Path

from runtime import console
from runtime.bundle.manifest import default_path
from runtime.catalog import DEFAULT_MODEL, part
from runtime.io.files import exists

SAMPLES = Path(__file__).parent / "samples.txt"


def default_bundle(given: Path | None) -> Path:
    """`given`, or else the default model's folder, where its shipped weights are exported if nothing is there."""
    path = given or default_path(DEFAULT_MODEL)
    if given is None and not exists(path):
        from export.build import export_bundle

        export_bundle(part("export", DEFAULT_MODEL, "sources").shipped_checkpoint(), path, report=console.note)
    return path
