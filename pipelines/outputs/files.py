"""Choosing a format, and writing its files whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from gadgets.context import Context
from gadgets.items import Image
from lggs_core.errors import LggsError
from prior_store.exporting import staged

Format = Literal["mrd", "nifti", "png", "dicom"]

SUFFIXES: dict[str, Format] = {
    ".h5": "mrd",
    ".mrd": "mrd",
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".png": "png",
}
ENDINGS: dict[Format, str] = {"nifti": ".nii.gz", "mrd": ".h5", "png": ".png", "dicom": ""}
"""Of a result that is named after its scan."""


def suffix_of(path: Path) -> str:
    """The ending that names a format; else empty."""
    return next((suffix for suffix in SUFFIXES if path.name.endswith(suffix)), "")


def check_output(path: Path, wanted: Format | None, inputs: Iterable[Path]) -> Format:
    """The format of `path`. Whatever would stop it being written is raised now, before the work."""
    named = SUFFIXES.get(suffix_of(path))
    check_writable(path, inputs, is_folder=wanted == "dicom")
    if wanted == "dicom":
        return wanted
    if named is None or wanted not in (None, named):
        endings = ", ".join(suffix for suffix, kind in SUFFIXES.items() if wanted in (None, kind))
        raise LggsError(f"the output must end in one of {endings}; for a DICOM folder, add --format dicom")
    if path.exists() and path.stat().st_size and not _is_earlier_output(path, named):
        raise LggsError(
            f"{path} is not an earlier result, but perhaps raw data or a source; it is not replaced"
        )
    return named


def _is_earlier_output(path: Path, kind: Format) -> bool:
    if kind == "mrd":
        from pipelines.outputs.mrd import holds_only_images

        return holds_only_images(path)
    if kind == "nifti":
        from pipelines.outputs.nifti import tag_of

        return tag_of(path) == ""
    return True


def check_writable(path: Path, inputs: Iterable[Path], is_folder: bool = False) -> None:
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise LggsError(f"writing {path} would overwrite an input")
    if not os.access(parent := path.absolute().parent, os.W_OK) or not parent.is_dir():
        raise LggsError(f"cannot write {path}: its folder does not exist or is read-only")
    if path.exists() and (path.is_dir() != is_folder or (is_folder and any(path.iterdir()))):
        raise LggsError(
            f"cannot write {path}: it exists and is not {'an empty folder' if is_folder else 'a file'}"
        )


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LggsError(f"cannot create the folder {path}: {error.strerror}") from error
    return path


def write_images(images: list[Image], path: Path, kind: Format, context: Context) -> None:
    """Each writer's library is slow to import, so only the one that is needed is."""
    with staged(path) as temporary:
        match kind:
            case "mrd":
                from pipelines.outputs.mrd import write_mrd

                write_mrd(images, temporary, context)
            case "png":
                from pipelines.outputs.montage import write_montage

                write_montage(images, temporary, context)
            case "dicom":
                from pipelines.outputs.dicom import write_dicom

                temporary.mkdir()
                write_dicom(images, temporary, context)
            case "nifti":
                from pipelines.outputs.nifti import write_niftis

                write_niftis(images, temporary, path, suffix_of(path), context)
