"""Choosing a format, and writing its files whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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


def sources_replaced(path: Path, kind: Format) -> set[str | None]:
    """The fingerprints of the scans whose results writing `path` would replace; None for a file without."""
    files = [path] if path.is_file() and path.stat().st_size else []
    match kind:
        case "mrd":
            from pipelines.outputs.mrd import source_of
        case "png":
            from pipelines.outputs.montage import source_of
        case "nifti":
            from pipelines.outputs.nifti import files_beside, source_of

            files += files_beside(path, suffix_of(path))
        case "dicom":  # only an empty folder is filled
            return set()
    return set(map(source_of, files))


@contextmanager
def replacing(path: Path, kind: Format, context: Context) -> Iterator[Path]:
    """As `staged`, with a warning if the result of another scan gave way."""
    others = sources_replaced(path, kind) - {None, str(context.fingerprint)}
    with staged(path) as temporary:
        yield temporary
    if others:
        context.report.warn("the output file held another scan's result, which is now replaced", "output")


def with_all_findings(images: list[Image], context: Context) -> list[Image]:
    """A volume leaves the chain with what was known by then, but a file is written when all is."""
    found = [*(finding for image in images for finding in image.findings), *context.report.findings]
    return [replace(image, findings=tuple(dict.fromkeys(found))) for image in images]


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
    images = with_all_findings(images, context)
    with replacing(path, kind, context) as temporary:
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
