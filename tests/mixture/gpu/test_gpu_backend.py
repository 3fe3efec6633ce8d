"""The GPU back end against the slow twins and the CPU's kernels.

Where PyTorch finds no GPU, the same code runs on its CPU tensors, without the Triton kernels.
"""

import gc
import logging
import subprocess
import sys

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ebem_dist import EBEM, label, open_store
from ebem_dist.errors import EbemError
from ebem_dist.mixture import devices
from ebem_dist.mixture.block import Query
from ebem_dist.mixture.data import MemoryData
from ebem_dist.mixture.em import em
from ebem_dist.mixture.family import COVARIANCES, Family
from ebem_dist.mixture.gaussians import Mixture
from ebem_dist.mixture.predictor import Predictor

torch = pytest.importorskip("torch")

from ebem_dist.mixture.gpu import backend, plain  # noqa: E402

REAL_BACKEND = devices._backend


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    real = torch.cuda.is_available()
    made = backend.Backend.on_cuda() if real else backend.Backend("cpu", "CPU tensors")
    monkeypatch.setattr(devices, "_backend", lambda: made)
    monkeypatch.setattr(devices, "_has_gpu", lambda: True)
    monkeypatch.setattr(plain, "SCRATCH", 1 << 17)  # So that a pass takes several steps.
    devices._warn_once.cache_clear()
    return made


@pytest.fixture
def said(caplog, monkeypatch):
    log = logging.getLogger("ebem")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, "ebem")
    return caplog


@pytest.fixture
def held(gpu, monkeypatch):
    """The number of points in each copy that has been made on the device."""
    sizes, hold = [], gpu.hold

    def counted(blocks):
        sizes.append(sum(int((one.weights > 0).sum()) for one in blocks))
        return hold(blocks)

    monkeypatch.setattr(gpu, "hold", counted)
    return sizes


def case(d, k=4, n=3000):
    rng = np.random.default_rng(d)
    roots, means = rng.normal(size=(k, d, 3 * d)) / np.sqrt(3 * d), rng.normal(size=(k, d))
    mixture = Mixture(rng.dirichlet(np.full(k, 9)), means, roots @ roots.transpose(0, 2, 1))
    return means[rng.integers(k, size=n)] + rng.normal(size=(n, d)), rng.uniform(0, 3, n), mixture


def family(d, blur=0.0, covariance="full"):
    return Family(COVARIANCES[covariance], np.full(d, blur), np.zeros(d))


def parameters(mixture):
    return mixture.weights, mixture.means, mixture.covariances


@pytest.mark.parametrize(
    ("d", "k", "blur", "noise"),
    [
        (1, 1, 0, 0),
        (3, 8, 0.05, 0.1),
        (8, 3, 0, 0.1),
        (20, 5, 0.05, 0),
        (64, 2, 0, 0),
        (70, 2, 0, 0),
    ],
)
def test_em_step_equals_its_twin(d, k, blur, noise, held):
    x, w, mixture = case(d, k)
    mixture = mixture.with_noise(noise, -2.0 * d)
    found = em(MemoryData(x, w, device="cuda"), mixture, family(d, blur), 0, 1)
    right = naive.em_step(x, w, *parameters(mixture), blur, noise, np.exp(-2.0 * d))
    ours = (found.log_likelihood, *parameters(found.mixture), found.mixture.noise)
    for value, expected in zip(ours, right, strict=True):
        assert_allclose(value, expected, rtol=1e-4, atol=1e-5)
    assert held == [len(x)]


def test_a_component_too_tight_for_float32_is_exact():
    x, w = naive.blobs(0, 500, [[0, 0], [1e7, 0]])[0] / 1e7, np.ones(500)
    means, covariances = np.array([[0.0, 0], [1, 0]]), np.tile(np.eye(2) / 1e14, (2, 1, 1))
    mixture = Mixture(np.full(2, 0.5), means, covariances)
    assert Query.of(mixture, family(2)).means.dtype == np.float64
    found = em(MemoryData(x, device="cuda"), mixture, family(2), 0, 1).mixture
    assert_allclose(found.covariances, naive.em_step(x, w, *parameters(mixture))[3], rtol=1e-6)


@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("absent", [0.1, "a whole column"])
def test_missing_values_give_the_statistics_of_the_cpu(covariance, absent):
    x, w, mixture = case(5, n=15_000)
    x[np.random.default_rng(0).random(x.shape) < absent if absent == 0.1 else (..., 2)] = np.nan
    if covariance == "diag":
        mixture = mixture.with_gaussians(mixture.means, mixture.covariances * np.eye(5))
    arguments = mixture.with_noise(0.1, -9.0), family(5, 0, covariance), np.full(4, 0.2), 0
    ours, right = (MemoryData(x, w, device=one).inspect(*arguments) for one in ("cuda", "cpu"))
    assert_allclose(ours.statistics, right.statistics, rtol=1e-4, atol=1e-2)
    assert np.isfinite(ours.drawn).all()
    assert_allclose(np.bincount(ours.owners), 0.2 * right.statistics[:-1, 0, 0], rtol=0.15)


def test_draws_follow_weight_times_responsibility_and_repeat():
    x, _ = naive.blobs(1, 60_000, [[0], [1.5]])
    x, w, rates = np.sort(x, axis=0), np.linspace(0.2, 1, 60_000), np.array([0.3, 0.6])
    mixture = Mixture(np.full(2, 0.5), np.array([[0.0], [1.5]]), np.ones((2, 1, 1)))
    data = MemoryData(x, w, device="cuda")
    found, again, other = (data.inspect(mixture, family(1), rates, seed) for seed in (0, 0, 1))
    _, weights, means, covariances, _ = naive.em_step(x, w, *parameters(mixture))
    for k, sample in enumerate(found.drawn[own] for own in found.members()):
        assert len(sample) == pytest.approx(rates[k] * weights[k] * w.sum(), rel=0.05)
        assert sample.mean() == pytest.approx(means[k, 0], abs=0.05)
        assert sample.var() == pytest.approx(covariances[k, 0, 0], rel=0.06)
    nearest = naive.log_joint(x, *parameters(mixture)).max(axis=1)
    worst = np.argsort(nearest)[:50]
    assert_allclose(found.worst[:50], np.c_[x[worst], w[worst], nearest[worst]], rtol=1e-5)
    assert_array_equal(found.drawn, again.drawn)
    assert not np.array_equal(found.drawn[:100], other.drawn[:100])


def test_a_heavy_row_is_shared_among_components_and_one_of_no_weight_is_never_seen():
    mixture = Mixture(np.array([0.25, 0.75]), np.array([[-1.0], [1]]), np.ones((2, 1, 1)))
    data = MemoryData(np.array([[0.0], [50]]), np.array([1e6, 0]), device="cuda")
    found = data.inspect(mixture, family(1), np.full(2, 0.004), 0)
    assert_allclose(np.bincount(found.owners), [1000, 3000], rtol=0.1)
    assert not found.drawn.any()
    assert found.worst[:, :2].tolist() == [[0, 1e6]]
    assert data.inspect(mixture, family(1), np.zeros(2), 0).drawn.shape == (0, 1)


@pytest.mark.parametrize("owners", [None, np.array([1, 0, 1, 2])])
def test_prediction_equals_its_twin_and_the_cpu(owners, said):
    x, _, mixture = case(6, n=20_000)
    x[0], x[1], x[2, 3] = 1e4, np.nan, np.nan
    x, mixture = x + 1e6, mixture.with_gaussians(mixture.means + 1e6, mixture.covariances)
    mixture = mixture.with_noise(0.01, -20.0)
    model, wanted = Predictor(mixture, np.arange(6), owners), {"densities": True, "threads": 2}
    ours = model.predict(x, probabilities=True, device="cuda", **wanted)
    for value, right in zip(ours, model.predict(x, probabilities=True, **wanted), strict=True):
        assert_allclose(value, right, atol=1e-8)
    density = np.logaddexp.reduce(naive.log_joint(x[3:], *parameters(mixture)), axis=1)
    assert_allclose(ours.log_densities[3:], np.logaddexp(density, np.log(0.01) - 20), rtol=1e-9)
    assert ours.labels[:2].tolist() == [model.classes, -1]
    assert "Using the GPU" in said.text


def test_data_stay_on_the_device_for_as_long_as_they_live(held):
    x, _, mixture = case(3, n=40_000)
    data, before = MemoryData(x, device="cuda"), set(devices._copies)
    em(data, mixture, family(3), 0, 5)
    assert data.passes >= 5
    assert held == [len(x)]
    [key] = set(devices._copies) - before
    del data
    gc.collect()
    assert key not in devices._copies


def test_a_whole_fit_of_a_wide_tensor_finds_what_the_cpu_finds(gpu, held):
    x, truth = naive.blobs(0, 900, np.random.default_rng(0).normal(size=(3, 200)))
    tensor = torch.tensor(x, device=gpu.device, requires_grad=True)
    ours, right = EBEM(device="cuda").fit(tensor), EBEM(device="cpu").fit(x)
    assert held and ours._model.projection is not None
    assert_allclose(ours.means_, right.means_, atol=1e-4)
    assert ours.score(tensor) == pytest.approx(right.score(x), rel=1e-4)
    assert len(set(zip(ours.predict(tensor), truth, strict=True))) == ours.n_components_ == 3


def test_a_read_only_device_array_copies_itself_to_the_host():
    class Immutable:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (2, 2), "typestr": "<f8", "data": (0, True), "version": 2}

        def __array__(self, dtype=None, copy=None):
            return np.eye(2)

    assert_array_equal(devices.on_host(Immutable()), np.eye(2))


def test_a_job_holds_its_shards_on_the_device(tmp_path, out, client, held):
    x, truth = naive.blobs(0, 600_000, [[0], [15]])
    np.save(tmp_path / "x.npy", x)
    label(tmp_path / "x.npy", out, k=2, device="cuda", client=client)
    assert len(x) in held
    store = open_store(out)
    assert_array_equal(store.labels(store.names[0])[...], truth + 1)


def test_auto_takes_the_gpu_for_large_passes_alone_and_says_so(monkeypatch, held, said):
    x, _, mixture = case(3)
    monkeypatch.setattr(devices, "WORTHWHILE", 2000 * 4 * 3 * 3)
    MemoryData(x[:1999], device="auto").expect(mixture, family(3))
    MemoryData(x, device="cpu").expect(mixture, family(3))
    assert not held and not said.text
    for _ in range(2):
        MemoryData(x, device="auto").expect(mixture, family(3))
    assert held == [3000, 3000]
    assert said.text.count("Using the GPU") == 1


def break_device(fault, gpu, monkeypatch):
    kernels, calls = gpu.kernels(3, np.dtype(np.float32)), []
    sweep = kernels.sweep

    def faulty(planes, weights, terms):
        calls.append(len(terms.means))
        if fault == "differs":
            return sweep(planes * 1.001, weights, terms)
        if fault == "nan":
            return sweep(planes, weights * np.nan, terms)
        if fault == "draws":
            return sweep(planes, weights, terms._replace(rates=2 * terms.rates))
        if fault == "ptxas":
            raise OSError("ptxas failed\nat line 3")
        if calls.count(4) > 1:  # After the check, which has three components, and one good pass.
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return sweep(planes, weights, terms)

    monkeypatch.setattr(kernels, "sweep", faulty)
    return calls


@pytest.mark.parametrize("fault", ["differs", "nan", "draws", "ptxas", "out of memory"])
def test_a_faulty_gpu_leaves_auto_to_the_cpu_and_stops_cuda(fault, gpu, monkeypatch, said):
    x, w, mixture = case(3)
    monkeypatch.setattr(devices, "WORTHWHILE", 0)
    calls, data = break_device(fault, gpu, monkeypatch), MemoryData(x, w, device="auto")
    passes = [data.expect(mixture, family(3)) for _ in range(2)]
    tried = len(calls)
    assert_array_equal(data.expect(mixture, family(3)), MemoryData(x, w).expect(mixture, family(3)))
    assert_allclose(*passes, rtol=1e-4, atol=1e-2)
    assert len(calls) == tried
    [warning] = [record.getMessage() for record in said.records if record.levelname == "WARNING"]
    assert warning.startswith("Going on with the CPU") and fault in warning
    with pytest.raises(EbemError, match=f"Cannot use the GPU: .*{fault}.* auto or cpu"):
        MemoryData(x, w, device="cuda").expect(mixture, family(3))


def test_prediction_goes_on_when_the_gpu_fails_midway(monkeypatch, said):
    x, _, mixture = case(64, 2, 5000)
    answers = [plain.classify] * 2
    monkeypatch.setattr(devices, "WORTHWHILE", 0)
    monkeypatch.setattr(plain, "classify", lambda *arguments: answers.pop()(*arguments))
    found = Predictor.of(mixture).predict(x, device="auto")
    assert_array_equal(found.labels, naive.log_joint(x, *parameters(mixture)).argmax(axis=1))
    assert not answers and said.text.count("Going on with the CPU") == 1


def test_cuda_without_a_gpu_is_an_error_with_a_remedy(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(devices, "_backend", REAL_BACKEND.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(EbemError, match="finds none; check nvidia-smi"):
        EBEM(device="cuda").fit(case(2)[0])


def test_auto_without_a_gpu_imports_no_pytorch(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = """
import sys, numpy as np
from ebem_dist.growth.fitting import FitOptions, Rows, fit
from ebem_dist.mixture import devices
devices.WORTHWHILE = 0
fit(Rows(np.random.default_rng(0).normal(size=(200, 2))), FitOptions(n_components=1, device="auto"))
assert devices._has_gpu.cache_info().misses and not {"torch", "triton"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240)
