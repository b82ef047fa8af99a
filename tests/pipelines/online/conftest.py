import pytest

from pipelines.api import reconstruct
from pipelines.online.catalogue import Catalogue
from tests.pipelines.online.peers import serving
from tests.raw_scans import simulate


@pytest.fixture(scope="session")
def scan():
    """Tiny and fully sampled, so that a test of the protocol costs little else."""
    return simulate(offsets_mm=(0, 5))


@pytest.fixture(scope="session")
def scan_file(scan, tmp_path_factory):
    return scan.write(tmp_path_factory.mktemp("scan") / "scan.h5")


@pytest.fixture(scope="session")
def replayed(scan_file):
    return reconstruct(scan_file, store=scan_file.parent / "store", device="cpu").images[0].pixels


@pytest.fixture(scope="session")
def catalogue():
    return Catalogue()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def server(store, catalogue):
    with serving(store, catalogue) as running:
        yield running
