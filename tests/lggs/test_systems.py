import subprocess
import sys

import pytest

REFUSAL = "lggs runs on Linux and macOS, not on win32; on Windows, use WSL 2\n"


def on_windows(module):
    code = f"import sys; sys.platform = 'win32'; import {module}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_the_command_refuses_windows_in_one_line():
    result = on_windows("lggs.__main__")
    assert (result.returncode, result.stderr) == (1, f"error: {REFUSAL}")


@pytest.mark.parametrize("module", ["pipelines.api", "gadgets.items", "prior_store.store", "lggs_core.sense"])
def test_so_does_an_import(module):
    assert on_windows(module).stderr.endswith(f"ImportError: {REFUSAL}")
