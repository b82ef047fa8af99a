import datetime
from dataclasses import replace

import ismrmrd
import pytest

from gadgets.scan.header import parse_header
from lggs_core.errors import LggsError
from pipelines.api import make_context
from tests.raw_scans import header, three_d

MESSY = """<n:ismrmrdHeader xmlns:n="http://www.ismrm.org/ISMRMRD">
<n:subjectInformation><n:patientID> P 17 </n:patientID><n:patientName>Müller</n:patientName>
<n:patientBirthdate/></n:subjectInformation>
<n:studyInformation><n:studyDate>20260105</n:studyDate><n:studyTime>165418</n:studyTime></n:studyInformation>
<n:measurementInformation><n:seriesDate>xxxx-xx-xx</n:seriesDate><n:seriesTime>17:01:02Z</n:seriesTime>
<n:measurementDependency><n:dependencyType>SenMap</n:dependencyType><n:measurementID>1</n:measurementID>
</n:measurementDependency>
<n:measurementDependency><n:dependencyType>NOISE</n:dependencyType><n:measurementID>2</n:measurementID>
</n:measurementDependency></n:measurementInformation>
<n:encoding><n:unknown/><n:encodedSpace><n:matrixSize><n:x>16.0</n:x><n:y>nan</n:y></n:matrixSize>
</n:encodedSpace><n:encodingLimits><n:slice/></n:encodingLimits></n:encoding>
<n:sequenceParameters><n:TE>2</n:TE><n:TE>4.5</n:TE><n:TI>5ms</n:TI></n:sequenceParameters>
</n:ismrmrdHeader>"""


def test_agrees_with_the_stock_parser():
    xml = header(three_d(cut_y=(4, 0)))
    (ours,), (theirs,) = parse_header(xml).encodings, ismrmrd.xsd.CreateFromDocument(xml).encoding
    size, fov = theirs.encodedSpace.matrixSize, theirs.reconSpace.fieldOfView_mm
    assert ours.encoded.matrix == (size.z, size.y, size.x)
    assert ours.recon.fov_mm == (fov.z, fov.y, fov.x)
    assert ours.limits["kspace_encoding_step_1"].centre == theirs.encodingLimits.kspace_encoding_step_1.center


@pytest.mark.parametrize(
    "xml",
    [
        MESSY,
        MESSY.encode() + b"\0",
        MESSY.encode("utf-8-sig"),
        MESSY.encode("latin-1"),
        b'\n<?xml version="1.0" encoding="ISO-8859-1"?>' + MESSY.encode("latin-1"),
    ],
    ids=["text", "NUL", "BOM", "undeclared Latin-1", "declared Latin-1"],
)
def test_reads_what_vendors_write(xml):
    parsed = parse_header(xml)
    assert (parsed.patient_id, parsed.patient_name, parsed.patient_birth_date) == ("P 17", "Müller", None)
    assert (parsed.date, parsed.time) == (datetime.date(2026, 1, 5), datetime.time(17, 1, 2))
    assert (parsed.te_ms, parsed.ti_ms, parsed.noise_measurement_id) == ((2, 4.5), (), "2")
    assert (parsed.encodings[0].encoded.matrix, parsed.encodings[0].limits) == ((0, 0, 16), {})
    assert parse_header(parsed.xml) == parsed


def test_its_repr_does_not_identify_the_patient():
    assert not any(word in repr(parse_header(MESSY)) for word in ("Müller", "P 17"))


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("Dummy XML header", "not XML"),
        ("<configuration/>", "<configuration>"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><ismrmrdHeader>&b;</ismrmrdHeader>', "entities"),
    ],
)
def test_refuses_what_is_no_header(xml, cause):
    with pytest.raises(LggsError, match=cause):
        parse_header(xml)


def with_series(elements, more=""):
    series = "".join(f"<{name}>{text}</{name}>" for name, text in elements.items())
    return parse_header(
        f"<ismrmrdHeader><measurementInformation>{series}</measurementInformation>{more}</ismrmrdHeader>"
    )


def test_a_date_that_is_not_clear_stops_the_scan_unless_another_is_given(tmp_path):
    ambiguous = with_series({"seriesDate": "01/05/2026", "seriesTime": "noon-ish 12"})
    with pytest.raises(LggsError, match="seriesDate '01/05/2026' could be 2026-01-05 or 2026-05-01"):
        make_context(ambiguous, tmp_path, None, "cpu")
    context = make_context(replace(ambiguous, date=datetime.date(2026, 1, 5)), tmp_path, None, "cpu")
    assert [finding.kind for finding in context.report.findings] == ["header"]


def test_a_placeholder_for_the_series_leaves_the_studys_date():
    study = "<studyInformation><studyDate>05.01.2026</studyDate></studyInformation>"
    assert with_series({"seriesDate": "1900-01-01"}, study).date == datetime.date(2026, 1, 5)


def test_the_name_and_seconds_of_ges_converter():
    names = {"protocolName": "Brain pre and post", "seriesDescription": "Ax T1 +C"}
    parsed = with_series(
        names,
        "<acquisitionSystemInformation><systemVendor>GE MEDICAL SYSTEMS</systemVendor>"
        "</acquisitionSystemInformation><sequenceParameters>"
        "<TR>0.0082</TR><TE>0.0032</TE><TE>0</TE><TI>0.45</TI></sequenceParameters>",
    )
    assert (parsed.protocol, parsed.tr_ms, parsed.te_ms, parsed.ti_ms) == (
        "Ax T1 +C",
        (8.2,),
        (3.2, 0),
        (450,),
    )
    assert with_series({"protocolName": "t1", "seriesDescription": "post"}).protocol == "t1 post"
