"""Images as files. A format is a row of `FORMATS`, and the module of that name here.

Each module has `write(images, temporary, path, context)`. One that writes a file also has `is_result(path)`,
for whether an existing file may be replaced, and `source_of(path)`. If a result may take further files,
`files_beside(path)` finds them. One that writes a folder has `FILE_GLOB`, which matches its files.
"""

import importlib
from pathlib import Path
from types import ModuleType

FORMATS = {
    "nifti": (".nii.gz", ".nii"),
    "mrd": (".h5", ".mrd"),
    "png": (".png",),
    "dicom": (),
}
"""Each with its endings, the usual one first. One without any is written as a folder."""

DEFAULT_FORMAT = "nifti"
SUFFIXES = {suffix: kind for kind, suffixes in FORMATS.items() for suffix in suffixes}


def writer(kind: str) -> ModuleType:
    """Each one's library is slow to import, so only the one that is needed is."""
    return importlib.import_module(f"{__name__}.{kind}")


def is_folder(kind: str | None) -> bool:
    return kind in FORMATS and not FORMATS[kind]


def result_name(stem: str, kind: str) -> str:
    """Of a result that is named after its scan."""
    return stem + "".join(FORMATS[kind][:1])


def suffix_of(path: Path) -> str:
    """The ending that names a format; else empty."""
    return next((suffix for suffix in SUFFIXES if path.name.endswith(suffix)), "")
