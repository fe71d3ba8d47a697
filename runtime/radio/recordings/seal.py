"""A hash that a recording holds of its own bytes. It shows that nobody has changed it, so that it may be replaced.

No reader checks it: a channel is meant to change the samples.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

BLANK = "semlink-" + "0" * 64  # stands in the content until it is sealed

_SEAL = re.compile(rb"semlink-([0-9a-f]{64})")


def sealed(contents: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """The files with their hash in place of `BLANK`, which the last of them holds."""
    digest = hashlib.sha256()
    for content in contents.values():
        digest.update(content)
    *_, holder = contents
    return {**contents, holder: contents[holder].replace(BLANK.encode(), f"semlink-{digest.hexdigest()}".encode())}


def is_intact(files: list[Path]) -> bool:
    """Whether `files` are byte for byte what `sealed` gave."""
    *others, holder = files
    content = holder.read_bytes()
    if not (seal := _SEAL.search(content)):
        return False
    digest = hashlib.sha256()
    for path in others:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    digest.update(content.replace(seal[0], BLANK.encode()))
    return digest.hexdigest().encode() == seal[1]
