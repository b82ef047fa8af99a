"""NIfTI magnitudes with a true affine."""

import json
from dataclasses import asdict

import nibabel as nib
import numpy as np

from gadgets.context import Context
from gadgets.exam_info import describe_image
from gadgets.items import Image
from prior_store.nifti import as_nifti


def as_niftis(images: list[Image], context: Context) -> dict[str, nib.Nifti1Image]:
    """By what to add to the file's name; the first adds nothing.

    Repetitions, echoes, phases and sets on one grid lie along the fourth axis. A NIfTI file has one affine,
    so every other grid, and every extra series, is a file of its own.
    """
    groups: list[list[Image]] = []
    for image in sorted(images, key=lambda image: (image.series != "image", image.frame.counters)):
        alike = (g for g in groups if g[0].series == image.series and g[0].grid.matches(image.grid))
        if group := next(alike, None):
            group.append(image)
        else:
            groups.append([image])
    niftis = {}
    for n, group in enumerate(groups):
        series = group[0].series
        number = 1 + sum(earlier[0].series == series for earlier in groups[:n])
        tag = f"_{series}" * (series != "image" and n > 0) + f"_stack{number}" * (number > 1)
        niftis[tag] = _nifti(group, context)
    return niftis


def _nifti(group: list[Image], context: Context) -> nib.Nifti1Image:
    first = group[0]
    pixels = np.stack([image.pixels for image in group]) if len(group) > 1 else first.pixels
    notes = {
        "volumes": [asdict(image.frame.counters) | asdict(image.provenance) for image in group],
        "warnings": group[-1].warnings,
    }
    info = describe_image(first.frame, first.provenance, context)
    nifti = as_nifti(pixels, info, first.series, json.dumps({"lggs": notes}))
    guidance = "prior-guided" if any(image.provenance.prior for image in group) else "unguided"
    nifti.header["descrip"] = f"lggs {first.series}, {guidance}; research use only".encode()
    return nifti
