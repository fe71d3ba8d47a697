"""What a measurement runs on where the user names nothing."""

from pathlib import Path

from runtime import console
from runtime.bundle import default_path
from runtime.io.files import exists

SAMPLES = Path(__file__).parent / "samples.txt"


def default_bundle(given: Path | None) -> Path:
    """`given`, or else bundles/deepsc, where the shipped model is exported if nothing is there."""
    path = given or default_path("deepsc")
    if given is None and not exists(path):
        from export.build import export_bundle
        from export.models.deepsc.sources import shipped_checkpoint

        export_bundle(shipped_checkpoint(), path, report=console.note)
    return path
