import pytest

from lggs_core.nifti import make_nifti
from lggs_core.simulation.head import Head, axial_grid


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brains")
    for person in range(2):
        head = Head(seed=person).sample(axial_grid(5, pixel_mm=1.3))
        make_nifti(head.data.numpy(), head.grid).to_filename(folder / f"person{person}.nii.gz")
    return folder
