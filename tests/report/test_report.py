"""The report, the plots and the notebook displays."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from conftest import picture, write_photos
from matplotlib.figure import Figure
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ebem_dist import EBEM, fit, label, open_store, segment, write_report
from ebem_dist.errors import UsageError
from ebem_dist.model.legend import legend_of
from ebem_dist.report.summary import describe

SCRIPT = "<script>alert(1)</script>.png"


class Page(HTMLParser):
    """The tags, the texts by their tag, and the pictures by their description."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.pictures, self.ids = [], {}, {}, set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        self.ids |= {attributes.get("id")} - {None}
        assert attributes.get("src", attributes.get("href", "data:")).startswith("data:")
        if tag == "img":
            content = base64.b64decode(attributes["src"].split(",")[1])
            self.pictures.setdefault(attributes["alt"], []).append(io.BytesIO(content))

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.tags[-1], []).append(text.strip())


def report(store, folder):
    return Page(write_report(store, folder / "report.html").read_text())


@pytest.fixture(scope="module")
def store(tmp_path_factory, client):
    """With odd names, a broken file, and one image of a colour that the model never saw."""
    folder = tmp_path_factory.mktemp("report")
    photos = write_photos(folder / "photos", 2)
    (photos / SCRIPT).parent.mkdir()
    (photos / "1.png").rename(photos / SCRIPT)
    segment(photos, folder / "out.zarr", client=client)
    Image.new("RGB", (20, 20), "magenta").save(photos / "=1+1.png")
    (photos / "<b>broken.png").write_text("no image")
    with pytest.warns(UserWarning, match="1 inputs failed"):
        return segment(photos, folder / "out.zarr", client=client)


def test_a_report_shows_the_result_and_names_stay_text(store, tmp_path):
    page = report(store, tmp_path)
    assert page.ids == {"labels", "model", "series", "gallery", "failures", "settings"}
    assert not {"script", "b"} & set(page.tags)
    assert page.texts["h3"][0] == "=1+1.png"
    assert set(page.texts["h3"][1:]) == {"0.png", SCRIPT}
    assert "<b>broken.png" in page.texts["td"]
    for name, file in zip(page.texts["h3"], page.pictures["Labels"], strict=True):
        assert_array_equal(Image.open(file), store.labels(name)[...])
    for k in range(1, 5):
        assert len(np.unique(Image.open(page.pictures[f"The result at K = {k}"][0]))) == k


def test_a_report_does_not_grow_with_the_collection(store, tmp_path):
    many = open_store(store.root.folder.url)
    for record in (store.records["0.png"], store.records["<b>broken.png"]):
        names = (f"{record.status}/{n}.png" for n in range(5000))
        many.records |= {name: replace(record, name=name) for name in names}
    page = report(many, tmp_path)
    assert len(page.texts["h3"]) == 24
    assert "5,003" in page.texts["dd"]
    assert (tmp_path / "report.html").stat().st_size < 300_000


@pytest.mark.parametrize(
    ("options", "sections"),
    [
        ({"per_image": True, "layout": "packed"}, {"sizes", "model"}),
        ({"regions": True}, {"sizes"}),
        ({"group": 2, "features": "lab"}, {"labels", "model", "series"}),
    ],
    ids=["per-image", "regions", "groups"],
)
def test_reports_of_other_jobs(tmp_path, out, client, options, sections):
    page = report(
        segment(write_photos(tmp_path / "in", 1), out, client=client, **options), tmp_path
    )
    assert page.ids == sections | {"gallery", "settings"}
    assert {"Original", "Labels", "Mean colours"} <= page.pictures.keys()


def test_a_report_says_when_an_original_has_changed(tmp_path, out, client):
    photos = write_photos(tmp_path / "in", 1)
    segment(photos, out, client=client, k=1)
    Image.fromarray(picture(1, (9, 9))[0]).save(photos / "0.png")
    page = report(out, tmp_path)
    assert "Original" not in page.pictures
    assert any("has changed since" in text for text in page.texts["p"])


@pytest.mark.parametrize(("job", "columns"), [(label, 1), (label, 3), (fit, 2)])
def test_reports_of_points(tmp_path, out, client, job, columns):
    names = [r"$\bad{$", "<script>", "z"][:columns]
    rows = blobs(0, 400, [[0] * columns, [9] * columns])[0]
    pd.DataFrame(rows, columns=names).to_parquet(tmp_path / "a.parquet")
    page = report(job(tmp_path / "a.parquet", out, client=client), tmp_path)
    assert page.ids - {"files"} == {"labels", "model", "series", "settings"}
    assert set(names) <= set(page.texts["th"])
    assert "script" not in page.tags
    shares = [float(text[:-1]) for text in page.texts["td"] if text.endswith("%")]
    assert_allclose(shares[:2], 50, atol=6)


def test_only_an_earlier_report_is_replaced(store, tmp_path):
    target = write_report(store, tmp_path / "report.html")
    target.write_bytes(target.read_bytes()[:300])
    assert write_report(store, target).stat().st_size > 300
    target.write_text("<p>Mine")
    with pytest.raises(UsageError, match="left alone"):
        write_report(store, target)
    assert target.read_text() == "<p>Mine"
    assert list(tmp_path.iterdir()) == [target]


def test_a_class_that_is_a_slice_of_a_component_has_its_own_facts(tmp_path, out, client):
    rng = np.random.default_rng(0)
    parts = [rng.normal(*one) for one in ((30, 6, 16000), (115, 40, 8000), (130, 8, 16000))]
    image = np.concatenate(parts).clip(0, 255).astype(np.uint8).reshape(200, 200)
    Image.fromarray(image).save(tmp_path / "a.png")
    store = segment(tmp_path / "a.png", out, client=client, k=3, group=3)
    labels, found = store.legend(), store.labels()[...]
    assert [one.components for one in labels] == [[1], [2], [2, 3]]
    means = [image[found == one.number].mean() for one in labels]
    assert_allclose([int(one.mean_colour[1:3], 16) for one in labels], means, atol=5)
    shares = [one["share"] for one in describe(store)["labels"]]
    store.records.clear()  # With nothing labelled, the model's weights stand in.
    assert_allclose([one["share"] for one in describe(store)["labels"]], shares, atol=0.02)
    swapped = [replace(one, number=n) for one, n in zip(labels, (7, 5, 6), strict=True)]
    assert list(legend_of(store.fitted(), ["3"], swapped).numbers) == [7, 5, 6]


def test_the_report_of_a_saved_estimator(tmp_path, out):
    EBEM(n_components=2).fit(blobs(0, 200, [[0, 0], [9, 9]])[0]).save(out)
    assert {"column 1", "column 2"} <= set(report(out, tmp_path).texts["th"])


def test_an_estimator_draws_itself():
    rows = blobs(0, 400, [[0, 0], [9, 9]])[0]
    model = EBEM(random_state=0)
    assert "components, K" not in model._repr_mimebundle_()["text/html"]
    model.fit(rows)
    for data in (None, rows, da.from_array(rows, 100)):
        ax = Figure().subplots()
        assert model.plot(data, ax) is ax
        assert_allclose([ellipse.center for ellipse in ax.patches], model.means_)
        assert [int(text.get_text()) for text in ax.texts] == list(model.predict(model.means_))
        assert len(ax.images) == (data is not None)
    curve = model.plot_history(Figure().subplots()).lines[0]
    assert dict(curve.get_xydata())[2] == pytest.approx(model.lower_bound_, abs=0.01)
    page = Page(model._repr_mimebundle_()["text/html"])
    assert f"K = 2: {model.stop_reason_}" in page.texts["br"]
    assert len(page.pictures) == 2


def test_a_store_draws_itself(store):
    assert len(store.plot(ax=Figure().subplots()).patches) == 4
    shown = store.plot("0.png", Figure().subplots()).images[0].get_array()
    assert_array_equal(shown[:, :64], picture(0)[0])
    assert "Images: 3 done, 1 failed" in Page(store._repr_html_()).texts["br"]
    assert_array_equal(store.to_dask("0.png").compute(), picture(0)[1] + 1)
