"""Every other option, format and command at a usual size and at ten times it, in seconds.

In `images` and `tables`, jobs run through Python on one warm cluster, so start-up hides nothing.
"""

import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import zarr
from measure import EBEM_COMMAND, draw, ebem, gaussians, process, run_parts, timed
from PIL import Image
from skimage import data

from ebem_dist import EBEM, EBEMClassifier, label, segment
from ebem_dist.engine.clusters.start import Resources, start
from ebem_dist.engine.monitor.progress import Progress

MIXTURE = gaussians(7, 4, 6, 3)


def row(name, small, large):
    small()
    first, second = timed(small)[0], timed(large)[0]
    print(f"| {name} | {first:.2f} | {second:.2f} |", flush=True)


def estimator(_):
    """Estimator options, on 20,000 and 200,000 points in 4-D"""
    sets = [draw(MIXTURE, n) for n in (20_000, 200_000)]
    variants = {
        "covariance_type": ["auto", "tied", "diag", "spherical"],
        "entropy": ["mst", "kmst", "parzen", "parzen-rule"],
        "split": ["principal", "spectral"],
        "stop": ["mml", "gap"],
        "growth": ["sequential"],
        "select_features": [True],
        "n_components": [6],
    }
    for name, values in variants.items():
        for value in values:
            model = EBEM(**{name: value}, max_components=32)
            row(f"{name}={value}", *(partial(model.fit, x) for x, _ in sets))
    row("classifier", *(partial(EBEMClassifier().fit, x, y % 3) for x, y in sets))
    row("predict_class", *(partial(model.predict_class, x) for x, _ in sets))
    row("sample", *(partial(model.sample, len(x)) for x, _ in sets))


def fresh(job, source, out, **settings):
    shutil.rmtree(out, ignore_errors=True)
    job(source, out, **settings)


def write_images(folder, count, suffix):
    folder.mkdir()
    rng, originals = np.random.default_rng(0), [data.astronaut(), data.coffee(), data.rocket()]
    for index in range(count):
        top, left = rng.integers(60, size=2)
        image, path = (
            originals[index % 3][top : top + 330, left : left + 450],
            folder / f"{index}.{suffix}",
        )
        if suffix.endswith(".tif"):
            tifffile.imwrite(
                path, (image * 257.0).astype(suffix[:-4]), photometric="rgb", compression="zlib"
            )
        else:
            Image.fromarray(image).save(path)
    return folder


def images(scratch):
    """Image formats, options and commands, on 30 and 300 images of 330 × 450"""
    counts = (30, 300)
    outs = [scratch / f"{count}.zarr" for count in counts]
    with start(Resources(), Progress(), None) as engine:
        job = partial(fresh, segment, client=engine.client)
        for suffix in ("png", "webp", "bmp", "jp2", "uint16.tif", "float32.tif", "jpg"):
            folders = [
                write_images(scratch / f"{suffix}{count}", count, suffix) for count in counts
            ]
            row(suffix, *(partial(job, *pair) for pair in zip(folders, outs, strict=True)))
        for name, value in [
            *(("features", space) for space in ("lab", "he")),
            *(
                (flag, True)
                for flag in ("smooth", "confidence", "with_pixels", "per_image", "regions")
            ),
            ("min_region", 20),
            ("layout", "packed"),
            ("group", "auto"),
        ]:
            row(
                f"{name}={value}",
                *(partial(job, *pair, **{name: value}) for pair in zip(folders, outs, strict=True)),
            )
    commands(scratch, outs, ["png", "tiff", "overlay", "mean", "csv"])


def through_both(job, name, sources, prepare=None, **settings):
    """The whole process, as a command and as a script. `prepare` makes the store to begin from."""
    times = []
    for source in sources:
        out, own = (
            f"{source}.zarr",
            {k: v.format(source) if isinstance(v, str) else v for k, v in settings.items()},
        )
        flags = [
            f"--{k.replace('_', '-')}" + ("" if v is True else f"={v}") for k, v in own.items()
        ]
        script = f"from ebem_dist import {job}; {job}({str(source)!r}, {out!r}, **{own!r})"
        for command in (
            [*EBEM_COMMAND, job, source, "-o", out, *flags],
            [sys.executable, "-c", script],
        ):
            shutil.rmtree(out, ignore_errors=True)
            if prepare:
                prepare(source, out)
            times.append(process(*command).seconds)
    print(
        f"| {name} | {times[0]:.1f} / {times[1]:.1f} | {times[2]:.1f} / {times[3]:.1f} |",
        flush=True,
    )


def measuring(scratch):
    """Features and measurements, as command / in Python, on 20 and 200 images of 330 × 450"""
    folders = [write_images(scratch / f"jpg{count}", count, "jpg") for count in (20, 200)]

    def each(template):
        return (
            partial(ebem, *template.format(folder, f"{folder}.zarr").split()) for folder in folders
        )

    def first_tenth(folder, out):
        ebem("segment", folder, "-o", out, "--include", "*0.jpg")

    for folder in folders:
        ebem("segment", folder, "-o", f"{folder}.zarr", "--group", 3)
        ebem("export", f"{folder}.zarr", "-o", f"{folder}-truth")
        (masks := Path(f"{folder}-masks")).mkdir()
        for path in sorted(Path(f"{folder}-truth").glob("*.png"))[:2]:
            shutil.copy(path, masks / f"{path.name.partition('.')[0]}.png")
    both = partial(through_both, "segment")
    both("no option", folders)
    both("--update", folders, first_tenth, update=True)
    both("--normalise", folders, normalise=True)
    both("--train-masks", folders, train_masks="{}-masks")
    for name in ("texture", "filters", "learned"):
        both(f"--features {name}", folders, features=name)
    both("--objects", folders, objects=True)
    for form in ("summary", "objects", "instances", "geojson"):
        row(f"ebem export {form}", *each("export {1} -o {0}-" + f"{form} --format {form}"))
    row("ebem verify", *each("verify {1}"))
    row("ebem evaluate", *each("evaluate {1} --truth {0}-truth"))


def table_options(scratch):
    """Options for tables, as command / in Python, on 1 and 10 million rows in 4-D, in ten files"""
    folders = [scratch / str(n) for n in (10**6, 10**7)]
    for folder in folders:
        folder.mkdir()
        for part in range(10):
            x, truth = draw(MIXTURE, int(folder.name) // 10, part)
            frame = pd.DataFrame(x, columns=list("abcd"))
            frame.assign(kind=np.array(list("uvwxyz"))[truth]).to_parquet(
                folder / f"{part}.parquet"
            )

    def first_file(folder, out):
        ebem("label", folder / "0.parquet", "-o", out)

    both = partial(through_both, "label")
    both("no option", folders)
    both("--update", folders, first_file, update=True)
    both("--normalise", folders, normalise=True)
    both("--transform arcsinh", folders, transform="arcsinh")
    both("--train-column", folders, train_column="kind")


def commands(scratch, outs, formats):
    row("ebem report", *(partial(ebem, "report", out, "-o", scratch / "r.html") for out in outs))
    for form in formats:
        exports = (("export", out, "-o", f"{out}-{form}", "--format", form) for out in outs)
        row(f"ebem export {form}", *(partial(ebem, *command) for command in exports))


def tables(scratch):
    """Point formats and commands, on 1 and 10 million rows in 4-D"""
    import pyarrow as pa
    import pyarrow.csv

    writers = {
        "npy": np.save,
        "zarr": lambda path, x: zarr.create_array(path, data=x, chunks=(1 << 17, 4)),
        "csv": lambda path, x: pyarrow.csv.write_csv(pa.table(list(x.T), list("abcd")), path),
        "parquet": lambda path, x: pd.DataFrame(x, columns=list("abcd")).to_parquet(path),
    }
    sets = {n: draw(MIXTURE, n)[0] for n in (10**6, 10**7)}
    outs = [scratch / f"out{n}.zarr" for n in sets]
    with start(Resources(), Progress(), None) as engine:
        job = partial(fresh, label, client=engine.client)
        for suffix, write in writers.items():
            paths = [scratch / f"{n}.{suffix}" for n in sets]
            for path, x in zip(paths, sets.values(), strict=True):
                write(path, x)
            row(suffix, *(partial(job, *pair) for pair in zip(paths, outs, strict=True)))
        layers = {"probabilities": True, "log_density": True}
        row(
            "with both layers",
            *(partial(job, *pair, **layers) for pair in zip(paths, outs, strict=True)),
        )
    commands(scratch, outs, ["parquet", "csv"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, estimator, images, measuring, tables, table_options)
