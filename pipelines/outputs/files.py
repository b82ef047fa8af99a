"""Writing a result whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gadgets.items import Image
from gadgets.scan.context import Context
from lggs_core.errors import LggsError
from pipelines.loading.names import unknown
from pipelines.outputs import FORMATS, SUFFIXES, is_folder, suffix_of, writer
from prior_store.files import staged


def check_output(path: Path, wanted: str | None, inputs: Iterable[Path]) -> str:
    """The format of `path`. Whatever would stop it being written is raised now, before the work."""
    if wanted not in (None, *FORMATS):
        raise LggsError(unknown("format", str(wanted), FORMATS))
    named = SUFFIXES.get(suffix_of(path))
    check_writable(path, inputs, is_folder(wanted))
    if wanted and is_folder(wanted):
        return wanted
    if named is None or wanted not in (None, named):
        endings = ", ".join(FORMATS[wanted] if wanted else SUFFIXES)
        raise LggsError(f"the output must end in one of {endings}; for a DICOM folder, add --format dicom")
    if path.exists() and path.stat().st_size and not writer(named).is_result(path):
        raise LggsError(
            f"{path} is not an earlier result, but perhaps raw data or a source; it is not replaced"
        )
    return named


def files_of(path: Path, kind: str) -> list[Path]:
    """Those of the result that was written to `path`."""
    if is_folder(kind):
        return list(path.iterdir())
    beside = module.files_beside(path) if hasattr(module := writer(kind), "files_beside") else ()
    return [file for file in (path, *beside) if file.is_file() and file.stat().st_size]


def sources_replaced(path: Path, kind: str) -> set[str | None]:
    """The fingerprints of the scans whose results writing `path` would replace; None for a file without."""
    if is_folder(kind):  # only an empty one is filled
        return set()
    return set(map(writer(kind).source_of, files_of(path, kind)))


def check_own_result(path: Path, kind: str, fingerprint: Callable[[], str]) -> None:
    """For a `path` that the user did not name: scans in different folders often share their file's name."""
    if (sources := sources_replaced(path, kind)) and sources != {fingerprint()}:
        whose = "is not known to be this scan's result" if None in sources else "is another scan's result"
        raise LggsError(f"{path} {whose}, and is not replaced: move it, or choose another output")


@contextmanager
def replacing(path: Path, kind: str, context: Context) -> Iterator[Path]:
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


def check_writable(path: Path, inputs: Iterable[Path], as_folder: bool = False) -> None:
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise LggsError(f"writing {path} would overwrite an input")
    if not os.access(parent := path.absolute().parent, os.W_OK) or not parent.is_dir():
        raise LggsError(f"cannot write {path}: its folder does not exist or is read-only")
    if path.exists() and (path.is_dir() != as_folder or (as_folder and any(path.iterdir()))):
        raise LggsError(
            f"cannot write {path}: it exists and is not {'an empty folder' if as_folder else 'a file'}"
        )


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LggsError(f"cannot create the folder {path}: {error.strerror}") from error
    return path


def write_images(images: list[Image], path: Path, kind: str, context: Context) -> None:
    with replacing(path, kind, context) as temporary:
        writer(kind).write(with_all_findings(images, context), temporary, path, context)
