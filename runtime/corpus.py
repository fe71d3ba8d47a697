"""The documented home of `read_lines`."""

from runtime.text.lines import read_lines

__all__ = ["read_lines"]
