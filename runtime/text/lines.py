"""The lines of a UTF-8 file or a pipe, without their ends. A line of white space alone is a blank line."""

import codecs
import gzip
import os
import re
import select
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from typing import IO

from runtime.errors import InputError
from runtime.io.files import not_text
from runtime.text.chunking import MAX_TEXT_CHARACTERS

_BLOCK_BYTES = 1 << 16
_FAST_WRITER_BYTES = 4096  # one that sends this much at once is likely to have more
_FAST_WRITER_WAIT_S = 0.005
_BURST_BYTES = 1 << 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, and what decoding makes of a byte that is not UTF-8


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_lines(path: Path | None) -> Iterator[str]:
    """The lines of a file, which is gzipped if its name says so, or of standard input."""
    return chain.from_iterable(read_bursts(path))


def lines_of(content: IO[bytes], name: object, gzipped: bool) -> Iterator[str]:
    """`read_lines` for an open file."""
    file = gzip.GzipFile(fileobj=content, mode="rb") if gzipped else content
    try:
        yield from chain.from_iterable(_split(iter(partial(file.read, _BLOCK_BYTES), b""), name))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{name} is truncated or not a gzip file.") from None


def read_bursts(path: Path | None) -> Iterator[Iterable[str]]:
    """`read_lines` in runs that can each be read without waiting for a writer."""
    name = path or "Standard input"
    gzipped = bool(path and is_gzipped(path))
    with _opened(path) as file:
        if gzipped or stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            yield lines_of(file, name, gzipped)
        else:
            yield from _split(iter(partial(_arrived, file), b""), name)


@contextmanager
def _opened(path: Path | None) -> Iterator[BufferedReader]:
    if path is None and sys.stdin is None:
        raise InputError("There is no standard input. Give texts, or --file.")
    with open(path or sys.stdin.fileno(), "rb", closefd=path is not None) as file:
        yield file


def _arrived(pipe: BufferedReader) -> bytes:
    """What the pipe holds, once it holds anything. It is small, so a fast writer gets time to fill it again."""
    content = block = pipe.read1(_BURST_BYTES)
    while os.name == "posix" and len(block) >= _FAST_WRITER_BYTES and len(content) < _BURST_BYTES:
        if not select.select([pipe], [], [], _FAST_WRITER_WAIT_S)[0]:
            break
        content += (block := pipe.read1(_BURST_BYTES))
    return content


def _split(blocks: Iterable[bytes], name: object) -> Iterator[list[str]]:
    """The lines that each block completes."""
    decoder = IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("surrogateescape"), translate=True)
    unfinished, done = "", 0
    for block in chain(blocks, [b""]):
        text = decoder.decode(block, final=not block)
        if bad := _NOT_TEXT.search(text):
            number = done + text.count("\n", 0, bad.start()) + 1
            raise not_text(f"{name}, with the byte 0x{ord(bad[0]) & 0xFF:02X} in line {number:,},")
        lines = (unfinished + text).split("\n")
        if max(map(len, lines)) > MAX_TEXT_CHARACTERS:
            number = done + next(i for i, line in enumerate(lines, 1) if len(line) > MAX_TEXT_CHARACTERS)
            raise InputError(f"{name}, line {number:,}, is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
        if block or not lines[-1]:
            unfinished = lines.pop()
        done += len(lines)
        yield ["" if line.isspace() else line for line in lines]
