"""What a peer may choose."""

import shutil

import pytest

from lggs_core.errors import LggsError
from lggs_core.network.weights import GUIDED
from pipelines.loading.loader import SHIPPED, load_pipeline
from pipelines.online.catalogue import Catalogue
from tests.pipelines.online.peers import CLOSE, inner_config, readouts, serving, sized, talk, whole

XML = SHIPPED["lggs"].read_text()
GUARDED = [
    ("LggsReconstruction", "unguided_series", "true"),
    ("LggsReconstruction", "reliance_series", "true"),
    ("LggsReconstruction", "disagreement_series", "true"),
    ("KSpaceAssembly", "memory_limit_gb", "1000"),
    ("PriorLookup", "exam", "6dbd8881a87e"),
]


def with_property(classname, key, value, xml=XML):
    tag = f"<classname>{classname}</classname>"
    return xml.replace(tag, f'{tag}<property name="{key}" value="{value}"/>').encode()


def rearranged(xml):
    """Another chain than any shipped one, of this release or an earlier."""
    return xml.replace(b"<name>slabs</name>", b"<name>joining</name>")


@pytest.mark.parametrize("shipped", SHIPPED)
def test_every_shipped_file_is_known_by_name_and_by_text(shipped):
    catalogue, xml = Catalogue(), SHIPPED[shipped].read_text()
    pipeline = catalogue.by_name(f"{shipped}.xml")
    assert pipeline == load_pipeline(shipped)
    assert catalogue.by_text(xml.encode()) is catalogue.by_text(inner_config(xml).encode()) is pipeline


@pytest.mark.parametrize("any_chain", [False, True])
@pytest.mark.parametrize("shipped", SHIPPED)
def test_a_copy_of_a_shipped_file_outlives_its_changes(shipped, any_chain, tmp_path, monkeypatch):
    copy = shutil.copy(SHIPPED[shipped], tmp_path / "copy.xml")
    new_gadget = "<gadget><name>new</name><classname>CoilCompression</classname></gadget><gadget><name>acs"
    for name, path in SHIPPED.items():
        xml = path.read_text().replace("<gadget><name>acs", new_gadget)
        (tmp_path / path.name).write_bytes(with_property("AcsExtraction", "max_lines", 40, xml))
        monkeypatch.setitem(SHIPPED, name, tmp_path / path.name)
    catalogue = Catalogue([shipped], any_chain=any_chain)
    assert "new" in catalogue.by_name(shipped)
    assert catalogue.by_text(copy.read_bytes()) == load_pipeline(copy)
    with pytest.raises(LggsError, match="unless the operator allows"):
        catalogue.by_text(with_property(*GUARDED[3], copy.read_text()))


def test_only_an_offered_and_shipped_pipeline_may_lack_gadgets(tmp_path):
    for other in ("unguided", "paper"):
        with pytest.raises(LggsError, match="other gadgets"):
            Catalogue(["lggs"]).by_text(SHIPPED[other].read_bytes())
    without = XML.replace(
        "<gadget><name>slabs</name><classname>SlabJoining</classname></gadget>", ""
    ).encode()
    assert "slabs" not in Catalogue(["lggs"]).by_text(without)
    uncompressed = XML.replace(
        "<gadget><name>compression</name><classname>CoilCompression</classname></gadget>", ""
    )
    with pytest.raises(LggsError, match="that the operator has set"):
        Catalogue(settings={"compression.n_coils": "4"}).by_text(uncompressed.encode())
    with pytest.raises(LggsError, match="other gadgets"):
        Catalogue([str(shutil.copy(SHIPPED["lggs"], tmp_path / "site.xml"))]).by_text(without)


def test_a_name_is_never_a_path(catalogue):
    for name in (str(SHIPPED["lggs"]), "../xml/lggs", "os:system", ""):
        with pytest.raises(LggsError, match="unknown pipeline"):
            catalogue.by_name(name)
    with pytest.raises(LggsError, match="unknown pipeline"):
        Catalogue(["unguided"]).by_name("lggs")


@pytest.mark.parametrize(("classname", "key", "value"), [*GUARDED, ("KSpaceAssembly", "mirror", "read")])
def test_only_the_operator_opens_other_properties(catalogue, classname, key, value):
    xml, settings = with_property(classname, key, value), {f"{classname}.{key}": value}
    for attempt in (lambda: catalogue.by_text(xml), lambda: catalogue.by_name("lggs", settings)):
        with pytest.raises(LggsError, match="unless the operator allows"):
            attempt()
    opened = Catalogue(allowed=settings)
    assert opened.by_text(xml) == opened.by_name("lggs", settings) == load_pipeline("lggs", settings)


def test_one_clients_setting_never_reaches_the_next(catalogue):
    assert (
        catalogue.by_name("default", {"undersampling.acceleration": "4"})["undersampling"].acceleration == 4
    )
    assert catalogue.by_name("default")["undersampling"].acceleration == 1


@pytest.mark.parametrize("any_chain", [False, True])
def test_no_peer_names_a_path_or_a_module(any_chain, tmp_path, monkeypatch):
    catalogue = Catalogue(allowed=["LggsReconstruction.guided_weights"], any_chain=any_chain)
    xml = with_property("LggsReconstruction", "guided_weights", GUIDED)
    for each in (xml, rearranged(xml)):
        with pytest.raises(LggsError, match=r"is a path|other gadgets"):
            catalogue.by_text(each)
    with pytest.raises(LggsError, match="is a path"):
        catalogue.by_name("lggs", {"network.guided_weights": str(GUIDED)})
    with pytest.raises(LggsError, match="paths are never allowed"):
        Catalogue(["lggs"], allowed=["LggsReconstruction.guided_weights"]).load()

    (tmp_path / "marker_gadget.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LggsError, match=r"may name a module|other gadgets"):
        catalogue.by_text(XML.replace("SlabJoining", "marker_gadget:Gadget").encode())
    assert not (tmp_path / "ran").exists()


def test_the_gadgetron_that_started_us_may_rearrange_and_tune_but_no_more():
    catalogue = Catalogue(any_chain=True)
    pipeline = catalogue.by_text(rearranged(with_property("KSpaceAssembly", "fourier_sign", "opposite")))
    assert ("slabs" in pipeline, pipeline["assembly"].fourier_sign) == (False, "opposite")
    for guarded in GUARDED:
        with pytest.raises(LggsError, match="unless the operator allows"):
            catalogue.by_text(rearranged(with_property(*guarded)))


def test_a_peer_cannot_drop_the_sites_settings(tmp_path):
    (tmp_path / "site.xml").write_bytes(with_property("KSpaceAssembly", "fourier_sign", "opposite"))
    with pytest.raises(LggsError, match="fourier_sign may not be changed"):
        Catalogue([str(tmp_path / "site.xml")]).by_text(XML.encode())
    catalogue = Catalogue(settings={"assembly.fourier_sign": "opposite", "lookup.n_candidates": "1"})
    for pipeline in (
        catalogue.by_text(with_property("ImageOutput", "pixels", "complex")),
        catalogue.by_name("unguided"),
    ):
        assert pipeline["assembly"].fourier_sign == "opposite"
    with pytest.raises(LggsError, match="did you mean 'assembly'"):
        Catalogue(settings={"asembly.mirror": "read"}).load()


def test_the_operators_weights_are_used_and_their_folder_is_not_revealed(tmp_path, store, scan):
    shutil.copy(GUIDED, tmp_path / "site.safetensors")
    (tmp_path / "site.xml").write_bytes(
        xml := with_property("LggsReconstruction", "guided_weights", "site.safetensors")
    )
    catalogue = Catalogue([str(tmp_path / "site.xml")])
    catalogue.load()
    (tmp_path / "site.safetensors").unlink()
    with serving(store, catalogue) as server:
        assert talk(server, sized(2, xml), sized(3, scan.xml), readouts(scan), CLOSE).images
        error = talk(server, whole(scan, "site", **{"output.pixels": "complex"})).error
    assert "site.safetensors: cannot read" in error
    assert "/" not in error
