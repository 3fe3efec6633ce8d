"""The report and `ebem view` in Chromium. Every page must load with no fault and no outside request."""

import io
import shlex

import browsing
import numpy as np
import pytest
from conftest import COLOURS, ebem, picture, write_photos
from PIL import Image
from playwright.sync_api import expect
from report_stores import MARKERS, SCRIPT, cell_tables, enlarged, odd_photos, write_slide
from runs import running
from tifffile import imwrite

from ebem_dist import label, open_store, segment, write_report

pytestmark = pytest.mark.service
browser, visit = browsing.browser, browsing.visit


@pytest.fixture(scope="module")
def store(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("photos")
    with pytest.warns(UserWarning, match="1 inputs failed"):
        return segment(odd_photos(folder / "in", 60), folder / "out.zarr", client=client)


@pytest.fixture(scope="module")
def report(store, tmp_path_factory):
    return write_report(store, tmp_path_factory.mktemp("report") / "report.html").as_uri()


@pytest.fixture(scope="module")
def cells(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("cells")
    store = label(cell_tables(folder / "in"), folder / "out.zarr", client=client)
    return write_report(store, folder / "report.html").as_uri()


def rows(page):
    return page.locator("#inputs tbody tr")


def look_at(page, name):
    page.get_by_role("searchbox").fill(name)
    page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator("#key li").first).to_be_visible()


def seen(page):
    """The viewer's pixels, once Bokeh has drawn them."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done, 150)))")
    return np.asarray(Image.open(io.BytesIO(page.locator("#frame").screenshot())).convert("RGB"))


def seen_at(page, places):
    """The colours on the screen at the centres of the image's pixels (n, 2)."""
    screen, box = seen(page), np.reshape(page.evaluate("inSight(viewer.plot)"), (2, 2))
    y, x = ((places + 0.5 - box[0]) / (box[1] - box[0]) * screen.shape[:2]).astype(int).T
    return screen[y, x].astype(int)


def colours_of(store, labels):
    colours = {one.number: list(bytes.fromhex(one.colour[1:])) for one in store.legend()}
    return np.array([colours[number] for number in labels])


def test_every_input_is_found_and_sorted_with_its_shares(visit, report, store):
    page = visit(report)
    expect(page.locator("#count")).to_have_text("1–62 of 62")
    page.get_by_role("searchbox").fill("47.")
    counts = np.array(store.records["47.png"].counts[1:])
    shares = rows(page).locator("td").all_inner_texts()[4:]
    assert [float(text[:-1]) for text in shares] == pytest.approx(100 * counts / 3072, abs=0.051)
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="component 1").click()
    most = max(store.records[name].counts[1] for name in store.names)
    assert store.records[rows(page).first.locator("button").inner_text()].counts[1] == most


def test_names_with_markup_stay_text(visit, report):
    page = visit(report)
    look_at(page, SCRIPT)
    expect(page.locator("#name")).to_have_text(SCRIPT)
    assert "<b>broken.png" in page.locator("#failures td").all_inner_texts()
    assert page.locator("b, img[src=x]").count() == 0


def test_a_foreign_image_stands_out_though_it_is_well_explained(visit, report, store):
    assert not store.drifting
    page = visit(report)
    expect(rows(page).first).to_contain_text("slice.pngunusual")
    expect(rows(page).nth(1)).not_to_contain_text("unusual")


def test_the_viewer_zooms_blends_and_outlines(visit, report, store):
    page, (pixels, _) = visit(report), picture(7)
    look_at(page, "7.png")
    places = 8 * np.array(list(np.ndindex(6, 8))) + 4
    labels = store.labels("7.png")[...][tuple(places.T)]
    assert page.locator("#frame").bounding_box()["width"] > 1000
    page.get_by_label("Opacity").fill("100")
    np.testing.assert_allclose(seen_at(page, places), colours_of(store, labels), atol=2)
    page.get_by_label("Opacity").fill("0")
    assert abs(seen_at(page, places) - pixels[tuple(places.T)]).mean() < 12
    assert not (seen(page) == [255, 255, 0]).all(axis=2).any()
    page.get_by_label("Outlines").check()
    assert 0.002 < (seen(page) == [255, 255, 0]).all(axis=2).mean() < 0.1
    page.get_by_role("button", name="Zoom in").click()
    assert page.evaluate("inSight(viewer.plot)")[::2] == pytest.approx([12, 36])
    page.locator("#frame").hover()
    page.mouse.wheel(0, -200)
    page.wait_for_function("() => inSight(viewer.plot)[0] > 13")


def test_the_reason_for_k_stands_beside_its_chart(visit, report, store):
    page = visit(report)
    fitted = store.fitted()
    expect(page.locator("#model")).to_contain_text(fitted.fit.reason)
    expect(page.get_by_alt_text("The growth curves")).to_be_visible()
    expect(page.locator("#model")).to_contain_text(f"threshold, {fitted.fit.threshold:.3g}")
    under = min(len(s.gaps) for s in fitted.fit.history if s.gaussianity < fitted.fit.threshold)
    explained = f"first under the threshold at K = {under}" in page.locator("#model").inner_text()
    assert explained == (under < len(fitted.numbers))


def test_names_and_cuts_show_at_once_and_their_commands_apply_them(visit, photos, out, client):
    store = segment(photos, out, client=client)
    page = visit(write_report(store, out.with_suffix(".html")).as_uri())
    titles = page.locator("#inputs th")
    page.get_by_label("Classes", exact=True).fill("2")
    expect(titles).to_have_count(4 + 2)
    shown = sorted(rows(page).filter(has_text="0.png").locator("td").all_inner_texts()[4:])
    cut = shlex.split(page.locator("#cutting code").inner_text())
    page.reload()
    for number in (1, 3):
        page.get_by_label(f"Name of label {number}").fill("it's <b>$dark")
    expect(titles).to_have_count(4 + 3)
    expect(titles.nth(4)).to_have_text("it's <b>$dark")
    assert ebem(*shlex.split(page.locator("#naming code").inner_text())[1:]).returncode == 0
    named = [(one.number, one.name) for one in open_store(out).legend()]
    assert sorted(named) == [(1, "it's <b>$dark"), (2, "component 2"), (4, "component 4")]
    assert ebem(*cut[1:]).returncode == 0
    counts = [count for count in open_store(out).records["0.png"].counts if count]
    made = sorted(100 * count / 3072 for count in counts)
    assert sorted(float(text[:-1]) for text in shown) == pytest.approx(made, abs=0.2)


def test_a_table_shows_what_marks_each_cluster(visit, cells):
    page = visit(cells)
    assert page.locator("#labels th").all_inner_texts()[3:] == MARKERS
    assert "e-1" not in page.locator("#labels").inner_text()
    shade = "cells => cells.map(cell => getComputedStyle(cell).backgroundColor)"
    for marker, marks in (("marker 3", True), ("marker 4", False)):
        shades = page.locator(f"#labels td[data-title='{marker}']").evaluate_all(shade)
        assert (max(float(text[:-1].split(",")[3]) for text in shades) > 0.3) == marks
    pair = page.locator("#pairs img").first.get_attribute("alt")
    assert set(pair.split(" and ")) == {MARKERS[3], MARKERS[9]}
    shares = rows(page).filter(has_text="1.parquet").locator("td").all_inner_texts()[3:]
    assert sorted(shares) == ["0.0%", "25.0%", "75.0%"]


def test_a_given_model_is_shown_on_the_data_that_it_labelled(visit, store, tmp_path, out, client):
    Image.fromarray(picture(0, colours=COLOURS + 15)[0]).save(tmp_path / "light.png")
    other = segment(tmp_path / "light.png", out, client=client, model=store.url)
    page = visit(write_report(other, tmp_path / "report.html").as_uri())
    reds = page.locator("#labels td[data-title=red]").all_inner_texts()
    assert sorted(float(text.split()[0]) for text in reds) == pytest.approx(
        sorted(COLOURS[:, 0] + 15), abs=1.5
    )
    assert "--refit" not in page.locator("main").inner_text()
    expect(page.locator("#model")).to_contain_text("with the labelled data in grey")


@pytest.mark.parametrize("which", ["report", "cells"])
def test_a_narrow_dark_window_cuts_nothing_off(visit, request, which):
    narrow = {"viewport": {"width": 390, "height": 800}, "color_scheme": "dark"}
    page = visit(request.getfixturevalue(which), **narrow)
    expect(rows(page).first).to_be_visible()
    beyond = """[...document.querySelectorAll("td, dd, code, img, button")].filter(one =>
        one.getBoundingClientRect().right > 390 || one.scrollWidth > one.clientWidth + 1).length"""
    assert page.evaluate(beyond) == 0
    for part in (page.locator("header"), page.get_by_alt_text("The growth curves")):
        greys = np.asarray(Image.open(io.BytesIO(part.screenshot())).convert("L"))
        assert np.median(greys) < 50 < 150 < greys.max()


def test_a_hundred_thousand_images_are_all_listed(visit, store, out, tmp_path):
    path = write_report(enlarged(store, 100_000, out), tmp_path / "report.html")
    assert path.stat().st_size < 20e6
    page = visit(path.as_uri())
    expect(page.locator("#count")).to_have_text("1–100 of 100,062")
    page.get_by_role("button", name="Later rows").click()
    expect(page.locator("#count")).to_have_text("101–200 of 100,062")
    expect(page.locator("#inputs")).to_contain_text("ebem view shows them all")
    page.get_by_role("searchbox").fill("well-99999")
    expect(rows(page)).to_have_count(1)


def test_view_shows_a_slide_and_a_volume_at_full_resolution(visit, tmp_path, out, client):
    folder = write_photos(tmp_path / "in", 0)
    write_slide(folder / "slide.tif", 4224)
    imwrite(folder / "volume.tif", picture(1, (24, 48, 64))[0], metadata={"axes": "ZYXS"})
    store = segment(folder, out, client=client, k=4)
    with running("view", out) as process:
        page = visit(process.stdout.readline().split()[1])
        look_at(page, "slide.tif")
        assert page.evaluate("viewer.picture.patches[0].original.width") <= 768
        page.get_by_label("Opacity").fill("100")
        page.evaluate("lookAt([4001, 3001, 4101, 3101])")
        page.wait_for_function("() => viewer.picture.patches[1]?.box[0] > 3900")
        places = np.random.default_rng(0).integers(99, size=(200, 2)) + np.array([4001, 3001])
        labels = store.labels("slide.tif")[...][tuple(places.T)]
        np.testing.assert_allclose(seen_at(page, places), colours_of(store, labels), atol=2)
        page.get_by_role("button", name="Close").click()
        look_at(page, "volume.tif")
        page.get_by_label("Plane").fill("23")
        expect(page.locator("#where")).to_have_text("z = 23")
        places = 8 * np.array(list(np.ndindex(6, 8))) + 4
        labels = store.labels("volume.tif")[23][tuple(places.T)]
        np.testing.assert_allclose(seen_at(page, places), colours_of(store, labels), atol=2)
        page.close()
