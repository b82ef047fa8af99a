import subprocess
import sys

import pytest

from tests.raw_scans import simulate

pytestmark = pytest.mark.slow

# The first read waits for longer than the limit, as on a slow disk. Only the second is the file's fault.
IMPATIENT = """
import time
from lggs import commands
from pipelines.inputs import endless_reads

def after_a_slow_read(app=commands.app, **options):
    with endless_reads.reading("slow.h5"):
        time.sleep(0.3)
    app(**options)

endless_reads.LIMIT_S, commands.app = 0.2, after_a_slow_read
commands.main()
"""


def test_a_file_on_which_hdf5_loops_ends_the_command_with_one_line(tmp_path):
    scan = simulate().write(tmp_path / "scan.h5")
    content = bytearray(scan.read_bytes())
    heap = content.index(b"GCOL") + 16  # an object of size zero, which HDF5 never gets past
    content[heap : heap + 64] = bytes(64)
    scan.write_bytes(content)
    command = [sys.executable, "-c", IMPATIENT, "recon", scan, "-o", tmp_path / "out.nii"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: {scan}: the file is damaged")  # a later HDF5 may refuse it by itself
    assert not (tmp_path / "out.nii").exists()
