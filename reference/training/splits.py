"""What a data file is for, by its name, and how a note lists such files."""

import re
from collections.abc import Sequence
from pathlib import PurePath

TRAINING, VALIDATION, TEST = "training", "validation", "test"

_MOST_LISTED = 20
_WORDS = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_ENDING = "(s|ing)?(sets?|data|split)?"
_SPLITS = {
    TRAINING: re.compile(r"train.*"),
    VALIDATION: re.compile(rf"(news|train)?(val|valid|validate|validation|dev|devel|development){_ENDING}"),
    TEST: re.compile(rf"(news|train|dev|val)?(test|tst|eval|evaluation|h[eo]ldout){_ENDING}"),
}


def splits_named(name: str) -> set[str]:
    """The splits that whole words of `name` stand for: "test2016" and "myTestSet" name one, and "latest" none."""
    words = [word.lower() for word in _WORDS.findall(re.sub(r"(?i)(h[eo]ld)[-_ ]?out", " heldout ", name))]
    return {split for split, pattern in _SPLITS.items() if any(map(pattern.fullmatch, words))}


def is_held_out(path: PurePath) -> bool:
    """Whether a file, or a folder on its relative `path`, is named as test or validation data.

    A folder such as "train_test_split" holds both kinds, and so leaves it to the names within.
    """
    folders = [splits for splits in map(splits_named, path.parent.parts) if TRAINING not in splits]
    return any(folders) or bool(splits_named(path.name) - {TRAINING})


def listed(files: Sequence[PurePath]) -> str:
    more = f" and {len(files) - _MOST_LISTED:,} more" if len(files) > _MOST_LISTED else ""
    return ", ".join(map(str, files[:_MOST_LISTED])) + more
