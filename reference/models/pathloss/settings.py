"""The settings of a path-loss training."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from reference.training import TrainingSettings
from reference.training.settings import Overruled
from runtime.models.pathloss.config import CLASS_DB, Predictor


class Settings(TrainingSettings):
    data: Path | None = Field(default=None, description="A .npz, .mat or CSV of rays; by default synthetic ones.")
    predictor: Predictor | None = Field(
        default=None, description="Read each ray (the default), or the 60 bins (the default with --augment cvae)."
    )
    augment: Literal["none", "cvae", "oversample"] = Field(
        default="none", description="How to add samples of the scarce classes."
    )
    scarce: list[int] | None = Field(
        default=None,
        description="A scarce class's lower edge in dB; may be repeated. By default, those under half the mean size.",
    )
    added: int | None = Field(
        default=None, ge=1, le=1_000_000, description="Samples to add; by default a third of the predictor's users."
    )
    share: float = Field(default=1.0, gt=0, le=1, description="The share of the training users for the predictor.")
    steps: int = Field(default=4000, ge=1, le=10**8, description="The predictor's steps.")
    cvae_steps: int | None = Field(
        default=None, ge=0, le=10**8, description="By default half of --steps. With 0 there is no generator."
    )
    cvae_width: int = Field(default=300, ge=1, le=4096, description="The size of its hidden layers.")
    batch: int = Field(default=128, ge=1, le=65536, description="Users in a step.")
    learning_rate: float = Field(default=0.01, gt=0, description="The predictor's. The CVAE's is a fifth of it.")
    min_db: int = Field(default=80, ge=10, multiple_of=CLASS_DB, description="Users with less loss are left out.")
    max_db: int = Field(default=180, le=400, multiple_of=CLASS_DB, description="Users with more loss are left out.")
    risk_threshold: float | None = Field(
        default=None, ge=0, description="The normalised distance above which users are flagged; by default calibrated."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_db >= self.max_db:
            raise ValueError("--min-db must be below --max-db")
        if self.augment == "cvae" and self.predictor == "rays":
            raise ValueError("the CVAE generates the 60 bins and no rays, so --augment cvae needs --predictor bins")
        if self.augment == "cvae" and self.cvae_steps == 0:
            raise ValueError("--augment cvae needs --cvae-steps above 0")
        if self.augment == "none" and (self.scarce or self.added):
            raise ValueError("--scarce and --added need --augment cvae or --augment oversample")
        edges = range(self.min_db, self.max_db, CLASS_DB)
        if unknown := [edge for edge in self.scarce or [] if edge not in edges]:
            raise ValueError(f"no class starts at {unknown[0]} dB. Choose --scarce from {', '.join(map(str, edges))}")
        return self

    def overruled(self) -> dict[str, Overruled]:
        return {"cvae_width": Overruled(None, "it needs --cvae-steps above 0")} if self.cvae_steps == 0 else {}


PRESETS = {"paper": {"predictor": "bins", "augment": "cvae", "share": 0.1, "steps": 1000, "cvae_steps": 2000}}
