"""A user's files: read within a limit and refused by name, and written so that a failure leaves the old ones whole."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, filterfalse
from pathlib import Path
from typing import IO

from runtime.errors import InputError

_DRAFT_TOKEN_BYTES = 4


def exists(path: Path) -> bool:
    """Whether there is anything at `path`. Unlike `Path.exists`, it raises where it is not allowed to look."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def require_size(name: object, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        limit = f"{most_bytes / 2**30:g} GiB" if most_bytes >= 2**30 else f"{most_bytes / 2**20:g} MiB"
        raise InputError(f"{name} is over the limit of {limit}. Use a smaller one.")


def not_text(name: object) -> InputError:
    return InputError(
        f"{name} is not UTF-8 text. Save it as UTF-8 if it is in another encoding or a workbook, "
        "and unpack it if it is an archive."
    )


def refuse_lfs_pointer(path: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            if file.read(64).startswith(b"version https://git-lfs.github.com/spec/"):
                raise InputError(f"{path} is only a Git LFS pointer. Run git lfs pull in its repository to get it.")


def read_text(path: Path, most_bytes: int) -> str:
    """All of a UTF-8 file."""
    require_size(path, path.stat().st_size, most_bytes)
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise not_text(path) from None
    if "\0" in text:  # UTF-16 with no byte-order mark
        raise not_text(path)
    return text


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """The file, for a parser of a binary `kind`. The path is put before the message of any `InputError`."""
    with path.open("rb") as file:
        try:
            yield file
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except MemoryError:
            raise InputError(f"{path} is damaged, or needs more memory than is free.") from None
        except Exception:  # the libraries' parsers raise a dozen kinds on a damaged file
            raise InputError(f"{path} is truncated, damaged or not {kind}.") from None


def old_names(path: Path) -> Iterator[Path]:
    """Each NAME.old-N that is free, for keeping what is at `path`."""
    return filterfalse(os.path.lexists, (path.with_name(f"{path.name}.old-{number}") for number in count(1)))


def replace_keeping(path: Path, content: bytes, replacing: bytes | None = None) -> Path | None:
    """Write a file. One there with neither this content nor what it is `replacing` is kept, at the returned path."""
    foreign = exists(path) and path.read_bytes() not in (content, replacing)
    kept = path.replace(next(old_names(path))) if foreign else None
    replace_file(path, content)
    return kept


def draft_pattern(name_pattern: str) -> str:
    """The glob for what a kill leaves of `replace_files`, for files whose names match this glob."""
    return f".{name_pattern}.{'[0-9a-f]' * 2 * _DRAFT_TOKEN_BYTES}.part"


def replace_file(path: Path, content: bytes) -> None:
    replace_files({path: content})


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write files that belong together. None is replaced until all are on the disk."""
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(_DRAFT_TOKEN_BYTES)}.part") for path in contents}
    for path in contents:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        for path, draft in drafts.items():
            with draft.open("xb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
