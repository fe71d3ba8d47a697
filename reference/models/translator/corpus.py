"""Parallel text: two files whose lines pair up, plain or gzipped, or IWSLT's tagged ones."""

import html
import re
from pathlib import Path

from reference.training.splits import TEST, TRAINING, VALIDATION, splits_named
from runtime.errors import InputError
from runtime.io.files import refuse_lfs_pointer
from runtime.text.corpus import MAX_CORPUS_BYTES, limited
from runtime.text.lines import read_lines

__all__ = ["TEST", "TRAINING", "VALIDATION", "Pair", "find_pairs", "read_pairs"]

_SEGMENT = re.compile(r"\s*<seg\b[^>]*>(.*)</seg>\s*")
_TAG_LINE = re.compile(
    r"\s*<(\?xml|/?(url|keywords|speaker|talkid|title|description|reviewer|translator|transcript|doc|mteval"
    r"|(src|ref|tst)set))[\s>]"
)

Pair = tuple[Path, Path]


def find_pairs(path: Path, source: str, target: str, split: str = TRAINING) -> list[Pair]:
    """Files that differ only in ending in `.source` and `.target`, before any `.xml`, `.txt` or `.gz`.

    `path` is a folder, where a name must stand for `split` alone, or one of the two files, or their common start.
    """
    ending = re.compile(rf"(.*)[._-]({re.escape(source)}|{re.escape(target)})(\.xml|\.txt)?(\.gz)?", re.IGNORECASE)
    sides: dict[str, dict[str, Path]] = {}
    named: dict[str, set[str]] = {}
    for file in sorted((path if path.is_dir() else path.parent).iterdir(), reverse=True):
        if file.is_file() and not file.name.startswith(".") and (match := ending.fullmatch(file.name)):
            sides.setdefault(match[1].lower(), {})[match[2].lower()] = file
            named[match[1].lower()] = splits_named(match[1])
    if path.is_dir():
        stems = [stem for stem in sides if named[stem] == {split}]
        unnamed = [stem for stem in sides if not named[stem]]
        if not stems and split == TRAINING and len(unnamed) == 1:
            stems = unnamed
    else:
        stems = [(match[1] if (match := ending.fullmatch(path.name)) else path.name).lower()]
    return [
        (own[source.lower()], own[target.lower()]) for stem in sorted(stems) if len(own := sides.get(stem, {})) == 2
    ]


def _sentences(path: Path) -> list[str]:
    """Without the blank lines at the very end."""
    refuse_lfs_pointer(path)
    sentences, blanks = [], 0
    for line in limited(read_lines(path), path, MAX_CORPUS_BYTES):
        if (segment := _SEGMENT.fullmatch(line)) or not _TAG_LINE.match(line):
            sentences.append(" ".join((html.unescape(segment[1]) if segment else line).split()))
        blanks = 0 if line else blanks + 1
    return sentences[: len(sentences) - blanks]


def read_pairs(files: list[Pair]) -> list[tuple[str, str]]:
    """Each sentence with its translation. Blank lines at the end of a file do not count."""
    pairs: list[tuple[str, str]] = []
    for source, target in files:
        first, second = _sentences(source), _sentences(target)
        if len(first) != len(second):
            raise InputError(
                f"{source} has {len(first):,} lines and {target} has {len(second):,}, not counting tags or blank lines "
                "at the end. Line n of one must translate line n of the other."
            )
        pairs += zip(first, second, strict=True)
    return pairs
