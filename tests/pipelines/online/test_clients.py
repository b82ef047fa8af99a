"""The server, driven as each known client drives it."""

import logging
import re

import ismrmrd
import numpy as np
import pytest
from ismrmrd.serialization import ConfigFile, ProtocolDeserializer, ProtocolSerializer

from pipelines.loading.loader import SHIPPED
from prior_store.store import PriorStore
from tests.pipelines.online import peers
from tests.pipelines.online.peers import (
    CLOSE,
    WAVEFORM,
    name,
    parameters,
    query,
    readouts,
    sized,
    talk,
    whole,
)
from tests.raw_scans import simulate

NOISE_QUESTION = """<gadgetronStreamConfiguration>
<gadget><name>NoiseSummary</name><dll>gadgetron_mricore</dll>
<classname>NoiseSummaryGadget</classname><property><name>noise_file</name>
<value>GadgetronNoiseCovarianceMatrix_1234_5678_9012_6</value></property></gadget>
</gadgetronStreamConfiguration>"""


def test_the_standards_own_serializer(server, scan, replayed):
    with peers.dial(server) as peer, peer.makefile("rwb") as stream:
        with ProtocolSerializer(stream) as serializer:
            serializer.serialize(ConfigFile("lggs.xml"))
            serializer.serialize(ismrmrd.xsd.CreateFromDocument(scan.xml))
            serializer.serialize("a remark that is not JSON")
            serializer.serialize(np.ones((2, 3), np.float32))
            for acquisition in peers.acquisitions(scan.with_headers(trajectory_dimensions=0)):
                serializer.serialize(acquisition)
        images = [
            each for each in ProtocolDeserializer(stream).deserialize() if isinstance(each, ismrmrd.Image)
        ]
    np.testing.assert_array_equal([image.data[0, 0] for image in images], replayed)
    assert [(image.image_index, image.slice, image.image_type) for image in images] == [(1, 0, 1), (2, 1, 1)]
    assert np.linalg.norm(np.subtract(*(image.position for image in images))) == pytest.approx(5)
    np.testing.assert_allclose(np.float64(images[0].meta["ImageRowDir"]), images[0].read_dir, atol=1e-6)
    assert (images[0].meta["DataRole"], images[0].meta["Keep_image_geometry"]) == ("Image", "1")


def test_gadgetrons_client(server, scan, replayed):
    assert talk(server, sized(2, NOISE_QUESTION), CLOSE).ids == [4]
    merged = readouts(scan[:30]) + WAVEFORM + query("gadgetron::version", 9) + readouts(scan[30:])
    for config in (name("default.xml"), sized(2, SHIPPED["lggs"].read_text())):
        reply = talk(server, config, sized(3, scan.xml), merged, CLOSE)
        assert {*reply.ids} == {4, 5, 7, 1022}
        assert reply.responses[9].startswith("lggs ")
        assert all(re.fullmatch(r"(INFO   |WARNING)  [^\n\0]+\n\0", text) for text in reply.texts)
        np.testing.assert_array_equal(reply.pixels, replayed)


def test_connections_that_carry_no_scan_are_no_errors(server, caplog):
    reply = talk(server, query("ismrmrd::version", 1), query("what?", 2**63), CLOSE)
    assert reply.responses == {1: ismrmrd.__version__, 2**63: "Unknown query"}
    assert talk(server, name("anything"), CLOSE).ids == [4]
    assert talk(server, then_hang_up=True).ids == [4]
    assert not caplog.records


def test_python_ismrmrd_servers_client(server, scan, replayed):
    """NULs inside lengths, waveforms first, images last, and a config that the JSON replaces."""
    image = b"\xfe\x03" + ismrmrd.Image.from_array(np.ones((4, 6), np.int16)).to_bytes()
    for config, values in [
        (name("invertcontrast"), {"config": "lggs", "customconfig": ""}),
        (name("invertcontrast"), {"config": "invertcontrast", "customconfig": "unguided"}),
        (sized(2, SHIPPED["lggs"].read_text(), b"\0"), {}),
    ]:
        opening = config + sized(3, scan.xml, b"\0") + parameters(**values)
        reply = talk(server, opening, WAVEFORM, readouts(scan), image, CLOSE)
        assert {*reply.ids} == {4, 5, 1022}
        np.testing.assert_array_equal(reply.pixels, replayed)
    assert "needs raw data" in talk(server, name("lggs"), sized(3, scan.xml), image, CLOSE).error
    assert "no imaging data" in talk(server, whole(scan.with_headers(flags=1 << 22))).error
    assert "not XML" in talk(server, name("lggs"), sized(3, "Dummy XML header"), CLOSE).error


@pytest.mark.parametrize("n_bits", [None, 16])
def test_open_recon(server, store, scan, replayed, caplog, n_bits):
    caplog.set_level(logging.INFO)
    bits = f"<userParameterLong><name>BitsStored</name><value>{n_bits}</value></userParameterLong>"
    scan = scan.with_xml("(?=</ismrmrdHeader>)", f"<userParameters>{bits}</userParameters><unheard/>")
    reply = talk(server, whole(scan, "openrecon", config="lggs", subject="0047-Åsa", options="none"))
    top, meta = 2 ** (n_bits or 12) - 1, reply.images[0].meta
    assert reply.pixels.dtype == np.uint16
    assert top / 5 < reply.pixels.max() <= top
    step = float(meta["LGGS_IntensityPerLevel"])
    np.testing.assert_allclose(reply.pixels * step, replayed, atol=0.51 * step)
    assert 0 < 2 * int(meta["WindowCenter"]) == int(meta["WindowWidth"]) <= top + 1
    assert "unknown parameters are ignored: 'options'" in meta["ImageComments"]
    assert len(PriorStore(store).exams("0047-Åsa")) == 1
    assert "stored as a prior" in caplog.text
    assert "0047" not in caplog.text + str(reply.texts) + str(meta["ImageComments"])


def test_complex_images_stay_complex_for_open_recon(server, scan, replayed):
    reply = talk(server, whole(scan, "openrecon", **{"output.pixels": "complex"}))
    assert (reply.pixels.dtype, reply.images[0].image_type) == (np.complex64, ismrmrd.IMTYPE_COMPLEX)
    np.testing.assert_allclose(abs(reply.pixels), replayed, rtol=1e-5)
    assert talk(server, whole(scan, "openrecon", integers="False")).pixels.dtype == np.float32


def test_noise_on_a_connection_of_its_own(server, scan, replayed):
    is_noise = scan.flagged(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    reply = talk(server, whole(scan[is_noise].with_xml("9012_7", "9012_6")))
    assert (reply.error, reply.images) == (None, [])
    reply = talk(server, whole(scan[~is_noise].naming_noise("1234_5678_9012_6")))
    np.testing.assert_allclose(reply.pixels, replayed, rtol=1e-5)


def test_gadgetrons_connect_gets_no_text_and_its_own_kind_of_error(server, scan, replayed):
    rest = sized(3, scan.xml) + readouts(scan) + CLOSE
    reply = talk(server, sized(2, peers.inner_config()), rest)
    assert reply.ids == [1022, 1022, 4]
    np.testing.assert_array_equal(reply.pixels, replayed)
    for config in (peers.inner_config().replace("SlabJoining", "Joining"), '<?xml version="1.0"?>\n'):
        assert talk(server, sized(2, config), rest).ids == [8, 4]


def test_readouts_may_change_shape_and_carry_trajectories(server, scan, replayed):
    navigators = simulate(n_coils=2)[20:23].with_headers(flags=1 << 22, trajectory_dimensions=2)
    reply = talk(server, whole(scan[:40] + navigators + scan[40:]))
    np.testing.assert_array_equal(reply.pixels, replayed)
