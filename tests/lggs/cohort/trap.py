"""Faults for child processes to import."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from gadgets.items import Image
from lggs.cohort import run


@dataclass(frozen=True)
class Trap:
    """Fails on request, after its images are made and before the result is written."""

    takes = (Image,)
    gives = (Image,)

    folder: Path
    """Holds a file named SUBJECT-MONTH for each scan that is to fail once, which says how."""

    def __call__(self, items, context):
        yield from items
        order = self.folder / f"{context.subject}-{context.header.date.month}"
        if order.exists():
            fault = order.read_text()
            order.unlink()
            if fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "kill the worker":
                os.kill(os.getppid(), signal.SIGKILL)
                signal.pause()
            raise ZeroDivisionError("a bug")


def survey_impatiently(path):
    run.STALL_S = 1
    return run.survey_with_timeout(path, path.parent, may_be_result=False)
