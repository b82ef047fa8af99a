"""Bringing the store into line with a corrected manifest, before any scan can be guided by the mistake."""

from lggs.cohort.job import Job
from lggs.cohort.record import Record, exams_from
from pipelines.inputs.listing import Scan
from prior_store.store import PriorStore


def withdraw_misfiled(job: Job, scan: Scan) -> None:
    """Remove what an earlier run into this folder made of `scan`, if that no longer describes it."""
    record = Record.read(job.folder, scan.path)
    if not (filing := record.filing) or not scan.survey.source:
        return
    has_same_data = filing.source == scan.survey.source
    has_same_place = (filing.owner, filing.date) == (job.owner(scan), scan.moment.date)
    if has_same_data and has_same_place:
        return
    # Other data of another day are another visit under the old name, and the old visit is still a prior.
    if has_same_data or (has_same_place and filing.date):
        record.withdraw(job.folder, scan.path, PriorStore(job.store))
    if result := record.results.pop(job.format, None):
        result.delete(job.folder)
    record.filing = None
    record.write(job.folder, scan.path)


def misdated_exam(job: Job, scans: list[Scan]) -> str | None:
    """An exam of these scans of one subject that some other run stored under another date."""
    owner = job.owner(scans[0])
    exams = PriorStore(job.store).exams_of_owner(owner) if owner else []
    for scan in scans:
        for exam in exams_from(scan.survey.source, exams):
            if exam.date != scan.moment.date:
                return exam.id
    return None
