"""Saving a server's slices, in the formats and with the provenance that a replay of the file would give."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import ismrmrd

from gadgets.items import Image
from gadgets.scan.context import Context
from lggs_core.errors import LggsError
from pipelines.api import make_context
from pipelines.inputs.listing import grouped
from pipelines.inputs.mrd_file import RawFile
from pipelines.outputs.files import replacing, with_all_findings, write_images
from pipelines.outputs.mrd import as_volume, bring_up_to_date, write_messages


def save_received(
    messages: list[ismrmrd.Image], path: Path, kind: str, scan: RawFile, subject: str | None
) -> list[str]:
    """Returns any warnings of the writer."""
    # So that these files say which scan they show.
    context = replace(make_context(scan.header, None, subject, "cpu"), fingerprint=scan.fingerprint())
    if kind == "mrd":
        _save_messages(messages, path, context)
    else:
        write_images(as_volumes(messages), path, kind, context)
    return context.report.warnings


def _save_messages(messages: list[ismrmrd.Image], path: Path, context: Context) -> None:
    all_series = grouped(messages, lambda each: each.image_series_index)
    if any(len({(each.data.shape, each.data_type) for each in series}) > 1 for series in all_series):
        raise LggsError("the server mixed shapes or types in one series, which ISMRMRD files cannot hold")
    with suppress(LggsError):  # another program's images are saved as they came
        images = with_all_findings(as_volumes(messages), context)
        for image, slices in zip(images, _by_volume(messages), strict=True):
            for each in slices:
                bring_up_to_date(each, image, context.header.protocol)
    with replacing(path, "mrd", context) as temporary:
        write_messages(messages, temporary, context)


def as_volumes(messages: list[ismrmrd.Image]) -> list[Image]:
    """The inverse of `as_messages`."""
    try:
        return [as_volume(slices) for slices in _by_volume(messages)]
    except (LookupError, TypeError, ValueError):
        raise LggsError("these are not whole volumes from lggs, so they can only be saved as .h5") from None


def _by_volume(messages: list[ismrmrd.Image]) -> list[list[ismrmrd.Image]]:
    return grouped(messages, lambda m: (m.image_series_index, m.repetition, m.contrast, m.phase, m.set))
