"""A quick look at an exam."""

from pathlib import Path

import numpy as np
from rich.text import Text

from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from prior_store.exam import Exam
from prior_store.files import staged
from prior_store.upright import side, upright


def save_picture(exam: Exam, path: Path) -> None:
    from matplotlib.figure import Figure

    if path.suffix.lower() != ".png":
        raise LggsError("the picture's name must end in .png")
    views = _views(exam)
    figure = Figure(figsize=(4 * len(views), 4.4), facecolor="black", layout="constrained")
    figure.suptitle(f"exam {exam.info.id}, {exam.info.date or 'undated'}", color="white")
    for axes, (plane, grid) in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        axes.imshow(plane, cmap="gray", vmin=0, vmax=1, aspect=grid.spacing_mm[1] / grid.spacing_mm[2])
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(side(-grid.directions[2]), color="white", rotation=0, labelpad=8)
        axes.set_xlabel(side(grid.directions[1]), color="white")
    with staged(path) as temporary:
        figure.savefig(temporary, dpi=100)


def terminal_picture(exam: Exam, n_columns: int) -> Text:
    """The views side by side; each character shows two pixels, one above the other."""
    views = _views(exam)
    size = min(64, max(2, n_columns // len(views) // 2 * 2))
    greys = (255 * np.hstack([_thumbnail(plane, grid, size) for plane, grid in views])).astype(int)
    text = Text()
    for upper, lower in zip(greys[::2], greys[1::2], strict=True):
        for a, b in zip(upper, lower, strict=True):
            text.append("▀", f"rgb({a},{a},{a}) on rgb({b},{b},{b})")
        text.append("\n")
    return text


def _views(exam: Exam) -> list[tuple[np.ndarray, Grid]]:
    """The central (row, column) planes from 0 to 1, as a radiologist would hang them."""
    image = np.abs(exam.image)
    image = (image / np.percentile(image[image > 0], 99.5)).clip(max=1)
    views = []
    for axes in [(0, 1, 2), (1, 0, 2), (2, 0, 1)][: 3 if len(image) > 3 else 1]:
        turned = image.transpose(axes)
        turned, grid = upright(turned, Grid(turned.shape, exam.grid.affine[:, [*axes, 3]]))
        views.append((turned[len(turned) // 2], grid))
    return views


def _thumbnail(plane: np.ndarray, grid: Grid, size: int) -> np.ndarray:
    """(size, size), in true proportions."""
    shape, spacing_mm = np.array(plane.shape), grid.spacing_mm[1:]
    offsets_mm = ((np.arange(size) + 0.5) / size - 0.5) * (shape * spacing_mm).max()
    rows, columns = (
        np.floor(offsets_mm / mm + n / 2).astype(int).clip(-1, n) + 1
        for n, mm in zip(shape, spacing_mm, strict=True)
    )
    return np.pad(plane, 1)[np.ix_(rows, columns)]
