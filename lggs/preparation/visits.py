"""A raw file or an image through a live scan's gadgets. Each then joins the store, to guide later ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from gadgets.exam_info import describe_volume
from gadgets.items import Counters, Encoded, Geometry, Measurement, Reference
from gadgets.scan.context import Context
from lggs.preparation.volumes import PreparedVolume, prepare_volume
from lggs_core.errors import LggsError
from lggs_core.fourier import fft
from lggs_core.geometry import Grid
from lggs_core.kspace import KSpace
from pipelines.inputs.mrd_file import IMAGE_SUFFIXES, open_scan
from pipelines.loading.loader import Pipeline, inserted
from pipelines.runner import run
from prior_store.dicom.folder import read_dicom
from prior_store.exam import Exam
from prior_store.identity import is_one_person
from prior_store.nifti import read_exam


def is_image(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith(IMAGE_SUFFIXES)


def prepare_raw(path: Path, patient: str, pipeline: Pipeline, context: Context) -> list[PreparedVolume]:
    """The first repetition of each volume; none for a noise measurement."""
    tap = _Tap(patient, pipeline, {})
    with open_scan(path) as scan:
        for _ in run(inserted(pipeline, Encoded, tap), scan.readouts(), context):
            pass
    if context.report.is_cut_short:
        raise LggsError("it lacks lines that its header promises, so it may have been cut short")
    if context.report.is_suspect:
        raise LggsError(f"its image may be wrong: {context.report.warnings[0]}")
    return list(tap.volumes.values())


def prepare_images(path: Path, patient: str, pipeline: Pipeline, context: Context) -> list[PreparedVolume]:
    """A NIfTI file, or each series in a DICOM file or folder."""
    volumes = []
    for exam in _exams(path, context):
        info = replace(exam.info, date=context.header.date or exam.info.date)
        info = context.store.add(context.subject or "", Exam(exam.image, info))
        (encoded,) = pipeline["maps"](pipeline["acs"]([_as_measured(exam)], context), context)
        assert isinstance(encoded, Encoded)
        volumes.append(prepare_volume(encoded, info, patient, pipeline, context))
    return volumes


@dataclass(frozen=True)
class _Tap:
    takes: ClassVar[tuple[type, ...]] = (Encoded,)
    gives: ClassVar[tuple[type, ...]] = (Encoded,)

    patient: str
    pipeline: Pipeline
    volumes: dict[str, PreparedVolume]

    def __call__(self, items: Iterable[object], context: Context) -> Iterator[object]:
        for item in items:
            if isinstance(item, Encoded):
                info = describe_volume(item.measurement.geometry, context)
                if info.id in self.volumes:
                    continue
                self.volumes[info.id] = prepare_volume(item, info, self.patient, self.pipeline, context)
            yield item


def _exams(path: Path, context: Context) -> list[Exam]:
    if not path.exists():
        raise LggsError("no such file")
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return [read_exam(path).exam]
    found = read_dicom(path, context.report.warn)
    if not found or not is_one_person([each.patient for each in found]):
        raise LggsError("it holds no usable series, or those of several patients")
    return [each.exam for each in found]


def _as_measured(exam: Exam) -> Measurement:
    """An image as a 2D scan with one even coil, so that it is registered from a calibration band too."""
    order = np.roll(range(3), -int((exam.grid.spacing_mm * (1.6, 1, 1)).argmax()))  # thick slices first
    image = torch.tensor(exam.image.transpose(order))
    grid = Grid(tuple(image.shape), exam.grid.affine[:, [*order, 3]])
    kspace = KSpace.from_dense(fft(image)[:, None], torch.tensor(True))
    geometry = Geometry.of_image(
        grid, is_3d=False, slice_thickness_mm=grid.spacing_mm[0], counters=Counters()
    )
    reference = Reference(kspace=kspace, origin=geometry.counters, is_own=True)
    return Measurement(
        kspace=kspace, reference=reference, geometry=geometry, noise_std=0, nominal_acceleration=1
    )
