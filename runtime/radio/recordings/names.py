"""Which files a recording's name stands for."""

from pathlib import Path
from typing import NamedTuple

from runtime.errors import InputError
from runtime.io.files import exists
from runtime.radio.recordings import matrices, sigmf
from runtime.radio.recordings.layout import Layout, no_layout


class Files(NamedTuple):
    """Where the samples and the layout are, which may be one file. `matrix` is its suffix, or `None` for SigMF."""

    samples: Path
    layout: Path
    matrix: str | None

    @property
    def distinct(self) -> list[Path]:
        return list(dict.fromkeys([self.samples, self.layout]))


def files_of(path: Path) -> Files:
    suffix = path.suffix.lower()
    if suffix == ".npy":  # it holds one array, so its layout lies beside it
        return Files(path, Path(f"{path}.json"), suffix)
    if suffix in matrices.SUFFIXES:
        return Files(path, path, suffix)
    layout, samples = sigmf.pair(path)
    return Files(samples, layout, None)


def not_found(path: Path) -> InputError:
    files = files_of(path)
    if exists(files.layout):
        return InputError(f"{files.samples} is missing. It belongs beside {files.layout.name}.")
    if not path.is_file():
        return InputError(f"There is no recording at {path}.")
    if path.suffix.lower() == ".sigmf":
        return InputError(f"{path} is an archive. Unpack it with tar, and give its .sigmf-meta file.")
    return InputError(
        f"{path} is not a recording. Give a SigMF pair, a .npy, .npz or .mat file, "
        "or raw complex64 samples with the transmitted recording as the layout (--layout)."
    )


def read_layout(path: Path) -> Layout:
    files = files_of(path)
    if files.layout == files.samples:
        return matrices.read_layout(path)
    if exists(files.layout):
        return sigmf.Description(files.layout).layout()
    if exists(files.samples):
        raise no_layout(files.samples, f"{files.layout.name} is not beside it")
    raise not_found(path)
