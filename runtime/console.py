"""Printing users' text so that it stays text."""

import re
import sys

# Control characters other than the tab, line separators, and overrides of the writing direction.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with escapes for whatever could add a line or control a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: object) -> None:
    """Tell the user something on standard error."""
    print(*map(printable, str(message).split("\n")), sep="\n", file=sys.stderr)
