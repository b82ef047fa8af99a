"""The JSON that Open Recon, FIRE and python-ismrmrd-server's client send after the header."""

import json
from dataclasses import dataclass, field

from gadgets.scan.report import Report
from lggs_core.errors import LggsError

_TRUTHS = {"true": True, "1": True, "false": False, "0": False, "": None}
_NAMES = ("config", "customconfig", "subject", "integers")


@dataclass(frozen=True, kw_only=True)
class Parameters:
    config: str | None = None
    """Replaces the pipeline that the connection opened with."""

    subject: str | None = field(default=None, repr=False)
    integers: bool | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """By "GADGET.PROPERTY"."""

    ignored: tuple[str, ...] = ()
    """Scanner software adds keys of its own, so unknown ones cannot be errors."""

    def warn(self, report: Report) -> None:
        if self.ignored:
            names = ", ".join(repr(name[:40]) for name in self.ignored[:8])
            report.warn(f"unknown parameters are ignored: {names}", "settings")


def is_parameters(text: str) -> bool:
    """Clients also send log lines as text."""
    return text.lstrip("\ufeff \t\r\n").startswith("{")


def parse_parameters(text: str) -> Parameters:
    """Messages never quote a value, which may name the patient."""
    if "\ufffd" in text:  # two subjects that differ only in such a letter would become one
        raise LggsError("the JSON parameters are not UTF-8")
    text = text.lstrip("\ufeff")
    try:
        # Numbers stay as they were written: scanners send them as strings too, and a subject may be one.
        document = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_unique)
        json.dumps(document, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise LggsError("the parameters are not valid JSON") from None
    given = document.get("parameters") if isinstance(document, dict) else None
    if not isinstance(given, dict):
        raise LggsError('the JSON must have the form {"parameters": {...}}')
    values = {key: _scalar(key, value) for key, value in given.items() if key in _NAMES or "." in key}
    if (integers := values.get("integers", "").lower()) not in _TRUTHS:
        raise LggsError("the parameter 'integers' must be true or false")
    return Parameters(
        config=values.get("customconfig") or values.get("config") or None,
        subject=values.get("subject") or None,
        integers=_TRUTHS[integers],
        settings={key: value for key, value in values.items() if "." in key},
        ignored=tuple(key for key in given if key not in values),
    )


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    merged = dict(pairs)
    if any(merged[key] != value for key, value in pairs):
        raise LggsError("the JSON parameters give one key two values")
    return merged


def _scalar(key: str, value: object) -> str:
    if isinstance(value, bool) and key != "subject":
        return str(value).lower()
    if value is None or isinstance(value, str):
        return (value or "").strip()
    raise LggsError(f"the parameter {key[:80]!r} must be a text or a number")
