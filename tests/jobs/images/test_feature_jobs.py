"""Whole jobs with texture, many bands, normalisation, learned features and chosen features."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from ebem_dist import segment
from ebem_dist.errors import EbemError, UsageError
from ebem_dist.imaging.features.filters import Filters, Texture
from ebem_dist.jobs.images import extraction, inputs


@pytest.fixture
def job(tmp_path, client):
    """Writes the images, and segments all that have been written into the named store."""

    def run(output="out", images=(), **settings):
        (tmp_path / "in").mkdir(exist_ok=True)
        for name, image in dict(images).items():
            save(tmp_path / "in" / f"{name}.tif", image)
        return segment(tmp_path / "in", tmp_path / f"{output}.zarr", client=client, **settings)

    return run


def save(path, image):
    path.parent.mkdir(exist_ok=True)
    axes = "YX" if image.ndim == 2 else "YXS" if image.shape[0] > 40 else "ZYX"
    planes = {"planarconfig": "contig"} if axes == "YXS" else {}
    tifffile.imwrite(path, image, photometric="minisblack", metadata={"axes": axes}, **planes)


def agreement(store, name, truth):
    return adjusted_rand_score(truth.ravel()[::7], store.labels(f"{name}.tif")[:].ravel()[::7])


def mosaic(shape=(192, 250), seed=0):
    """Stripes along two axes, with the same grey levels, that meet at a slanted border."""
    *_, y, x = np.indices(shape)
    truth = (x + y // 4 > 0.6 * shape[-1]).astype(int)
    noise = np.random.default_rng(seed).normal(0, 8, shape)
    return (128 + 40 * np.sin(1.3 * np.where(truth, x, y)) + noise).astype(np.uint8), truth


def phases(seed, gain=1.0, offset=0.0):
    y, x = np.indices((96, 96))
    truth = (np.sin(x / 5 + seed) * np.sin(y / 6) > 0.1).astype(int)
    values = 80 + 30 * truth + np.random.default_rng(seed).normal(0, 3, truth.shape)
    return (gain * values + offset).astype(np.uint8), truth


def in_windows(monkeypatch):
    monkeypatch.setattr(inputs, "WINDOW_VALUES", 3 * 128 * 128)


def test_texture_is_stored_and_labels_later_images_alike(job, tmp_path):
    (first, truth), (second, _) = mosaic(), mosaic(seed=1)
    first[:20, :30] = 0
    store = job(images={"a": first}, features="texture", group=2, smooth=True, nodata=0)
    assert_array_equal(store.labels("a.tif")[:] == 0, first == 0)
    store = job(images={"b": second})
    assert agreement(store, "b", truth) > 0.95
    assert np.mean(store.labels("a.tif")[:] == store.labels("b.tif")[:]) > 0.97


def test_texture_finds_its_own_count_in_each_image(job):
    image, truth = mosaic()
    store = job(images={"a": image, "b": mosaic((3, 5))[0]}, features="texture", per_image=True)
    assert agreement(store, "a", truth) > 0.9
    assert store.labels("b.tif")[:].all()


def test_texture_in_a_volume(job):
    volume, truth = mosaic((16, 64, 96))
    assert (
        agreement(job(images={"a": volume}, features="texture", group=2, smooth=True), "a", truth)
        > 0.85
    )


@pytest.mark.parametrize("features", ["texture", "filters", "raw"])
def test_windows_and_blocks_give_the_labels_of_the_whole(job, tmp_path, monkeypatch, features):
    image = mosaic((400, 390))[0] * np.linspace(0.7, 1.2, 390)
    tidy = {"smooth": True, "min_region": 5, "confidence": True}
    whole = job(
        "whole", {"a": image.astype(np.uint8)}, features=features, normalise=True, k=4, **tidy
    )
    in_windows(monkeypatch)
    for extractor in (Texture, Filters):
        monkeypatch.setattr(extractor, "block", lambda *_: 100)
    parts = job("parts", model=tmp_path / "whole.zarr", **tidy)
    assert parts.labels("a.tif").chunks[0] < 400
    for layer in ("labels", "confidence"):
        assert_array_equal(parts.layer(layer, "a.tif")[:], whole.layer(layer, "a.tif")[:])


def test_mostly_masked_images_still_give_a_full_sample(job, monkeypatch):
    monkeypatch.setattr(Texture, "SAMPLE", 4096)
    image = np.zeros((1500, 1500), np.uint8)
    image[700:892, 700:950], truth = mosaic()
    labels = job(images={"a": image}, features="texture", group=2, nodata=0).labels("a.tif")
    assert adjusted_rand_score(truth.ravel(), labels[700:892, 700:950].ravel()) > 0.9


def test_normalising_gives_every_exposure_the_same_labels(job):
    made = {"a": phases(0), "b": phases(1, 1.6), "c": phases(2, 1, 60)}
    store = job(images={name: pair[0] for name, pair in made.items()}, normalize=True, group=2)
    for name, (_, truth) in made.items():
        assert np.mean(store.labels(f"{name}.tif")[:] == truth + 1) > 0.99


@pytest.mark.parametrize("settings", [{}, {"group": 4}, {"group": 4, "per_image": True}], ids=str)
def test_many_bands_are_reduced_and_keep_a_small_material(job, settings):
    rng, truth = np.random.default_rng(0), np.indices((60, 60))[1] // 20
    truth[28:35, 8:15] = 3
    cube = rng.normal(0, 3, (4, 40))[truth] + rng.normal(0, np.linspace(1, 4, 40), (60, 60, 40))
    cube[..., 5], cube[:9, :, 20] = np.nan, np.nan
    store = job(images={"a": cube.astype(np.float32)}, **settings)
    assert len(store.fitted("a.tif").names) < extraction.MANY_BANDS
    assert agreement(store, "a", truth) > 0.99
    assert len(np.unique(store.labels("a.tif")[:])) == 4


@pytest.mark.parametrize("side", [1, 2])
def test_many_bands_whose_materials_are_speckle_are_not_smoothed_away(job, side):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=(60 // side, 60 // side)).repeat(side, 0).repeat(side, 1)
    cube = rng.uniform(500, 3000, (5, 20))[truth] + rng.normal(0, 30, (60, 60, 20))
    assert agreement(job(images={"a": cube.astype(np.uint16)}, group=5), "a", truth) > 0.99


def test_an_image_with_no_textures_says_so(job):
    store = job(images={"a": np.full((64, 64), 7, np.uint8)}, features="texture")
    assert "only 1 kind of area" in store.fitted().fit.notes[0]


@pytest.mark.parametrize(
    ("made", "extractor", "normalised"),
    [
        ([phases(0), phases(1), phases(2)], False, False),
        ([phases(0), phases(1), phases(2, 1, 60)], False, True),
        ([mosaic(seed=seed) for seed in range(3)], True, False),
    ],
    ids=["plain", "an unmasked image is brighter", "textures"],
)
def test_training_chooses_its_features(job, tmp_path, made, extractor, normalised):
    for name in "ab":
        save(tmp_path / "masks" / f"{name}.tif", made["ab".index(name)][1].astype(np.uint8) + 1)
    images = {name: pair[0] for name, pair in zip("abc", made, strict=True)}
    store = job(images=images, train_masks=tmp_path / "masks", class_names="dark=1, light=2")
    model = store.fitted("c.tif")
    assert (bool(model.features.extractor), model.features.normalised) == (extractor, normalised)
    assert model.classes.names == ["dark", "light"]
    assert model.classes.inputs == ("a.tif", "b.tif")
    assert model.classes.score > 0.95
    assert np.mean(store.labels("c.tif")[:] == made[2][1] + 1) > 0.97


def test_the_validation_score_is_of_marks_that_were_held_out(job, tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path / "masks/a.tif", rng.integers(1, 3, (12, 12), np.uint8))
    images = {"a": rng.integers(0, 255, (12, 12), np.uint8)}
    store = job(images=images, train_masks=tmp_path / "masks", features="filters")
    assert store.fitted("a.tif").classes.score < 0.45


def test_the_image_around_scribbles_is_no_drift(job, tmp_path):
    image, truth = mosaic()
    scribbles = np.zeros_like(image)
    scribbles[80:104, 40:60], scribbles[80:104, 190:210] = 1, 2
    save(tmp_path / "masks/a.tif", scribbles)
    store = job(images={"a": image}, train_masks=tmp_path / "masks", smooth=True, unexplained=True)
    assert agreement(store, "a", truth) > 0.8
    assert store.layer("unexplained", "a.tif")[:].mean() < 0.01


def test_a_class_marked_only_on_no_data_is_refused(job, tmp_path):
    image, truth = phases(0)
    image[:5], truth[:5] = 0, 2
    save(tmp_path / "masks/a.tif", truth.astype(np.uint8) + 1)
    with pytest.raises(EbemError, match="value 3 is marked only on pixels that have no data"):
        job(images={"a": image}, train_masks=tmp_path / "masks", nodata=0)


def test_smoothing_keeps_the_noise_label(job):
    image = phases(0)[0].astype(np.float32)
    image[::9, ::9] = np.random.default_rng(0).uniform(200, 2000, (11, 11))
    store = job(images={"a": image}, noise=True, k=2, smooth=True)
    assert_array_equal(store.labels("a.tif")[:] == 3, image >= 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "textures"}, "Give one of .*texture"),
        ({"features": "texture:fine"}, "takes nothing after a colon"),
        ({"features": "texture", "threshold": 0.1}, "--threshold has no effect"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(job, settings, message):
    with pytest.raises(UsageError, match=message):
        job(images={"a": phases(0)[0]}, **settings)


def tiny_network(folder, seed=0):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')
    return f"learned:{folder}"


def test_learned_features_are_computed_once_and_leave_no_seam(job, tmp_path, monkeypatch):
    from ebem_dist.imaging.features import learned

    features, (image, truth) = tiny_network(tmp_path / "Net"), mosaic((150, 700))
    tiles, run = [], learned._Network._run
    monkeypatch.setattr(learned._Network, "_run", lambda *a: tiles.append(a[2:]) or run(*a))
    image = image // 2 + np.uint8(100 * truth)
    whole = job("whole", {"a": image}, features=features, group=2, smooth=True)
    assert agreement(whole, "a", truth) > 0.9
    assert set(tiles) == {(19, 64), (19, 40), (32, 32)}  # The last shows what position adds.
    tiles.clear()
    in_windows(monkeypatch)
    parts = job("parts", model=tmp_path / "whole.zarr", smooth=True)
    assert_array_equal(parts.labels("a.tif")[:], whole.labels("a.tif")[:])
    assert not tiles

    learned._loaded.cache_clear()
    tiny_network(tmp_path / "Net", seed=1)
    with pytest.raises(EbemError, match=r"weights of .* are not those"):
        job("changed", model=tmp_path / "whole.zarr")


def test_the_job_file_for_scenes_runs(tmp_path, client):
    save(tmp_path / "in/a.tif", mosaic()[0])
    settings = tomllib.loads((Path(__file__).parents[3] / "pipelines/scenes.toml").read_text())
    del settings["command"]
    settings |= {"inputs": tmp_path / "in", "output": tmp_path / "out.zarr"}
    store = segment(**settings | {"features": tiny_network(tmp_path / "net")}, client=client)
    assert len(store.legend("a.tif")) == settings["group"]


def test_an_untiled_image_too_large_for_the_memory_is_refused_alone(tmp_path):
    save(tmp_path / "in/small.tif", phases(0)[0])
    Image.new("L", (16_000, 16_000)).save(tmp_path / "in/large.png", compress_level=1)
    with pytest.warns(UserWarning, match=r"large\.png: it needs .* allow more with --memory"):
        store = segment(tmp_path / "in", tmp_path / "out.zarr", memory="700MB", processes=False)
    assert store.names == ["small.tif"]


def test_a_networks_own_code_is_never_run(job, tmp_path):
    features, folder = tiny_network(tmp_path / "net"), tmp_path / "net"
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}'
    )
    with pytest.raises(UsageError, match="Cannot load the network"):
        job(images={"a": phases(0)[0]}, features=features)
    assert not (tmp_path / "ran").exists()
