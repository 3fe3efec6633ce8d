"""Stores scored against each kind of truth."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import picture, write_photos
from naive import blobs
from PIL import Image
from sklearn import metrics

from ebem_dist import edit_classes, label, open_store, segment
from ebem_dist.analysis.evaluation import evaluate
from ebem_dist.cli import analysis
from ebem_dist.errors import InputError, UsageError

VALUES = np.array([30, 10, 40, 20])
"""The masks' value for each of the pictures' colours."""


def drawn(seed):
    """A mask that is partly unlabelled and partly wrong."""
    mask = VALUES[picture(seed)[1]].astype(np.uint8)
    mask[:6], mask[-5:, :30] = 0, 10
    return mask


def write_masks(folder, masks):
    folder.mkdir()
    for seed, mask in masks.items():
        Image.fromarray(mask).save(folder / f"{seed}_mask.png")
    return folder


@pytest.fixture(scope="module")
def images(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("images")
    segment(write_photos(folder / "photos", 4), folder / "out.zarr", client=client)
    write_masks(folder / "masks", {seed: drawn(seed) for seed in range(3)})
    return folder


def test_scores_against_masks_equal_scikit_learns(images):
    store = open_store(images / "out.zarr")
    found = evaluate(store, images / "masks")
    truth = np.stack([drawn(seed) for seed in range(3)])
    labels = np.stack([store.labels(f"{seed}.png") for seed in range(3)])
    true, predicted = truth[truth > 0], VALUES[labels - 1][truth > 0]
    assert found.overall.accuracy == pytest.approx(metrics.accuracy_score(true, predicted))
    assert found.overall.kappa == pytest.approx(metrics.cohen_kappa_score(true, predicted))
    assert found.overall.ari == pytest.approx(metrics.adjusted_rand_score(true, predicted))
    np.testing.assert_allclose(
        found.classes.iou, metrics.jaccard_score(true, predicted, average=None)
    )
    matrix = found.confusion[found.classes.label]
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(true, predicted))
    each = [np.mean((t == VALUES[n - 1])[t > 0]) for t, n in zip(truth, labels, strict=True)]
    np.testing.assert_allclose(found.inputs.accuracy, each)
    assert "1 input with no truth: left out." in found.notes
    arrays = evaluate(store, {f"{seed}.png": drawn(seed) for seed in range(3)})
    assert arrays.overall == found.overall
    assert "0" in evaluate(store, images / "masks", unlabelled="none").confusion.index


def test_zero_is_a_class_in_a_binary_mask(images):
    truth = {"0.png": picture(0)[1] == 2}
    found = evaluate(images / "out.zarr", truth)
    assert found.confusion.index.tolist() == ["0", "1"] and found.overall.accuracy < 1
    assert evaluate(images / "out.zarr", truth, unlabelled=0).confusion.index.tolist() == ["1"]


def test_the_command_prints_writes_and_reports_failures(images, tmp_path):
    masks = write_masks(tmp_path / "masks", {0: drawn(0), 1: drawn(1), 2: drawn(2)[:9]})
    arguments = [str(images / "out.zarr"), "--truth", str(masks)]
    result = CliRunner().invoke(
        analysis.evaluate, [*arguments, "--json", "-o", tmp_path / "scores"]
    )
    facts = json.loads(result.stdout)
    assert result.exit_code == 3 and "same size" in facts["failures"]["2.png"]
    scores = pd.read_csv(tmp_path / "scores/scores.csv").iloc[0]
    assert (scores.accuracy, scores.mean_iou) == pytest.approx(
        (facts["accuracy"], facts["mean_iou"])
    )
    text = CliRunner().invoke(analysis.evaluate, arguments).stdout
    assert f"{facts['mean_iou']:.3f}" in text and "Not scored: 2.png" in text
    with pytest.raises(InputError, match="No input has a truth"):
        evaluate(images / "out.zarr", write_masks(tmp_path / "other", {"x": drawn(0)}))


def test_polygons_are_matched_to_named_classes_by_name(tmp_path, client):
    values = np.full((40, 40), 60) + np.random.default_rng(0).normal(0, 4, (40, 40))
    values[:, 20:] += 120
    Image.fromarray(values.astype(np.uint8)).save(tmp_path / "a.png")
    segment(tmp_path / "a.png", out := tmp_path / "out.zarr", client=client)

    def box(name, left, right):
        ring = [[left, 0], [right, 0], [right, 10], [left, 10], [left, 0]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {
            "type": "Feature",
            "geometry": geometry,
            "properties": {"classification": {"name": name}},
        }

    drawing = {"type": "FeatureCollection", "features": [box("dark", 0, 10), box("light", 18, 28)]}
    (truth := tmp_path / "a.geojson").write_text(json.dumps(drawing))
    assert evaluate(out, truth).overall.accuracy == pytest.approx(0.9)
    edit_classes(out, names={1: "light", 2: "dark"})
    assert evaluate(out, truth).overall.accuracy == pytest.approx(0.1)


def test_trained_classes_keep_their_meaning_and_training_is_set_apart(
    images, out, tmp_path, client
):
    exact = {seed: VALUES[picture(seed)[1]].astype(np.uint8) for seed in range(2)}
    train = write_masks(tmp_path / "train", {0: exact[0]})
    segment(
        images / "photos",
        out,
        train_masks=train,
        class_names="dark=30",
        features="raw",
        client=client,
    )
    assert not evaluate(out, train).held_out
    swapped = np.choose(picture(1)[1], [10, 30, 40, 20]).astype(np.uint8)
    truth = write_masks(tmp_path / "truth", {0: exact[0], 1: swapped})
    found = evaluate(out, truth)
    assert found.held_out and found.trained_on.accuracy == 1
    assert found.overall.accuracy == pytest.approx(np.mean(swapped == exact[1]))
    assert found.overall.ari == 1 and found.inputs.trained_on.tolist() == [True, False]
    edit_classes(out, joins=[[10, 30]])
    joined = evaluate(out, truth)
    assert joined.overall.accuracy == 1 and "10+30" in joined.confusion.index


def test_images_with_models_of_their_own_are_matched_one_by_one(images, out, client):
    segment(images / "photos", out, per_image=True, include="[01].png", client=client)
    found = evaluate(out, {"0.png": picture(0)[1] + 1, "1.png": 4 - picture(1)[1]})
    assert found.overall == pytest.approx((1,) * 6)


@pytest.fixture(scope="module")
def points(tmp_path_factory, client):
    """Two samples, each with a column `gate` of which a tenth is wrong and a tenth blank."""
    (folder := tmp_path_factory.mktemp("points") / "samples").mkdir()
    gates = {}
    for seed in range(2):
        rows, truth = blobs(seed, 200, [[0, 0], [20, 20]])
        truth[:20] = 1 - truth[:20]
        gates[seed] = pd.Series(np.array(["T cell", "=B"])[truth], name="gate").mask(
            np.arange(len(rows)) % 10 == 9
        )
        frame = pd.DataFrame(rows, columns=["x", "y"]).assign(gate=gates[seed])
        frame.to_csv(folder / f"day.{seed}.csv", index=False)
    label(folder, folder.parent / "out.zarr", client=client)
    return folder.parent / "out.zarr", gates, 1 - 18 / gates[0].count()


WRITERS = {
    "day.0.csv": lambda gate, path: gate.to_csv(path, index=False),
    "day.0_gates.csv.gz": lambda gate, path: gate.to_csv(path, index=False, header=False),
    "day.0.txt": lambda gate, path: path.write_text("\ufeff" + "\r\n".join(gate.fillna("")) + "\r\n\r\n"),
    "day.0.npy": lambda gate, path: np.save(path, pd.factorize(gate)[0] + 1.0),
    "day.0.parquet": lambda gate, path: gate.to_frame().to_parquet(path),
}  # fmt: skip


@pytest.mark.parametrize("name", WRITERS)
def test_files_of_classes_as_people_save_them(points, name, tmp_path):
    out, gates, accuracy = points
    WRITERS[name](gates[0], tmp_path / name)
    found = evaluate(out, tmp_path)
    assert found.inputs.name.tolist() == ["day.0.csv"]
    assert found.overall.accuracy == pytest.approx(accuracy)


def test_a_column_of_the_inputs_or_of_other_files(points, tmp_path):
    out, gates, accuracy = points
    for found in (evaluate(out, column="gate"), evaluate(out, "gate")):
        assert found.overall.accuracy == pytest.approx(accuracy)
        assert set(found.confusion.index) == {"T cell", "=B"}
    gates[1].to_csv(tmp_path / "day.1.csv")
    with pytest.raises(InputError, match="name one with --column"):
        evaluate(out, tmp_path)
    assert evaluate(out, tmp_path, column="gate").overall.accuracy == pytest.approx(accuracy)
    gates[1][:-3].to_csv(tmp_path / "day.1.csv", index=False)
    with pytest.raises(InputError, match="one class for each row"):
        evaluate(out, tmp_path)
    with pytest.raises(UsageError, match="nothing to score"):
        evaluate(out)
