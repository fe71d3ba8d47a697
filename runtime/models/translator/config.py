"""The translator's sizes."""

from typing import Literal

from pydantic import Field

from runtime.bundle.config import EncoderDecoderConfig


class Config(EncoderDecoderConfig):
    """One vocabulary serves both languages. With `tied`, so does one matrix for both embeddings and the output."""

    source = "tokens"

    model: Literal["translator"] = "translator"
    max_tokens: int = Field(default=64, ge=8, le=1024)
    tied: bool = True

    @property
    def longest_source(self) -> int:
        """Tokens in one piece of input, BOS and EOS included. It leaves room for a translation that is longer."""
        return self.max_tokens * 3 // 4
