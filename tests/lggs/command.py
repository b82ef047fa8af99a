"""The `lggs` command, run in this process."""

import sys
from unittest.mock import patch

import pytest

from lggs.cohort.workers import Workers
from lggs.commands import main


def run_lggs(*arguments):
    """Its exit status, or the message with which it exits."""
    with patch.object(sys, "argv", ["lggs", *map(str, arguments)]), pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


@pytest.fixture
def lggs(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, fails=False):
        code = run_lggs(*line.split(), *more)
        printed = "".join(capsys.readouterr()) + (code if isinstance(code, str) else "")
        assert bool(code) == fails, printed
        return printed

    return run


@pytest.fixture
def in_this_process(monkeypatch):
    """A cohort's tasks run here and one at a time, which spares starting other processes."""
    monkeypatch.setattr("lggs.commands.cohort.local_workers", lambda job, n_jobs, scans: Workers(job, 1))
    monkeypatch.setattr(Workers, "_call", lambda workers, task, *arguments: task(*arguments))
