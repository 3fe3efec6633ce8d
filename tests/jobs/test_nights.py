"""Scheduled runs: drift is seen, --update takes it in, and label numbers keep their meaning."""

import os
import shutil

import numpy as np
import pytest
from conftest import COLOURS, ebem, picture, write_photos
from naive import blobs
from numpy.testing import assert_allclose, assert_array_equal
from runs import save

from ebem_dist import EBEM, EbemError, edit_classes, fit, label, open_store, segment
from ebem_dist.jobs.images import inputs as image_inputs

VIOLET = np.array([[150, 20, 220]])


@pytest.fixture
def run(photos, out, client):
    return lambda **settings: segment(photos, out, client=client, **settings)


def numbers_of(store, name, truth):
    """The label that nearly all pixels of each material have."""
    labels = np.asarray(store.labels(name))
    found = [int(np.bincount(labels[truth == index]).argmax()) for index in range(truth.max() + 1)]
    assert np.mean(np.take(found, truth) == labels) > 0.99
    return found


@pytest.mark.parametrize(
    ("settings", "gain", "offset"),
    [({}, [0.85, 0.9, 0.8], 18), ({"group": ["dark=1,2", "light=3,4"]}, 0.55, 5)],
    ids=["components", "named classes, half the light"],
)
def test_thirty_nights(tmp_path, out, client, monkeypatch, settings, gain, offset):
    read, decoded, flagged = image_inputs.OpenedImage.read, set(), []
    monkeypatch.setattr(
        image_inputs.OpenedImage,
        "read",
        lambda self, *a: decoded.add(self.entry.name) or read(self, *a),
    )
    for night in range(1, 31):
        colours = COLOURS if night < 10 else np.r_[COLOURS, VIOLET]
        colours = colours if night < 20 else colours * gain + offset
        (folder := tmp_path / f"in/{night}").mkdir(parents=True)
        for index in range(2):
            image, truth = picture(10 * night + index, colours=colours, noise=4)
            save(folder / f"{index}.png", image)
        decoded.clear()
        store = segment(folder.parent, out, client=client, update=True, **settings)
        assert decoded == {f"{night}/0.png", f"{night}/1.png"}
        assert store.record(f"{night}/1.png").generation == f"g{night}"
        run = store.runs[-1]
        flagged += [night] if run["drifting"] else []
        if night == 1:
            first, names = numbers_of(store, "1/1.png", truth), [one.name for one in store.legend()]
        assert (night == 10) == ("New material" in str(run["notes"]))
        assert (night == 20) == ("new camera" in str(run["notes"]))
    assert (flagged, store.drifting) == ([10, 20], [])
    assert numbers_of(store, "30/1.png", truth) == [*first, max(first) + 1]
    assert [one.name for one in store.legend()][:-1] == names
    assert (store.record("1/0.png").generation, store.is_current("1/0.png")) == ("g1", True)
    assert store.fitted().total == pytest.approx(60 * truth.size)


def test_drift_sets_the_exit_status_and_an_update_takes_it_in(run, photos, out):
    run()
    image, truth = picture(9, colours=np.r_[COLOURS, VIOLET])
    save(photos / "new.png", image)
    result = ebem("segment", photos, "-o", out, "--fail-on-drift")
    assert (result.returncode, "Drift: 1 input, such as new.png" in result.stdout) == (4, True)
    store = run(update=True)
    assert (store.drifting, store.runs[-1]["counts"]["done"]) == ([], 1)
    assert numbers_of(store, "new.png", truth) == [1, 2, 3, 4, 5]
    assert run(update=True, fail_on_drift=True).runs[-1]["action"] == "add"


def test_a_small_new_material_and_changed_shares_are_drift(run, photos):
    run()
    image = picture(7)[0]
    image[:8, :24] = VIOLET
    save(photos / "spot.png", image)
    save(photos / "shares.png", picture(8, colours=COLOURS[[0, 1, 1, 1, 1, 1, 1, 1, 2, 3]])[0])
    store = segment(write_photos(photos, 20, first=10), run().root.folder.url, workers=1)
    assert sorted(store.drifting) == ["shares.png", "spot.png"]
    assert "has label 2, against at most" in store.record("shares.png").drift


def test_drift_in_a_dropped_channel_is_seen_and_learnt(tmp_path, out, client):
    (folder := tmp_path / "in").mkdir()
    for seed in range(3):
        save(
            folder / f"{seed}.png",
            picture(seed, colours=np.array([[40], [120], [200]]))[0].repeat(3, 2),
        )
    assert len(segment(folder, out, client=client).fitted().predictor.columns) == 1
    image, truth = picture(5, colours=np.array([[40, 240, 20], [120, 20, 20]]), noise=3)
    save(folder / "colour.png", image)
    assert segment(folder, out, client=client).drifting == ["colour.png"]
    store = segment(folder, out, client=client, update=True)
    assert (store.drifting, sorted(numbers_of(store, "colour.png", truth))) == ([], [4, 5])


def test_a_model_from_python_sees_drift_and_takes_updates(tmp_path, out, client):
    centres = [[0, 0], [12, 0], [0, 30]]
    EBEM().fit(blobs(0, 2000, centres[:2])[0]).save(model := tmp_path / "model.zarr")
    rows, truth = blobs(1, 900, centres)
    np.save(path := tmp_path / "a.npy", rows)
    with pytest.raises(EbemError, match="1 inputs drift"):
        label(path, out, model=model, client=client, fail_on_drift=True)
    assert_array_equal(label(path, out, client=client, update=True).labels(), truth + 1)


def test_updates_add_up_to_one_fit_of_all(tmp_path, out, client):
    parts = [blobs(seed, 2000, [[0, 0], [12, 0]])[0] * (1 + seed / 20) for seed in range(3)]
    for index, rows in enumerate(parts):
        np.save(tmp_path / f"{index}.npy", rows)
        model = label(tmp_path / f"{index}.npy", out, client=client, update=True, k=2).model
    whole = EBEM(2).fit(np.concatenate(parts))
    assert_allclose(model.means_, whole.means_, atol=0.03)
    assert_allclose(model.covariances_, whole.covariances_, atol=0.1)


def replace_pictures(photos, colours):
    for seed in range(6):
        save(photos / f"{seed}.png", picture(seed, colours=colours)[0])
    return picture(0, colours=colours)[1]


def test_a_refit_gives_no_number_to_another_material(run, photos):
    run()
    truth = replace_pictures(photos, np.r_[COLOURS[:3]])
    assert numbers_of(run(refit=True), "0.png", truth) == [1, 2, 3]
    truth = replace_pictures(photos, np.r_[COLOURS[:1] + 28, COLOURS[1:3], VIOLET])
    store = run(refit=True)
    assert numbers_of(store, "0.png", truth) == [5, 2, 3, 6]
    assert "1 retired" in store.runs[-1]["notes"][0]


def test_noise_gets_no_retired_number(tmp_path, out, client):
    np.save(path := tmp_path / "a.npy", blobs(0, 900, [[0, 0], [12, 0], [24, 0]])[0])
    label(path, out, client=client)
    np.save(
        path,
        np.r_[
            blobs(0, 900, [[0, 0], [12, 0]])[0], np.random.default_rng(0).uniform(-50, 50, (30, 2))
        ],
    )
    legend = label(path, out, client=client, refit=True).legend()
    assert [(one.number, one.name) for one in legend] == [
        (1, "class 1"),
        (2, "class 2"),
        (4, "noise"),
    ]


def test_a_refit_keeps_named_groups_and_flags_what_is_in_none(run, photos, out):
    groups = ["dark=1,2", "light=3,4"]
    run(group=groups)
    image, truth = picture(9, colours=np.r_[COLOURS, VIOLET])
    save(photos / "new.png", image)
    store = run(refit=True, group=groups)
    assert numbers_of(store, "new.png", truth) == [1, 1, 2, 2, 5]
    assert ([one.name for one in store.legend()][:2], store.drifting) == (
        ["dark", "light"],
        ["new.png"],
    )
    edit_classes(out, joins=[[1, 5]])
    save(photos / "next.png", image)
    assert "named class" not in str(run(group=groups).record("next.png").drift)


@pytest.mark.parametrize("settings", [{"confidence": True}, {"group": 2}], ids=str)
def test_a_relabel_judges_the_inputs_that_came_with_it(run, photos, settings):
    run()
    image, _ = picture(9)
    image[: len(image) // 14] = VIOLET  # Too little to be drift without the known inputs.
    save(photos / "new.png", image)
    assert run(**settings).drifting == ["new.png"]


def test_no_input_is_learnt_twice(run, photos):
    run(group=["dark=1,2", "light=3,4"])
    save(photos / "new.png", picture(9, colours=np.r_[COLOURS, VIOLET])[0])
    store = run(refit=True)
    assert store.drifting == ["new.png"]  # Until its new label has a name.
    total = store.fitted().total
    for path in sorted(photos.rglob("*.png"))[:2]:
        os.utime(path, (1, 1))
    assert [run(update=True).fitted().total for _ in range(2)] == [total, total]


def write_blobs(path, centres):
    path.parent.mkdir(exist_ok=True)
    rows = np.repeat(centres, 300, axis=0) + np.random.default_rng(0).normal(
        size=(300 * len(centres), 2)
    )
    np.savetxt(
        path, np.c_[rows, np.full(len(rows), 50)], delimiter=",", header="x,y,w", comments=""
    )


def test_an_update_of_points_has_weights_and_one_table_of_probabilities(tmp_path, out, client):
    write_blobs(tmp_path / "in/a.csv", [[0, 0], [20, 0]])
    label(tmp_path / "in", out, client=client, weight_column="w", probabilities=True)
    write_blobs(tmp_path / "in/b.csv", [[0, 0], [20, 0], [0, 20]])
    store = label(tmp_path / "in", out, client=client, update=True)
    assert store.fitted().total == pytest.approx(50 * 1500)
    assert_array_equal(np.argmax(store.layer("probabilities"), axis=1) + 1, store.labels())


def test_a_new_cluster_with_missing_values_is_one_component():
    rows = np.repeat([[0, 0], [20, 0], [10, 20]], 700, axis=0)
    rows = rows + np.random.default_rng(0).normal(size=rows.shape)
    rows[::7, 0] = np.nan
    assert EBEM().fit(rows[:1400]).partial_fit(rows[1400:]).n_components_ == 3


def test_a_model_brings_its_classes_and_their_names(run, photos, out, tmp_path, client):
    run(group=["dark=1,2", "light=3,4"])
    source = edit_classes(out, names={1: "soil"})
    applied = segment(photos, tmp_path / "applied.zarr", client=client, model=out)
    assert (applied.legend(), applied.totals) == (source.legend(), source.totals)
    other = segment(photos, tmp_path / "other.zarr", client=client, model=out, group="none")
    assert [one.name for one in other.legend()] == [f"component {n}" for n in (1, 2, 3, 4)]


def test_fit_refuses_what_it_would_ignore(photos, out, tmp_path, client):
    digest = fit(photos, out, client=client).fitted().digest
    assert fit(photos, out, client=client).fitted().digest == digest
    with pytest.raises(EbemError, match="cannot tell which inputs are new"):
        fit(photos, out, client=client, update=True)
    with pytest.raises(EbemError, match=r"model of other inputs\. Add --refit"):
        fit(shutil.copytree(photos, tmp_path / "other"), out, client=client)


def test_a_refused_relabel_leaves_a_finished_store(run, out):
    runs = run().runs
    with pytest.raises(EbemError, match="names component 9"):
        run(group=["dark=9"])
    assert (open_store(out).unfinished, open_store(out).runs) == (None, runs)
