"""How long a lookup takes in a large store.

python -m benchmarks.store [--exams 100000] [--per-subject 10] [--folder DIR]
"""

import argparse
import datetime as dt
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from lggs_core.geometry import Grid
from prior_store import exam_file
from prior_store.choice import choose
from prior_store.store import Exam, ExamInfo, PriorStore

TINY = Grid.centred((2, 4, 4), np.eye(3))
HEAD = Grid.centred((176, 256, 256), np.eye(3))


def fill(store: PriorStore, n_subjects: int, per_subject: int) -> None:
    """Real exam files with tiny images, since a lookup reads only headers; unsynced, to save time."""
    image = np.ones(TINY.shape, np.complex64)
    template = store.add("first", Exam(image, ExamInfo(source="first", grid=TINY)))
    key = store.key()
    assert key
    for subject in range(n_subjects):
        owned = replace(template, owner=key.owner(f"S{subject}"))
        store.file_of(owned).parent.mkdir()
        for visit in range(per_subject):
            info = replace(owned, source=f"{subject} {visit}", date=dt.date(2000, 1, 1) + dt.timedelta(visit))
            store.file_of(info).write_bytes(exam_file.encode(Exam(image, info)))


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--exams", type=int, default=100_000)
    parser.add_argument("--per-subject", type=int, default=10)
    parser.add_argument("--folder", type=Path, help="where the temporary store goes")
    options = parser.parse_args()
    n_subjects = options.exams // options.per_subject
    rng = np.random.default_rng(0)
    scan = ExamInfo(source="follow-up", grid=TINY, date=dt.date(2026, 1, 1))

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        fill(PriorStore(Path(folder)), n_subjects, options.per_subject)

        def look_up() -> None:
            exams = PriorStore(Path(folder)).exams(f"S{rng.integers(n_subjects)}")
            assert len(choose(scan, exams).candidates) == options.per_subject

        times = [milliseconds(look_up) for _ in range(200)]
        print(f"lookup among {options.exams:,} exams, {options.per_subject} per subject: ", end="")
        print(f"median {np.median(times):.1f} ms, slowest of {len(times)} {max(times):.1f} ms")

        store = PriorStore(Path(folder))
        head = Exam(rng.random(HEAD.shape, np.float32) * np.complex64(1j), replace(scan, grid=HEAD))
        megabytes = head.image.nbytes / 1e6
        adding = milliseconds(lambda: store.add("head", head))
        loading = milliseconds(lambda: store.load(store.exams("head")[0]))
        print(f"one exam of {megabytes:.0f} MB: stored in {adding:.0f} ms, loaded in {loading:.0f} ms")


if __name__ == "__main__":
    main()
