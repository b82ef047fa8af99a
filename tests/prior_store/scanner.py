"""DICOM files as a scanner writes them, made without the product's writer."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from tests.prior_store.exams import oblique_grid

GRID = oblique_grid()


def pixels(seed=0, shape=GRID.shape):
    return np.random.default_rng(seed).integers(0, 4096, shape, np.uint16)


def classic(folder, image, grid=GRID, number=1, **attributes):
    """One file per slice, with names and instance numbers that are not in spatial order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for z, plane in enumerate(image):
        dataset = _dataset(MRImageStorage, number, plane)
        dataset.update(_measures(grid) | _orientation(grid) | _position(grid, z))
        dataset.update({"ScanningSequence": "SE", "RepetitionTime": 500, "EchoTime": 12, "FlipAngle": 90})
        dataset.update({"InstanceNumber": 1 + z // 2 + z % 2 * len(image)} | attributes)
        paths.append(folder / f"IM{len(list(folder.iterdir())) * 7 % 101}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def enhanced(path, image, grid=GRID, echoes_ms=(2.4,), **attributes):
    """One file, its frames in reverse order; echo n is `image` times n + 1."""
    frames = [(n, z) for z in reversed(range(len(image))) for n in range(len(echoes_ms))]
    dataset = _dataset(EnhancedMRImageStorage, 1, np.stack([image[z] for _, z in frames]))
    dataset.update({"EchoPulseSequence": "GRADIENT"} | attributes)
    dataset.SharedFunctionalGroupsSequence = [
        _group(
            PixelMeasuresSequence=_measures(grid),
            PlaneOrientationSequence=_orientation(grid),
            MRTimingAndRelatedParametersSequence={"RepetitionTime": 1800, "FlipAngle": 9},
            MRModifierSequence={"InversionRecovery": "YES", "InversionTimes": 900.0},
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        _group(
            PlanePositionSequence=_position(grid, z),
            MREchoSequence={"EffectiveEchoTime": echoes_ms[n]},
            PixelValueTransformationSequence={"RescaleSlope": n + 1, "RescaleIntercept": 0},
        )
        for n, z in frames
    ]
    dataset.save_as(path, enforce_file_format=True)


def _dataset(sop_class, number, image):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.update(
        {
            "SOPClassUID": sop_class,
            "SOPInstanceUID": generate_uid(),
            "Modality": "MR",
            "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"],
            "PatientID": "ID4711",
            "PatientName": "Lastname^Given",
            "PatientBirthDate": "19610203",
            "StudyInstanceUID": "1.2.3.4",
            "SeriesInstanceUID": f"1.2.3.4.{number}",
            "SeriesNumber": number,
            "SeriesDescription": "t1_se",
            "StudyDate": "20250304",
            "StudyTime": "101112.5",
        }
    )
    dataset.set_pixel_data(image, "MONOCHROME2", 12)
    return dataset


def _group(**sequences):
    group = Dataset()
    for keyword, attributes in sequences.items():
        setattr(group, keyword, [Dataset()])
        group[keyword][0].update(attributes)
    return group


def _measures(grid):
    return {"PixelSpacing": _text(grid.spacing_mm[1:]), "SliceThickness": _text(grid.spacing_mm[:1])}


def _orientation(grid):
    return {"ImageOrientationPatient": _text([*grid.directions[2], *grid.directions[1]])}


def _position(grid, z):
    return {"ImagePositionPatient": _text(grid.position_mm([z, 0, 0]))}


def _text(numbers):
    return [f"{number:.6f}" for number in numbers]
