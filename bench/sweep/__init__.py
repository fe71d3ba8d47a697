"""Quality against SNR for any model with a `Study`: `run_sweep(Settings(...), out)`."""

from bench.sweep.run import run_sweep
from bench.sweep.settings import Settings

__all__ = ["Settings", "run_sweep"]
