"""A scan's page: what asking for it may not change, and what a browser shows."""

import datetime as dt
import re
import shutil
from html import escape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from lggs.cohort.index import Row, write_index
from lggs_core import regrid
from lggs_core.errors import LggsError
from lggs_core.geometry import Grid
from lggs_core.simulation.head import Head, axial_grid
from pipelines.api import reconstruct
from pipelines.report import page as page_module
from pipelines.report import viewer
from prior_store.store import PriorStore
from tests.pipelines.browser import CHROMIUM, DRIVER, Browser
from tests.raw_scans import LEFT_HANDED, simulate, three_d, truth
from tests.scan_forms import NOISE, SLAB, undersampled
from tests.visits import visit

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>\"'{{7*7}}"
ECHO_TIMES = "<sequenceParameters><TE>5</TE><TE>70</TE></sequenceParameters>"
IMAGE = "[data-layer=image]"
LPS = dict(zip("LPSRAI", np.vstack([np.eye(3), -np.eye(3)]), strict=True))


@pytest.fixture(scope="module")
def _browser(tmp_path_factory):
    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver")
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(_browser):
    yield _browser
    assert _browser.get_log("browser") == []  # errors, and any request, which the page's policy refuses


@pytest.fixture(scope="module")
def guided(follow_up, _filled_store, tmp_path_factory):
    """The page, and the result."""
    folder = tmp_path_factory.mktemp("guided")
    store = shutil.copytree(_filled_store, folder / "store")
    return folder / "page.html", reconstruct(follow_up.path, store=store, page=folder / "page.html")


@pytest.fixture
def show(browser, tmp_path):
    def show(scan, name="scan.h5", **options):
        result = reconstruct(scan.write(tmp_path / name), page=tmp_path / "page.html", **options)
        browser.show(tmp_path / "page.html")
        return result

    return show


def panels(browser):
    return [figure.get_attribute("data-layer") or "sampling" for figure in browser.all("figure")]


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def position_mm(browser):
    return sum(LPS[to] * float(mm) for to, mm in re.findall(r"(\w) ([\d.]+)", browser.one("#position").text))


def shown_and_true(browser):
    """The image as drawn, and the object at the places that the page's letters and position claim.

    For scans that are not oblique.
    """
    shown = browser.pixels(IMAGE)[..., 0]
    _, right, down, _ = (LPS[letter] for letter in browser.texts(f"{IMAGE} .stage > b"))
    centre = position_mm(browser)
    row_mm, column_mm = browser.execute_script("return view.spacing_mm.slice(1)")
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in shown.shape)
    box = browser.one(f"{IMAGE} canvas").rect
    assert box["width"] / box["height"] == pytest.approx(
        len(columns) * column_mm / (len(rows) * row_mm), 0.01
    )
    return shown, truth(centre + rows[:, None, None] * row_mm * down + columns[:, None] * column_mm * right)


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_a_page_changes_neither_the_images_nor_the_series(guided, follow_up, store_with_prior):
    plain, (image,) = reconstruct(follow_up.path, store=store_with_prior), guided[1].images
    np.testing.assert_array_equal(image.pixels, plain.images[0].pixels)
    assert guided[1].report.as_dict() | {"seconds": 0} == plain.report.as_dict() | {"seconds": 0}
    assert guided[1].report.seconds.keys() - plain.report.seconds.keys() == {"(page)"}


def test_a_bad_path_is_refused_before_the_work(tmp_path):
    scan = simulate().write(tmp_path / "scan.h5")
    (tmp_path / "mine.html").write_text("<p>my notes")
    for name, cause in {"no/page.html": "folder", "page.txt": r"\.html", "mine.html": "not replaced"}.items():
        with pytest.raises(LggsError, match=cause):
            reconstruct(scan, tmp_path / "out.nii", subject="P1", page=tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.html", "scan.h5"]


def test_a_given_date_replaces_the_headers(tmp_path):
    scan = visit(tmp_path / "scan.h5", 7, grid=axial_grid(1, pixel_mm=3)).path
    reconstruct(scan, date=dt.date(2019, 3, 4))
    assert [exam.date for exam in PriorStore().all_exams()] == [dt.date(2019, 3, 4)]
    with pytest.raises(LggsError, match="before MRI"):
        reconstruct(scan, date=dt.date(1900, 1, 1))


@given(
    st.tuples(*[st.integers(1, 12)] * 3), st.integers(0, 99), st.sampled_from([1, -1]), st.integers(1, 2000)
)
def test_every_view_of_a_reduced_volume_is_in_place_and_not_mirrored(shape, seed, hand, most):
    grid = Grid.centred(
        shape, hand * Rotation.random(random_state=seed).as_matrix() * [[3], [1], [2]], (5, 6, 7)
    )
    factors = regrid.binning(grid, most)
    positions = np.moveaxis(grid.position_mm(np.moveaxis(np.indices(shape), 0, -1)), -1, 0)
    means = np.stack([regrid.binned(each, factors).ravel() for each in positions], -1)
    assert len(means) <= most
    for view in viewer.views(regrid.binned_grid(grid, factors), is_oriented=True):
        index, affine = np.indices(view["shape"]).reshape(3, -1).T, np.array(view["affine"])
        numbers = view["start"] + index @ view["strides"]
        assert sorted(numbers) == list(range(len(means)))
        short_block = sum(grid.spacing_mm * (-np.array(shape) % factors)) / 2
        np.testing.assert_allclose(
            index @ affine[:, :3].T + affine[:, 3], means[numbers], atol=short_block + 1e-3
        )
        seen_from = {"Axial": "I", "Coronal": "A", "Sagittal": "L"}[view["name"]]
        assert np.cross(affine[:, 1], affine[:, 2]) @ LPS[seen_from] > 0


def test_a_guided_scan_shows_its_new_lesion(browser, guided, follow_up):
    browser.show(guided[0])
    assert panels(browser) == ["image", "prior", "overlay", "disagreement", "reliance", "sampling"]
    assert not browser.all("#findings")
    assert "not for diagnosis" in browser.one(".notice").text
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "LggsReconstruction" in browser.one("#time").text

    (made,) = guided[1].images  # its readout runs down the screen
    image, prior, overlay, change = (browser.pixels(f"[data-layer={name}]") for name in panels(browser)[:4])
    assert correlation(image[..., 0], made.pixels[2].T) > 0.9999
    lesion = follow_up.head.distance_to_lesion_mm(made.grid).numpy()[2].T < 3
    assert correlation(image[~lesion], prior[~lesion]) > 0.97
    assert overlay[lesion, 1].mean() > 1.2 * overlay[lesion, 0].mean()
    assert change[lesion, 0].mean() > 200 > change[lesion, 2].mean()
    is_measured = browser.pixels("[data-mask]")[:, 0].max(1) > 100
    assert 1 / is_measured.mean() == pytest.approx(made.provenance.effective_acceleration)


def test_the_controls(browser, guided):
    browser.show(guided[0])
    pixels, picture = guided[1].images[0].pixels, browser.one(f"{IMAGE} .picture")

    def slice_shown():
        shown = browser.pixels(IMAGE)[..., 0]
        number = np.argmax([correlation(shown, each.T) for each in pixels])
        assert browser.one("#slice-number").text == f"{number + 1} / 4"
        return number

    press(browser, Keys.UP, Keys.UP)
    assert slice_shown() == 3
    browser.one("#slice").send_keys(Keys.HOME, Keys.RIGHT)
    assert slice_shown() == 1
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(picture), 0, 100).perform()
    browser.wait_for(lambda: browser.one("#slice-number").text != "2 / 4")
    assert slice_shown() == 0

    ActionChains(browser).key_down("p").perform()
    assert browser.texts(f"{IMAGE} h3") == ["Registered prior"]
    np.testing.assert_array_equal(browser.pixels(IMAGE), browser.pixels("[data-layer=prior]"))
    ActionChains(browser).key_up("p").perform()
    assert (browser.texts(f"{IMAGE} h3"), slice_shown()) == (["This scan"], 0)

    browser.one("[data-layer=disagreement]").click()
    assert browser.texts(".large h3") == ["This scan", "Data against prior"]
    picture.click()
    assert browser.one(f"{IMAGE} canvas").value_of_css_property("scale") == "3"


def test_a_left_handed_3d_scan_is_hung_as_radiologists_expect(browser, show):
    show(
        simulate(
            three_d(
                directions=((1, 0, 0), (0, -1, 0), (0, 0, -1)), matrix=(24, 36, 80), recon_matrix=(24, 36, 40)
            )
        )
    )
    buttons, expected = (
        browser.all("#planes button"),
        {"Sagittal": "SPIA", "Coronal": "SLIR", "Axial": "ALPR"},
    )
    assert [button.text for button in buttons] == list(expected)
    for button in buttons:
        button.click()
        press(browser, Keys.UP)
        assert "".join(browser.texts(f"{IMAGE} .stage > b")) == expected[button.text]
        shown, true = shown_and_true(browser)
        assert correlation(shown, true) > 0.999 > 0.99 > correlation(shown[:, ::-1], true)

    ActionChains(browser).move_to_element_with_offset(
        browser.one(f"{IMAGE} .picture"), 70, -90
    ).click().perform()
    zoomed_on = position_mm(browser)
    for button in buttons:
        button.click()
        np.testing.assert_allclose(position_mm(browser), zoomed_on, atol=3.1)  # half a voxel


def test_every_volume_is_there(browser, show):
    scan = {"n_contrasts": 2, "offsets_mm": (-4, 0, 4), "directions": LEFT_HANDED}
    echo_times = "(<sequenceParameters>.*</sequenceParameters>)?(?=</ismrmrdHeader>)", ECHO_TIMES
    show(undersampled(**scan).with_xml(*echo_times), subject="P1")
    assert panels(browser) == ["image", "sampling"]
    assert browser.texts("#volume option") == ["contrast 0", "contrast 1"]
    assert "no earlier exam" in browser.one("#facts").text
    assert "70 ms" not in browser.one("#facts").text
    press(browser, ".")
    browser.wait_for_volume(1)
    assert "70 ms" in browser.one("#facts").text


def test_a_refused_prior_is_explained_but_not_shown(browser, store_with_prior, tmp_path):
    stranger = visit(tmp_path / "other.h5", 7, Head(seed=5), axial_grid(1, pixel_mm=2), acceleration=3)
    reconstruct(stranger.path, store=store_with_prior, page=tmp_path / "page.html")
    browser.show(tmp_path / "page.html")
    assert panels(browser) == ["image", "sampling"]
    assert browser.one("#findings").text.startswith("PRIOR REFUSED")


def test_joined_slabs_keep_their_priors_and_the_series_asked_for(browser, show):
    slabs = three_d(**SLAB, offsets_mm=(12, -12))
    show(simulate(slabs).with_headers(acquisition_time_stamp=1), "first.h5", subject="P1")
    asked = {"network.unguided_series": True, "network.reliance_series": True}
    result = show(undersampled(slabs, seed=1), subject="P1", settings=asked)
    assert [image.series for image in result.images] == ["image", "unguided", "reliance"]
    assert panels(browser)[1:] == [
        "prior",
        "overlay",
        "disagreement",
        "reliance",
        "series unguided",
        "sampling",
    ]
    for _ in range(2):  # a slice of each slab
        assert correlation(browser.pixels(IMAGE), browser.pixels("[data-layer=prior]")) > 0.9
        press(browser, *[Keys.DOWN] * 5)


@pytest.mark.parametrize("pipeline", ["paper", "compressed-sensing"])
def test_other_pipelines(browser, show, pipeline):
    show(simulate(), pipeline=pipeline, settings={"undersampling.acs_lines": 12})
    assert panels(browser) == ["image", "sampling"]
    assert "acs_lines = 12" in browser.one("#time").text
    assert "None was used" in browser.one("#facts").text


def test_a_noise_measurement_has_a_page_without_images(browser, show):
    scan = simulate()
    show(scan[scan.flagged(NOISE)])
    assert browser.one("#summary").text.startswith("a noise measurement")
    assert not browser.all("figure, script")


def test_unknown_directions_get_no_letters(browser, show):
    show(simulate().with_headers(read_dir=0, phase_dir=0, slice_dir=0))
    assert browser.texts(f"{IMAGE} .stage > b") == ["?"] * 4
    assert browser.one("#position").text == "orientation unknown"


def test_a_large_scan_is_reduced_and_says_so(browser, show, monkeypatch, tmp_path):
    monkeypatch.setattr(page_module, "MOST_VOXELS", 12_000)
    show(simulate(three_d(directions=((0, 0, 1), (0, 1, 0), (1, 0, 0)))))
    assert "means of 2 × 2 × 1 voxels" in browser.one(f"{IMAGE} figcaption").text
    assert correlation(*shown_and_true(browser)) > 0.995


def test_text_stays_text_and_names_no_patient(browser, show, tmp_path):
    patient = "<patientName>Doe^Jane</patientName><patientID>ID4711</patientID>"
    patient = (
        f"<subjectInformation>{patient}<patientBirthdate>1961-02-03</patientBirthdate></subjectInformation>"
    )
    protocol = f"<protocolName>{escape('Jane </script>' + MARKUP)}</protocolName>"
    scan = simulate().with_xml("(?=<measurementInformation>)", patient)
    show(scan.with_xml("(?=</measurementInformation>)", protocol), f"{MARKUP}.h5", subject="Study-0815")
    assert browser.one("h1").text == f"{MARKUP}.h5"
    assert f"* </script>{MARKUP}" in browser.one("#facts").text
    assert not browser.all("img")
    text = re.sub(r"[\w+/]{200,}", "", (tmp_path / "page.html").read_text("utf-8"))  # all but the pixels
    assert not re.search("Doe|Jane|ID4711|1961|Study-0815|" + re.escape(str(tmp_path)), text)


def test_the_index_fits_a_small_window(browser, guided, tmp_path):
    report = guided[1].report.as_dict()
    (volume,) = report["volumes"]
    volumes = [volume, volume | {"method": "L1-wavelet compressed sensing", "effective_acceleration": 12.5}]
    write_index(
        tmp_path / "index.html",
        [Row("P1_2026_july_scan", report | {"volumes": volumes, "seconds": {"network": 1234.5}}, None, None)],
    )
    browser.show(tmp_path / "index.html")
    browser.execute_script("document.body.style.width = '1185px'")  # 1200 with a scroll bar
    card = browser.one(".scroll")
    assert card.get_property("scrollWidth") == card.get_property("clientWidth")


def test_the_index_puts_findings_first_and_links_to_any_name(browser, guided, tmp_path):
    fine = guided[1].report.as_dict()
    names = ["javascript:alert(1)", "a#b?c %41 ü" + MARKUP]
    pages = [shutil.copy(guided[0], tmp_path / f"{name}.html") for name in names]
    rows = [
        Row(names[0], fine, None, pages[0]),
        Row(
            names[1],
            fine | {"findings": [{"kind": "other", "severity": "warning", "sentence": MARKUP}]},
            None,
            pages[1],
        ),
        Row("corrupt", None, MARKUP, None),
    ]
    write_index(tmp_path / "index.html", rows)
    browser.show(tmp_path / "index.html")
    assert browser.texts("tbody th") == ["corrupt", names[1], names[0]]
    assert browser.texts(".reasons") == [f"Failed: {MARKUP}", MARKUP, ""]
    assert not browser.all("img, script")
    assert [link.get_property("href") for link in browser.all("a")] == [p.as_uri() for p in pages[::-1]]
    browser.one("a").click()
    browser.wait_for_volume(0)
