"""The report, the plots and the notebook displays."""

import base64
import io
import json
import zlib
from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import COLOURS, picture, write_photos
from matplotlib.figure import Figure
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from report_stores import SCRIPT, enlarged, odd_photos

from ebem_dist import EBEM, EbemError, edit_classes, fit, label, segment, write_report
from ebem_dist.cli import cli
from ebem_dist.display.markup import legend_table
from ebem_dist.display.profiles import Profiles
from ebem_dist.errors import UsageError
from ebem_dist.model.label import Label
from ebem_dist.report import page as report_page
from ebem_dist.report.inputs import unlike_the_rest


def inflated(text):
    return zlib.decompress(base64.b64decode(text))


def labels_in(patch):
    return np.frombuffer(inflated(patch["labels"]), "<u4").reshape(patch["shape"])


class Page(HTMLParser):
    """The tags, the texts by their tag, and the pictures by their description."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.pictures, self.sections = [], {}, {}, set()
        self.feed(html)
        if "script" in self.texts:
            self.data = json.loads(self.texts["script"][0])
            self.inputs = self.data["inputs"] | json.loads(inflated(self.data["inputs"]["rest"]))

    def picture_of(self, name):
        return self.data["pictures"][str(self.inputs["names"].index(name))]

    def says(self, words):
        prose = (texts for tag, texts in self.texts.items() if tag != "script")
        return any(words in text for texts in prose for text in texts)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        if tag == "section":
            self.sections.add(attributes["id"])
        assert attributes.get("src", attributes.get("href", "data:")).startswith(("data:", "#"))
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
    with pytest.warns(UserWarning, match="1 inputs failed"):
        segment(odd_photos(folder / "in", 6), folder / "out.zarr", client=client)
    Image.new("RGB", (20, 20), "magenta").save(folder / "in" / "=1+1.png")
    with pytest.warns(UserWarning):
        return segment(folder / "in", folder / "out.zarr", client=client)


def test_a_report_shows_the_result_and_names_stay_text(store, tmp_path):
    page = report(store, tmp_path)
    assert page.sections == {
        *("labels", "inputs", "tree", "runs", "model", "series"),
        "failures",
        "settings",
    }
    assert (page.tags.count("script"), page.tags.count("b")) == (4, 0)
    assert set(page.inputs["names"]) == set(store.records) >= {SCRIPT}
    flags = dict(zip(page.inputs["names"], page.inputs["flags"], strict=True))
    assert set(page.inputs["names"][:2]) == {"=1+1.png", "slice.png"}
    assert ("drift" in flags["=1+1.png"], flags["slice.png"], flags["0.png"]) == (
        True,
        "unusual",
        "",
    )
    assert flags["<b>broken.png"].startswith("failed")
    for name in store.names:
        assert_array_equal(labels_in(page.picture_of(name)["patches"][0]), store.labels(name)[...])
        counts, row = np.array(store.records[name].counts), page.inputs["names"].index(name)
        shares = [column[row] for column in page.inputs["shares"]][: len(counts) - 1]
        assert_allclose(shares, 1e4 * counts[1:] / counts.sum(), atol=1)


def test_only_an_input_far_from_a_like_minded_rest_is_unusual():
    rng = np.random.default_rng(0)
    alike = np.c_[rng.dirichlet([30, 20, 10], 40), np.zeros(40)]
    distances, unusual = unlike_the_rest(np.r_[alike, [[0, 0, 0, 1], [np.nan] * 4]])
    assert (distances[40], np.flatnonzero(unusual).tolist()) == (pytest.approx(1), [40])
    assert not unlike_the_rest(rng.dirichlet([0.3] * 16, 200))[1].any()


def test_a_report_keeps_to_its_size_and_says_what_it_leaves_out(store, out, tmp_path, monkeypatch):
    monkeypatch.setattr("ebem_dist.report.gallery._MOST_PICTURES", 24)
    monkeypatch.setattr(report_page, "_DATA_BYTES", 300_000)
    many = enlarged(store, 3000, out)
    most = write_report(many, tmp_path / "report.html").stat().st_size - 100_000
    monkeypatch.setattr(report_page, "_MOST_BYTES", most)
    page = report(many, tmp_path)
    assert (tmp_path / "report.html").stat().st_size < most
    assert page.says(f"lists the first {len(page.inputs['names']):,} of 3,009 inputs")
    assert page.says(f"pictures of {len(page.data['pictures'])} of 3,008 images")
    assert "=1+1.png" in page.inputs["names"]


@pytest.mark.parametrize(
    ("options", "sections"),
    [
        ({"per_image": True, "layout": "packed"}, {"sizes", "model"}),
        ({"regions": True}, {"sizes"}),
        ({"group": 2, "features": "lab"}, {"labels", "tree", "model", "series"}),
    ],
    ids=["per-image", "regions", "groups"],
)
def test_reports_of_other_jobs(tmp_path, out, client, options, sections):
    store = segment(write_photos(tmp_path / "in", 1), out, client=client, **options)
    page = report(store, tmp_path)
    assert page.sections == sections | {"inputs", "settings"}
    shown = page.picture_of("0.png")
    assert_array_equal(labels_in(shown["patches"][0]), store.labels()[...])
    assert shown["patches"][0]["original"]
    assert ("--group 2" in page.texts["code"]) == ("group" in options)
    assert (shown["legend"] is None) == ("labels" in sections)


def test_a_report_says_when_an_original_has_changed(tmp_path, out, client):
    photos = write_photos(tmp_path / "in", 1)
    segment(photos, out, client=client, k=1)
    Image.fromarray(picture(1, (9, 9))[0]).save(photos / "0.png")
    page = report(out, tmp_path)
    assert page.picture_of("0.png")["patches"][0]["original"] is None
    assert "has changed since" in page.picture_of("0.png")["note"]
    assert page.says("since the inputs could not be read")


def test_archived_results_keep_their_legend_and_a_failed_run_shows(photos, out, tmp_path, client):
    segment(photos, out, client=client)
    (photos / "0.png").unlink()
    segment(photos, out, client=client, k=2, refit=True)
    with pytest.raises(EbemError, match="unmounted"):
        segment(photos / "unmounted", out, client=client)
    page = report(out, tmp_path)
    row = page.inputs["names"].index("0.png")
    assert page.inputs["flags"][row] == "archived; labelled by an earlier model"
    assert [column[row] for column in page.inputs["shares"]] == [-1, -1]
    assert len(page.picture_of("0.png")["legend"]) == 4
    assert page.says("Unfinished")


def test_runs_show_a_new_material_and_the_update_that_takes_it_in(photos, out, tmp_path, client):
    segment(photos, out, client=client)
    Image.fromarray(picture(9, colours=np.r_[COLOURS, [[230, 20, 230]]])[0]).save(photos / "9.png")
    segment(photos, out, client=client)
    store = segment(photos, out, client=client, update=True)
    page = report(store, tmp_path)
    assert page.says("The latest 3 runs")
    assert page.says("Growth stopped at K = 4")
    assert page.says(f"K is now {len(store.fitted().numbers)}")
    assert page.says(f"{store.records['9.png'].counts[5] / 3072:.1%}")


def test_scores_objects_and_joined_classes(tmp_path, out, client):
    photos, masks = write_photos(tmp_path / "in", 1), write_photos(tmp_path / "masks", 0)
    Image.fromarray(picture(0)[1].astype(np.uint8) + 1).save(masks / "0.png")
    store = segment(photos, out, client=client, objects=True)
    arguments = ["report", out, "-o", tmp_path / "report.html", "--truth", masks]
    assert CliRunner().invoke(cli, map(str, arguments), catch_exceptions=False).exit_code == 0
    page = Page((tmp_path / "report.html").read_text())
    assert page.texts["dd"].count("1.000") == 6
    assert {str(n) for n in store.objects.groupby("label").size()} <= set(page.texts["td"])
    edit_classes(out, names={1: "dark"}, joins=[[1, 2]])
    page = report(out, tmp_path)
    assert [one["name"] for one in page.data["labels"]] == ["dark", "component 3", "component 4"]
    assert set(np.unique(labels_in(page.picture_of("0.png")["patches"][0]))) == {1, 3, 4}


def test_each_cut_of_the_tree_is_what_group_gives(tmp_path, out, client):
    colours = np.r_[COLOURS[:2], COLOURS[:2] + 40]
    Image.fromarray(picture(0, colours=colours)[0]).save(tmp_path / "a.png")
    store = segment(tmp_path / "a.png", out, client=client)
    cuts, found = report(store, tmp_path).data["cuts"], store.labels()[...]
    grouped = segment(tmp_path / "a.png", out, client=client, group=2)
    assert_array_equal(np.r_[0, cuts[1]["owners"]][found], grouped.labels()[...])
    cuts = report(grouped, tmp_path).data["cuts"]
    assert [cut["owners"] for cut in cuts[:2]] == [[1, 1], [1, 2]]
    assert [cut["divides"] for cut in cuts[:3]] == [False, False, True]


@pytest.mark.parametrize(("job", "columns"), [(label, 1), (label, 3), (fit, 2)])
def test_reports_of_points(tmp_path, out, client, job, columns):
    names = [r"$\bad{$", "<script>", "z"][:columns]
    rows = blobs(0, 400, [[0] * columns, [9] * columns])[0]
    pd.DataFrame(rows, columns=names).to_parquet(tmp_path / "a.parquet")
    page = report(job(tmp_path / "a.parquet", out, client=client), tmp_path)
    assert page.sections - {"inputs", "pairs"} == {"labels", "tree", "model", "series", "settings"}
    assert ("pairs" in page.sections) == (columns == 3)
    assert set(names) <= set(page.texts["th"])
    assert page.tags.count("script") == 2
    shares = [float(text[:-1]) for text in page.texts["td"] if text.endswith("%")]
    assert_allclose(shares[:2], 50, atol=6)


def test_means_are_rounded_to_what_their_feature_can_show():
    means = np.array([[-5.551e-17, 1234.5678, 3.14159e-9, 0, np.nan], [1, 99, 8e-9, 0, 1]])
    deviations = np.array([[1e-18, 25, 1e-10, 0, np.nan], [1e-18, 25, 1e-10, 0, 1]])
    profiles = Profiles([1, 2], list("abcde"), means, deviations)
    table = legend_table([Label(1, "one", "#000000")], {}, profiles)
    shown = [cell["mean"] for cell in table["rows"][0]["cells"]]
    assert shown == ["0.0000", "1,235", "3.14e-09", "0.0", "–"]


def test_the_chosen_features_part_every_pair_of_classes():
    # Features 0 and 1 say the same, and only the weaker 3 parts the last two classes.
    means = np.array([[0, 0, 0, 0], [20, 19, 0, 0], [20, 19, 0, 4.0]])
    profiles = Profiles([1, 2, 3], list("abcd"), means, np.ones_like(means))
    assert profiles.separating(2) == [0, 3]


def test_only_an_earlier_report_is_replaced(store, tmp_path):
    target = write_report(store, tmp_path / "report.html")
    target.write_bytes(target.read_bytes()[:300])
    assert write_report(store, target).stat().st_size > 300
    target.write_text("<p>Mine")
    with pytest.raises(UsageError, match="left alone"):
        write_report(store, target)
    assert target.read_text() == "<p>Mine"
    assert list(tmp_path.iterdir()) == [target]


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


def test_the_growth_chart_is_lowest_at_the_k_that_was_kept():
    model = EBEM(random_state=0).fit(blobs(0, 600, [[0, 0], [9, 9], [0, 9]])[0])
    curve, rejected = model.plot_history(Figure().subplots()).figure.axes[1].lines
    lengths = dict(np.r_[curve.get_xydata(), rejected.get_xydata()])
    assert min(lengths, key=lengths.get) == 3 < max(lengths)


def test_a_store_draws_itself(store):
    assert len(store.plot(ax=Figure().subplots()).patches) == 5
    shown = store.plot("0.png", Figure().subplots()).images[0].get_array()
    assert_array_equal(shown[:, :64], picture(0)[0])
    assert "Images: 8 done, 1 failed" in Page(store._repr_html_()).texts["br"]
    assert_array_equal(store.to_dask("0.png").compute(), store.labels("0.png")[...])
