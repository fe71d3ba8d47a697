"""Sorting sequences of digits with a trained model."""

from collections.abc import Iterable, Iterator

import numpy as np

from runtime.arrays import Array, namespace
from runtime.decoding.search import Search
from runtime.errors import InputError
from runtime.frames import named_array
from runtime.models.base import SequenceModel
from runtime.models.sorter.config import FIRST_DIGIT, Config
from runtime.text.chunking import at_once, chunks


class Sorter(SequenceModel[Config]):
    """The answer is the model's own: nothing checks that it is in order."""

    config_type = Config

    def sort(self, lines: Iterable[str]) -> list[str]:
        """A line of digits separated by spaces for each such line. A blank line stays blank."""
        return list(self.stream(at_once(lines)))

    def stream(self, lines: Iterable[str]) -> Iterator[str]:
        """`sort` in constant memory."""
        length, done = self.config.length, 0
        values = {str(digit): digit for digit in range(self.config.digits)}
        for chunk in chunks(lines):
            rows = [line.split() for line in chunk]
            for number, row in enumerate(rows, done + 1):
                if row and len(row) != length:
                    raise InputError(f"Line {number} has {len(row)} items, not {length} digits separated by spaces.")
                if wrong := set(row).difference(values):
                    raise InputError(f"Line {number} holds {min(wrong)[:20]!r}; digits go from 0 to {len(values) - 1}.")
            digits = np.array([values[item] for row in rows for item in row], np.int32).reshape(-1, length)
            answers = iter(self._sorted(digits).tolist())
            yield from (" ".join(map(str, next(answers))) if row else "" for row in rows)
            done += len(rows)

    def sort_digits(self, digits: Array) -> Array:
        """Sort each row of `digits`, integers `[sequences, length]`. The result is int32 of that shape."""
        digits, config = named_array("digits", digits), self.config
        xp = namespace(digits)
        if digits.ndim != 2 or digits.shape[1] != config.length or not xp.isdtype(digits.dtype, "integral"):
            found = f"{digits.dtype} {list(digits.shape)}"
            raise InputError(f"digits must be integers of shape [sequences, {config.length}], not {found}.")
        if xp.any((digits < 0) | (digits >= config.digits)):
            raise InputError(f"digits must lie between 0 and {config.digits - 1}.")
        return self._sorted(xp.astype(digits, xp.int32))

    def _sorted(self, digits: Array) -> Array:
        if not len(digits):
            return digits
        self._check_bucket(len(digits), 1)
        lengths = namespace(digits).full_like(digits[:, 0], self.config.length)
        return self._pipeline.receive(digits + FIRST_DIGIT, lengths, Search())[:, self.config.length :] - FIRST_DIGIT
