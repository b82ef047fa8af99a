"""The exam file, format version 1. Every later release must read it; docs/store.md specifies it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lggs_core.errors import LggsError
from prior_store.exam import Exam, ExamInfo

FORMAT = "lggs-exam"
VERSION = 1
SUFFIX = ".safetensors"


class CorruptExamError(LggsError):
    """The bytes are not those that were written."""


def encode(exam: Exam) -> bytes:
    if np.iscomplexobj(exam.image):
        pixels = np.ascontiguousarray(exam.image, "<c8")[..., None].view("<f4")
    else:
        pixels = np.ascontiguousarray(exam.image, "<f4")
    info = _schema().dump_json(exam.info)
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "info": info.decode(),
        "info_sha256": hashlib.sha256(info).hexdigest(),
        "image_sha256": _image_checksum(info, pixels),
    }
    return save({"image": pixels}, metadata)


def read_info(path: Path) -> ExamInfo:
    """Reads and checks the header alone."""
    with _opened(path) as file:
        return _checked_info(path, file.metadata())


def read(path: Path) -> Exam:
    with _opened(path) as file:
        metadata = file.metadata()
        info = _checked_info(path, metadata)
        pixels = file.get_tensor("image")
        if _image_checksum(metadata["info"].encode(), pixels) != metadata["image_sha256"]:
            raise CorruptExamError(f"exam {path.stem} is corrupt: its image fails its checksum")
    if pixels.dtype != np.float32 or pixels.shape not in (info.grid.shape, (*info.grid.shape, 2)):
        raise CorruptExamError(f"exam {path.stem} is corrupt: its image does not fit its grid")
    return Exam(pixels.view(np.complex64)[..., 0] if pixels.ndim == 4 else pixels, info)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        path.open("rb").close()  # safetensors reports every failure to open as a missing file
        with safe_open(path, "numpy") as file:
            yield file
    except OSError as error:
        raise LggsError(f"exam {path.stem} cannot be read: {error.strerror or 'system error'}") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CorruptExamError(f"exam {path.stem} is corrupt: it is cut short or malformed") from error


def _checked_info(path: Path, metadata: dict[str, str]) -> ExamInfo:
    version = int(metadata["version"])
    if metadata["format"] != FORMAT or version < 1:
        raise CorruptExamError(f"exam {path.stem} is corrupt: it is not an exam file")
    if version > VERSION:
        raise LggsError(
            f"exam {path.stem} has format version {version}, but this lggs knows {VERSION}: upgrade it"
        )
    if hashlib.sha256(metadata["info"].encode()).hexdigest() != metadata["info_sha256"]:
        raise CorruptExamError(f"exam {path.stem} is corrupt: its description fails its checksum")
    info = _schema().validate_json(metadata["info"])
    if (info.owner, info.id) != (path.parent.name, path.stem):
        raise LggsError(f"exam {path.stem} was renamed, or moved here from another subject's folder")
    return info


def _image_checksum(info: bytes, pixels: np.ndarray) -> str:
    """It covers the description too, so that the two cannot come from different files."""
    checksum = hashlib.sha256(info)
    checksum.update(pixels.data)
    return checksum.hexdigest()


@cache
def _schema() -> TypeAdapter[ExamInfo]:
    return TypeAdapter(ExamInfo)
