"""Private files that appear whole or not at all, and survive a power cut once they have."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

UNFINISHED = ".part"
_ABANDONED_AFTER_S = 24 * 3600


def publish(path: Path, content: bytes, *, replace: bool = False) -> bool:
    """Write `path` unless it exists, and say whether this call did. Of many writers, exactly one wins."""
    make_private_folder(path.parent)
    descriptor, temporary = tempfile.mkstemp(UNFINISHED, f".{path.stem}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(temporary, path)  # a link is a rename that never overwrites
    except FileExistsError:
        return False
    finally:
        Path(temporary).unlink(missing_ok=True)
    sync_folder(path.parent)
    return True


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def entries(folder: Path) -> list[Path]:
    """Unlike a glob, this does not mistake a folder that cannot be read for an empty one."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def sweep(folder: Path) -> None:
    """Delete what killed writers left behind, once no living writer can own it."""
    for path in folder.glob(f".*{UNFINISHED}"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                path.unlink()
