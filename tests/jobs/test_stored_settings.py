"""A setting that is left out stays as the store has it, and one that is given is never ignored."""

import click
import numpy as np
import pytest
from click.testing import CliRunner
from conftest import picture, write_photos
from naive import blobs
from numpy.testing import assert_array_equal
from runs import save

from ebem_dist import EbemError, edit_classes, fit, label, open_store, segment
from ebem_dist.cli import cli
from ebem_dist.model import legend
from ebem_dist.settings import SETTINGS, Effect


@pytest.fixture
def run(photos, out, client):
    return lambda **settings: segment(photos, out, client=client, **settings)


def test_a_flag_that_is_left_off_changes_nothing(run, photos):
    before = run(group=2, confidence=True).labels("0.png")[...]
    write_photos(photos, 1, first=6)
    store = run()
    assert (store.runs[-1]["counts"]["done"], store.groups) == (1, ["2"])
    assert_array_equal(store.labels("0.png"), before)
    assert store.layer("confidence", "6.png").shape == before.shape
    assert len(run(group="none").legend()) == 4
    with pytest.raises(EbemError, match="no layer"):
        run(confidence=False).layer("confidence", "0.png")


def test_every_remembered_switch_has_an_opposite():
    flags = {
        flag
        for name in ("segment", "label")
        for p in cli.commands[name].get_params(click.Context(cli))
        for flag in p.secondary_opts
    }
    switches = (n for n, one in SETTINGS.items() if one.type is bool and one.effect != Effect.RUN)
    assert {f"--no-{name.replace('_', '-')}" for name in switches} <= flags


def test_a_refit_keeps_settings_until_they_are_reset(run):
    run(k=2)
    assert run(refit=True).model.n_components_ == 2
    with pytest.raises(EbemError, match="-k differs"):
        run(reset="k")
    assert run(refit=True, reset="k").model.n_components_ == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "raw"}, "--features differs"),
        ({"coarseness": 2}, "no effect without --regions"),
        ({"refit": True, "regions": True}, "--reset k"),
        ({"update": True, "smooth": True}, "Run first with the new settings"),
    ],
)
def test_what_would_be_ignored_is_refused(run, settings, message):
    run(features="lab", k=3)
    with pytest.raises(EbemError, match=message):
        run(**settings)


def test_the_class_predictor_is_stored_not_derived_again(run, photos, monkeypatch):
    before = run(group=2).labels("0.png")[...]
    monkeypatch.delattr(legend, "grouping_of")
    (photos / "copy.png").write_bytes((photos / "0.png").read_bytes())
    assert_array_equal(run(smooth=False, confidence=True).labels("copy.png"), before)


def test_changed_training_masks_are_not_ignored(run, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    save(masks / "0.png", np.uint8(picture(0)[1] // 2 + 1))
    run(train_masks=masks)
    masks = masks.rename(tmp_path / "moved")
    assert run(train_masks=masks).runs[-1]["counts"]["unchanged"] == 6
    save(masks / "0.png", np.uint8(picture(0)[1] + 1))
    with pytest.raises(EbemError, match=r"masks in .* have changed"):
        run(train_masks=masks)
    assert len(run(refit=True).legend()) == 4


def test_a_changed_reading_option_reads_the_table_again(tmp_path, out, client):
    np.savetxt(
        path := tmp_path / "a.csv",
        np.r_[[[4.5, 5.5]], blobs(0, 300, [[0, 0], [12, 0]])[0]],
        delimiter=",",
    )
    assert label(path, out, client=client).labels().shape == (301,)
    assert label(path, out, client=client, skip_rows=1).labels().shape == (300,)
    assert label(path, out, client=client).labels().shape == (300,)


def test_a_model_from_another_store_may_be_named_each_night(run, photos, tmp_path, client):
    fit(photos, model := tmp_path / "model.zarr", client=client, k=3)
    run(model=model)
    assert run(model=model).runs[-1]["counts"]["unchanged"] == 6
    with pytest.raises(EbemError, match="exclude each other"):
        run(model=model, features="raw")
    assert run(refit=True).model.n_components_ == 4


def test_fit_does_not_hide_failed_inputs(photos, out, client):
    (photos / "3.png").write_text("no image")
    with pytest.warns(UserWarning, match="3.png"):
        assert list(fit(photos, out, client=client).failures) == ["3.png"]


def test_classes_are_named_and_joined_without_labelling_again(run, photos, out):
    before, truth = run(), picture(0)[1]
    result = CliRunner().invoke(cli, ["classes", str(out), "--name", "1=dark", "--join", "4,2"])
    assert (result.exit_code, "dark" in result.output) == (0, True)
    store = edit_classes(out, names={2: "rest"}, joins=[[3, 2]])
    assert [(one.number, one.name) for one in store.legend()] == [(1, "dark"), (3, "rest")]
    assert_array_equal(store.to_dask("0.png").compute(scheduler="sync"), np.where(truth, 3, 1))
    assert store.totals[3] == sum(before.totals[2:])
    write_photos(photos, 1, first=6)
    assert set(run().table["class"]) == {"dark", "rest"}
    with pytest.raises(EbemError, match="no label 9"):
        edit_classes(out, names={9: "x"})
    edit_classes(out, reset=True)
    assert_array_equal(open_store(out).labels("0.png"), truth + 1)
