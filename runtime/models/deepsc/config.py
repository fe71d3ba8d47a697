"""DeepSC's sizes."""

from typing import Literal

from runtime.bundle.config import LinkConfig


class Config(LinkConfig):
    model: Literal["deepsc"] = "deepsc"
