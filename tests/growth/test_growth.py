"""The choice of K, with each part that plugs into the growth loop."""

from dataclasses import replace

import numpy as np
import pytest
from naive import blobs
from published import FIVE, OVERLAPPING, draw, four_classes
from sklearn.datasets import load_iris, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from ebem_dist import EBEM, EBEMClassifier
from ebem_dist.entropy import ESTIMATORS
from ebem_dist.growth.fitting import Rows, fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import Stop

both_mixtures = pytest.mark.parametrize(
    ("mixture", "k"), [(FIVE, 5), (OVERLAPPING, 4)], ids=["5", "4"]
)
VARIANTS = [
    *({"stop": name} for name in ("mmdl", "mml")),
    *({"split": name} for name in ("principal", "spectral")),
]


@both_mixtures
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_thesis_mixtures_at_any_scale(mixture, k, scale):
    assert [EBEM().fit(draw(mixture, s) * scale).n_components_ for s in range(3)] == [k] * 3


@both_mixtures
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_thesis_mixtures_with_each_variant(mixture, k, variant):
    found = [EBEM(**variant).fit(draw(mixture, seed)).n_components_ for seed in range(3)]
    assert found.count(k) >= 2


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_picks_the_component_and_the_stop_under_the_thesis_rules(estimator):
    """The heaviest and the first component are Gaussian, so only entropy can tell what to split."""
    x, truth = blobs(0, 3000, [[0, 0], [0, 0], [0, 0], [40, -5], [40, 5]])
    model = EBEM(entropy=estimator, split="principal", stop="gap", threshold=0.12).fit(x)
    assert [step["k"] for step in model.history_] == [1, 2, 3]
    assert adjusted_rand_score(truth.clip(2), model.predict(x)) == 1


@both_mixtures
def test_scattered_outliers_become_noise(mixture, k):
    x = draw(mixture, 0, outliers=0.02)
    model = EBEM().fit(x)
    assert model.n_components_ == k
    assert model.noise_weight_ == pytest.approx(0.02, abs=0.012)
    labels = model.predict(x)
    assert (labels[mixture[3] :] == -1).mean() > 0.5 > 0.01 > (labels[: mixture[3]] == -1).mean()
    assert EBEM(noise=False).fit(x).noise_weight_ == 0
    assert EBEM(k, noise=True).fit(x).noise_weight_ == pytest.approx(model.noise_weight_, abs=0.003)


@pytest.mark.parametrize("d", [1, 2, 3, 5, 8, 16])
@pytest.mark.parametrize("n", [30, 1000])
def test_one_gaussian_is_one_component(n, d):
    assert EBEM().fit(np.random.default_rng(d).normal(size=(n, d))).n_components_ == 1


def test_threshold_rules_and_their_dependence_on_units():
    x, _ = blobs(0, 2000, [[0, 0], [10, 0], [0, 10]])
    for scale in (1e-3, 1, 1e3):
        model = EBEM(stop="gap").fit(x * scale)
        assert model.n_components_ == 3
        assert "under the threshold" in model.stop_reason_
    assert [EBEM(stop="ratio").fit(x * scale).n_components_ for scale in (1, 1e9)] == [3, 1]


def test_penalty_and_cap():
    x = draw(FIVE, 0)
    assert EBEM(penalty=10).fit(x).n_components_ < 5
    with pytest.warns(ConvergenceWarning, match="cap of 3"):
        assert EBEM(max_components=3).fit(x).n_components_ == 3
    assert "cap" not in EBEM(max_components=5).fit(x).stop_reason_


def test_sequential_addition():
    x, truth = blobs(0, 900, [[0, 0], [8, 0], [0, 12]])
    model = EBEM(growth="sequential").fit(x)
    assert "addition" in {step["move"] for step in model.history_}
    assert adjusted_rand_score(truth, model.predict(x)) > 0.98
    assert EBEM(growth="sequential", m0=900).fit(x).n_components_ == 1


def test_history_follows_the_path():
    model = EBEM().fit(draw(FIVE, 0))
    first, *_, last = model.history_
    assert (first["move"], first["k"], last["k"], len(last["gaps"])) == ("start", 1, 5, 5)
    assert first["gaussianity"] > 1 > 0.1 > last["gaussianity"]
    assert last["log_likelihood"] == pytest.approx(model.score(draw(FIVE, 0)), abs=1e-4)


def test_a_rare_distant_cluster_is_born():
    x, _ = blobs(0, 3_000_000, [[0, 0], [6, 0]])
    x[1000:1030] = np.random.default_rng(0).normal([20, 20], 1, (30, 2))
    model = EBEM().fit(x.astype(np.float32))
    assert (model.n_components_, model.noise_weight_) == (3, 0)
    assert np.flatnonzero(model.predict(x) == 2).tolist() == list(range(1000, 1030))


def test_a_grid_of_clusters_is_not_taken_for_stripes():
    x, truth = blobs(0, 30_000, [[4 * i, 4 * j] for i in range(6) for j in range(6)])
    model = EBEM().fit(x)
    assert model.n_components_ == 36
    assert adjusted_rand_score(truth, model.predict(x)) > 0.8


def test_many_small_clusters_share_a_covariance():
    x, _ = blobs(0, 2500, [[4.3 * i, 4.3 * j] for i in range(5) for j in range(5)])
    model = EBEM().fit(x)
    assert (model.n_components_, model.covariance_type_) == (25, "tied")


def test_the_number_of_rounds_grows_slowly_with_k():
    x, _ = blobs(0, 12_000, np.random.default_rng(0).uniform(0, 100, (60, 4)))
    history = fit(Rows(x), FitOptions(grouped=False)).history
    assert len(history[-1].gaps) == 60
    assert len(history) < 20


def test_the_cost_falls_along_the_history_and_is_higher_for_the_rejected_step():
    result = fit(Rows(draw(FIVE, 0)), FitOptions())
    assert (np.diff([step.cost for step in result.history]) < 0).all()
    assert (result.stop, len(result.rejected.gaps)) == (Stop.NO_GAIN, 6)
    assert result.rejected.cost > result.history[-1].cost


def test_a_collections_model_does_not_hang_on_the_seed():
    rng = np.random.default_rng(0)
    colours = rng.uniform(40, 200, (6, 3))[rng.integers(6, size=60_000)]
    colours = (
        colours * rng.uniform(0.8, 1.2, (60_000, 1)) + rng.normal(0, 6, colours.shape)
    ).round()
    options = FitOptions(pixels=True, stop="gap", max_components=16, grouped=False)
    rows = Rows(colours, np.full(60_000, 100.0))
    first, second = (fit(rows, replace(options, seed=seed)).predictor for seed in (1, 2))
    assert len(first.mixture) == len(second.mixture) >= 6
    assert adjusted_rand_score(first.predict(colours).labels, second.predict(colours).labels) > 0.95


def test_many_dimensions_and_few_points():
    x, truth = blobs(0, 600, np.random.default_rng(1).uniform(0, 30, (12, 32)))
    model = EBEM().fit(x)
    assert (model.n_components_, model.covariances_.shape) == (12, (12, 32, 32))
    assert adjusted_rand_score(truth, model.predict(x)) == 1


def test_components_are_grouped_into_clusters():
    x, truth = make_moons(3000, noise=0.07, random_state=0)
    model = EBEM().fit(x)
    assert model.n_components_ > 6
    assert adjusted_rand_score(truth, model.predict_class(x)) > 0.99
    assert set(model.predict_class(x, 3)) == {0, 1, 2}
    assert EBEM().fit(np.random.default_rng(0).random((3000, 2))).n_classes_ == 1


@pytest.mark.parametrize("noise", ["normal", "uniform"])
def test_feature_selection_drops_noise_columns(noise):
    extra = getattr(np.random.default_rng(0), noise)(size=(2500, 10))
    model = EBEM(select_features=True).fit(np.c_[extra[:, :3], draw(FIVE, 0), extra[:, 3:]])
    assert (model.selected_features_.tolist(), model.n_components_) == ([3, 4], 5)
    assert set(np.argsort(model.feature_gains_)[-2:]) == {3, 4}


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"n_components": 3}, 145),
        ({"penalty": 0.3}, 145),
        ({"n_components": 3, "covariance_type": "tied"}, 147),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_iris(options, least, seed):
    x, y = load_iris(return_X_y=True)
    labels = EBEM(random_state=seed, **options).fit_predict(x)
    assert set(labels) == {0, 1, 2}
    assert sum(np.bincount(y[labels == k]).max() for k in range(3)) >= least


@pytest.mark.parametrize("strategy", ["per_class", "cluster"])
def test_classifier_on_the_second_papers_example(strategy):
    model = EBEMClassifier(strategy=strategy).fit(*four_classes(0))
    assert sorted(model.component_classes_) == [0, 0, 1, 2, 3]
    assert np.mean([model.score(*four_classes(seed)) for seed in range(1, 6)]) > 0.98


def test_two_gaussians_that_nearly_coincide_are_told_apart_on_large_data():
    rng = np.random.default_rng(0)
    x, truth = blobs(0, 120_000, [[0, 0], [0.5, 0], *([9 * k, 9] for k in range(6))])
    x[truth == 1] = [0.5, 0] + rng.normal(size=((truth == 1).sum(), 2)) * [1.3, 0.7]
    assert EBEM().fit(x).n_components_ == 8


def test_a_broad_phase_under_two_narrow_ones_is_found_in_grey_values():
    rng = np.random.default_rng(0)
    phases = [(0, 0, 26), (27, 14, 21), (115, 35, 18), (123, 10, 33), (250, 15, 2)]
    values = np.concatenate([rng.normal(mean, sigma, 5000 * n) for mean, sigma, n in phases])
    rows = Rows(values.round().clip(0, 255).astype(np.uint8)[:, None])
    for seed in range(6):
        mixture = fit(rows, FitOptions(pixels=True, stop="gap", seed=seed)).predictor.mixture
        assert mixture.weights[mixture.covariances.ravel() > 22**2].sum() > 0.1
