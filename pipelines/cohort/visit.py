"""One scan of a cohort: skipped if running it again would change nothing, else reconstructed.

A process may be killed at any line, and the task then starts again from the top, perhaps elsewhere.
"""

import glob
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gadgets.noise_store import load_noise
from lggs_core.errors import LggsError
from pipelines.api import make_context, reconstruct
from pipelines.cohort.job import Job
from pipelines.cohort.plan import Scan
from pipelines.cohort.record import Filing, Made, Record, exams_from, name_of, stamp_of
from pipelines.cohort.spec import loaded
from prior_store.choice import acquired_before
from prior_store.exam import NOT_YET, ExamInfo
from prior_store.store import PriorStore


@dataclass(frozen=True)
class Done:
    report: dict[str, Any]
    was_skipped: bool = False


def visit(job: Job, scan: Scan, later: list[Path]) -> Done:
    """`later` are the files of this subject whose turn is still to come."""
    if stamp_of(scan.path, strict=True) != scan.survey.stamp:
        raise LggsError("the file has changed since the run began")
    if scan.is_noise:  # quick, and the store may have lost it
        return Done(_reconstruct(job, scan))
    store, folder = PriorStore(job.store), job.folder
    owner = job.owner(scan)
    exams = store.exams_of_owner(owner) if owner else []
    own = exams_from(scan.survey.source, exams)
    too_new = _stored_out_of_turn(scan, exams, [Record.read(folder, path).filing for path in later])
    made_from = _inputs(
        job, scan, [store.file_of(exam) for exam in _earlier(scan, exams) if exam not in too_new]
    )

    record = Record.read(folder, scan.path)
    made = record.results.get(job.format)
    if made and made.made_from == made_from and _is_whole(made, job, scan, own):
        return Done(made.report, was_skipped=True)

    for exam in too_new:  # their own turns will store them again
        store.remove_file(store.file_of(exam))
    pages = _clear(made, made_from, job, scan) if made else []
    record.stamp, record.source = scan.survey.stamp, scan.survey.source
    if owner and not own:
        record.filing = Filing(source=scan.survey.source, owner=owner, date=scan.moment.date)
    record.results[job.format] = Made()
    record.write(folder, scan.path)

    is_outdated = record.filing and record.filing.made_from != made_from
    try:
        with store.outdating(own if is_outdated else []):
            report = _reconstruct(job, scan)
    except LggsError:
        del record.results[job.format]
        record.write(folder, scan.path)
        raise
    if record.filing and report["stored"]:
        record.filing.made_from = made_from
    files = {name_of(file, folder): stamp_of(file) for file in (*_written(job, scan), *pages)}
    record.results[job.format] = Made(made_from=made_from, files=files, report=report)
    record.write(folder, scan.path)
    return Done(report)


def _reconstruct(job: Job, scan: Scan) -> dict[str, Any]:
    return reconstruct(
        scan.path,
        None if scan.is_noise else job.output(scan),
        pipeline=loaded(job.spec),
        store=job.store,
        subject=scan.entry.subject,
        date=scan.entry.date,
        device=job.device,
        output_format=job.format,
        page=job.page(scan),
    ).report.as_dict()


def _earlier(scan: Scan, exams: list[ExamInfo]) -> list[ExamInfo]:
    """The exams that could be offered as priors, going by time alone."""
    stored_at = min((exam.stored_at for exam in exams if exam.source == scan.survey.source), default=NOT_YET)
    known = [
        (exam, acquired_before(exam, scan.moment)) for exam in exams if exam.source != scan.survey.source
    ]
    return [exam for exam, before in known if before or (before is None and exam.stored_at < stored_at)]


def _stored_out_of_turn(scan: Scan, exams: list[ExamInfo], later: list[Filing | None]) -> list[ExamInfo]:
    """Later scans that would pass for earlier, being undated and stored by a run before this one."""
    filed = {(filing.owner, filing.source) for filing in later if filing}
    return [
        exam
        for exam in _earlier(scan, exams)
        if (exam.owner, exam.source) in filed
        and exam.kind == "raw"
        and not acquired_before(exam, scan.moment)
    ]


def _inputs(job: Job, scan: Scan, priors: list[Path]) -> str:
    header = replace(scan.survey.header, date=scan.entry.date or scan.survey.header.date)
    noise = load_noise(scan.survey.n_coils, make_context(header, job.store, None, "cpu"))
    inputs = (
        (job.spec.digest, scan.survey.stamp, job.owner(scan), scan.entry.date, bool(scan.entry.subject)),
        noise and (noise.covariance.tolist(), noise.n_samples, noise.dwell_us, noise.bandwidth),
        [(file.name, stamp_of(file)) for file in priors],
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _is_whole(made: Made, job: Job, scan: Scan, own: list[ExamInfo]) -> bool:
    intact = made.intact_files(job.folder)
    return (
        len(intact) == len(made.files)
        and (job.output(scan) in intact or job.output(scan) in (file.parent for file in intact))
        and job.page(scan) in (None, *intact)
        and set(made.report["stored"]) <= {exam.id for exam in own}
        and not any("the prior store" in warning for warning in made.report["warnings"])
    )


def _clear(made: Made, made_from: str, job: Job, scan: Scan) -> list[Path]:
    """Delete a result, lest it outlive a failed attempt to replace it. Gives the pages that still hold."""
    files = made.intact_files(job.folder)
    pages = [file for file in files if file.suffix == ".html" and made.made_from == made_from]
    if job.format == "dicom" and not made.made_from:  # killed before it could note its files
        files += job.output(scan).glob("[0-9]*-[0-9]*.dcm")
    for file in set(files) - set(pages):
        file.unlink(missing_ok=True)
    return pages


def _written(job: Job, scan: Scan) -> list[Path]:
    output, page = job.output(scan), job.page(scan)
    files = list(output.iterdir()) if output.is_dir() else [output]
    if job.format == "nifti":
        from pipelines.outputs.nifti import tag_of

        beside = job.folder.glob(f"{glob.escape(scan.name)}_*.nii.gz")
        files += [file for file in beside if file.name == f"{scan.name}{tag_of(file)}.nii.gz"]
    return [*files, page] if page else files
