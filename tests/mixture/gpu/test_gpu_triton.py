"""The Triton kernels with no GPU: interpreted against the slow twin, and compiled for an H100.

Triton chooses between the two when it is imported, so those tests run this file as a script.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from tempfile import NamedTemporaryFile

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("triton")), reason="needs the extra gpu"
)


def apart(function, **environment):
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, __file__, function.__name__]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


def test_interpreted_kernels_equal_their_twin():
    apart(interpret, TRITON_INTERPRET="1")


def test_kernels_compile_for_an_h100_and_fit_its_registers(tmp_path):
    apart(compile_ahead, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


def interpret():
    import naive
    import torch
    from test_gpu_backend import case, family, parameters

    from ebem_dist.mixture.block import Query
    from ebem_dist.mixture.gpu import backend, fused, plain

    # The check that a real GPU must pass takes the kernels through the rest of the back end.
    backend.Backend("cpu", "the interpreter", fused)._check(2, np.dtype(np.float32))
    fused.SPAN = 128
    for d, k, noise in [(1, 1, 0), (3, 3, 0.1), (8, 2, 0), (9, 3, 0.1), (64, 2, 0)]:
        x, w, mixture = case(d, k, 256)
        mixture, w[-5:] = mixture.with_noise(noise, -2.0 * d), 0
        arrays = x.T, w, *(Query.of(mixture, family(d))[i] for i in (0, 1, 3)), np.arange(k) + 0.5
        planes, weights, *terms = (
            torch.tensor(a, dtype=torch.float32).contiguous() for a in arrays
        )
        planes, terms = planes.repeat(1, 2)[:, 256:], plain.Terms(*terms)  # As a later step's.
        found = fused.sweep(planes, weights, terms)
        statistics = found.statistics.numpy()
        new = family(d).maximise(statistics, mixture)
        ours = statistics[-1, 1, 0] / w.sum(), *parameters(new), new.noise
        right = naive.em_step(x, w, *parameters(mixture), 0, noise, np.exp(-2.0 * d))
        for value, expected in zip(ours, right, strict=True):
            assert_allclose(value, expected, rtol=1e-4, atol=1e-5)
        planes[:, 0] = 1e12  # The farthest that a value can be.
        sweeps = (kernels.sweep(planes, weights, terms) for kernels in (fused, plain))
        for value, expected in zip(*sweeps, strict=True):
            if value.ndim == 3:
                value, expected = value.tril(), expected.tril()
            assert_allclose(value, expected, rtol=1e-4, atol=1e-4)


def test_a_step_bounds_its_log_densities_and_sums():
    import torch

    from ebem_dist.mixture.gpu import fused, plain

    for count, d in [(1, 1), (8, 3), (1000, 1), (1, 64), (64, 64), (10_000, 64)]:
        points = fused.step(plain.Terms(torch.empty(count, d, device="meta"), None, None, None))
        spans, rest = divmod(points, fused.SPAN)
        assert 0 < spans < 1 << 16 and not rest  # The limit of a grid's second axis.
        assert count * max(points, spans * (d + 1) ** 2) <= 1 << 26


def spilled_bytes(cubin):
    from triton import knobs

    with NamedTemporaryFile(buffering=0) as file:
        file.write(cubin)
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def compile_ahead(widths=(3, 64), capability=90):
    import triton
    from triton.backends.compiler import GPUTarget

    from ebem_dist.mixture.gpu import fused

    types = {"stride": "i32", "count": "i32"}
    for d in widths:
        for kernel, constants in zip(
            (fused.normalise, fused.moments), fused.shapes(d), strict=True
        ):
            names = kernel.arg_names
            signature = {n: "constexpr" if n in constants else types.get(n, "*fp32") for n in names}
            # As at a launch, where pointers and the stride are multiples of 16.
            aligned = (i for i, name in enumerate(names) if name not in {*constants, "count"})
            hints = {(i,): [["tt.divisibility", 16]] for i in aligned}
            source = triton.compiler.ASTSource(kernel, signature, constants, hints)
            compiled = triton.compile(source, GPUTarget("cuda", capability, 32), fused.OPTIONS)
            assert spilled_bytes(compiled.asm["cubin"]) == 0
            assert compiled.metadata.shared <= 99 * 1024, "more shared memory than an RTX card has"
            # Narrow sums must not be rewritten as products on tensor cores, which lose digits.
            assert ("mma" in compiled.asm["ptx"]) == (d > 8)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
