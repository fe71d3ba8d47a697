"""The sorter's sizes."""

from typing import Literal

from runtime.bundle.config import SequenceConfig
from runtime.text.tokens import EOS

FIRST_DIGIT = EOS + 1  # the token of digit 0; BOS and EOS are never used


class Config(SequenceConfig):
    """A sequence is `length` digits and then the same digits in order."""

    source = "prompt"

    model: Literal["sorter"] = "sorter"

    @property
    def length(self) -> int:
        return self.max_tokens // 2

    @property
    def digits(self) -> int:
        return self.vocabulary - FIRST_DIGIT
