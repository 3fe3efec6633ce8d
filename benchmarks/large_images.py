"""Images that are larger than the memory allowed."""

from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import tifffile
from measure import ebem, gaussians, run_parts, timed
from skimage.data import immunohistochemistry

from ebem_dist import open_store
from ebem_dist.mixture.threads import available_cores

SIDE, TILE = 40_000, 256


def write_slide(path):
    """JPEG tiles cut at random from a micrograph, each with a tint of its own."""
    rng, tissue = np.random.default_rng(0), immunohistochemistry()
    pool = []
    for top, left in rng.integers(TILE, size=(1024, 2)):
        tile = tissue[top : top + TILE, left : left + TILE] * rng.uniform(0.9, 1, 3)
        pool.append(imagecodecs.jpeg_encode(tile.astype(np.uint8), level=80))
    tiles = (pool[index] for index in rng.integers(len(pool), size=(-(-SIDE // TILE)) ** 2))
    options = {"tile": (TILE, TILE), "compression": "jpeg", "photometric": "rgb", "bigtiff": True}
    tifffile.imwrite(path, tiles, shape=(SIDE, SIDE, 3), dtype=np.uint8, **options)


def decode(path):
    """Every tile once, on all cores, keeping none."""

    def part(first):
        with tifffile.TiffFile(path) as file:
            page, step = file.pages[0], available_cores()
            for offset, size in zip(
                page.dataoffsets[first::step], page.databytecounts[first::step], strict=True
            ):
                file.filehandle.seek(offset)
                imagecodecs.jpeg_decode(file.filehandle.read(size))

    with ThreadPoolExecutor() as pool:
        list(pool.map(part, range(available_cores())))


def slide(scratch):
    """A 40,000 × 40,000 tiled RGB slide, with --memory 2GB"""
    write_slide(scratch / "slide.tif")
    floor = min(timed(decode, scratch / "slide.tif")[0] for _ in range(2))
    usage = ebem("segment", scratch / "slide.tif", "-o", scratch / "out.zarr", "--memory", "2GB")
    stages = open_store(scratch / "out.zarr").runs[-1]["seconds"]
    print(f"{usage}; decoding once {floor:.1f} s, {usage.seconds / floor:.1f}x; {stages}")


def bands(scratch):
    """Six-band scenes of 2,048 × 2,048 with five materials, 2.4 GB in all, with --memory 1GB"""
    _, means, factors = gaussians(0, 6, 5, 4)
    for dtype, count in (("uint16", 48), ("float32", 24)):
        (folder := scratch / dtype).mkdir()
        for seed in range(count):
            rng = np.random.default_rng(seed)
            truth = rng.integers(5, size=(64, 64)).repeat(32, 0).repeat(32, 1)
            noise = rng.standard_normal((2048, 2048, 6), np.float32) @ factors[0].T.astype(
                np.float32
            )
            scene = ((means.astype(np.float32)[truth] + noise) * 300 + 9000).astype(dtype)
            tifffile.imwrite(
                folder / f"{seed}.tif",
                scene,
                tile=(512, 512),
                planarconfig="contig",
                photometric="minisblack",
            )
        usage = ebem("segment", folder, "-o", scratch / f"{dtype}.zarr", "--memory", "1GB")
        model = open_store(scratch / f"{dtype}.zarr").model
        print(
            f"{dtype}: {usage}, K={model.n_components_}, {model.n_passes_ + 2} passes with labelling"
        )


if __name__ == "__main__":
    run_parts(__doc__, slide, bands)
