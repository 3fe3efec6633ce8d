"""Objects on a slide and against drawn masks; and the field guides, run as they are written."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
from large_images import write_slide
from measure import ebem, run_parts
from PIL import Image
from skimage.measure import label

from ebem_dist import open_store, segment

SMALL_PRECIPITATES = 3
GUIDES = Path(__file__).resolve().parents[1] / "docs/guides"
GUIDE_INPUTS = {
    "field": "domain/cwfid/images",
    "field-masks": "domain/cwfid/masks",
    "alloy": "domain/superalloy/images",
    "alloy-masks": "domain/superalloy/masks",
    "rock": "domain/sandstone/images",
    "slides": "formats/svs",
    "landsat": "domain/landsat5_tm",
    "training.tif": "domain/landsat_nc/landsat96_labelled_pixels.tif",
    "reference.tif": "domain/landsat_nc/strata.tif",
    "NDVI.npy": "domain/ndvi_series/NDVI.npy",
    "brains": "domain/ibsr/images",
    "tissue-masks": "domain/ibsr/masks",
    "samples": "cytometry/gvhd/samples",
    "gates": "cytometry/gvhd/gates",
}


def slide(scratch, _):
    """The 40,000 × 40,000 slide with --memory 2GB, without and with --objects"""
    write_slide(scratch / "slide.tif")
    job = ["segment", scratch / "slide.tif", "--memory", "2GB", "-o"]
    plain, measured = ebem(*job, scratch / "a.zarr"), ebem(*job, scratch / "b.zarr", "--objects")
    store = open_store(scratch / "b.zarr")
    count = store.objects_of("slide.tif").table.count
    print(f"plain {plain}; with objects {measured}, {measured.seconds / plain.seconds:.2f}x")
    print(f"{len(store.legend())} labels, {count:,} objects; {store.runs[-1]['seconds']}")


def drawn_sizes(masks):
    """The pixels in each small precipitate of these masks."""
    numbered = (label(np.array(Image.open(mask)) == SMALL_PRECIPITATES) for mask in masks)
    return np.concatenate([np.bincount(numbers.ravel())[1:] for numbers in numbered])


def precipitates(scratch, data):
    """Small precipitates in seven superalloy images, after training on the other two"""
    masks = sorted((data / "domain/superalloy/masks").iterdir())
    for pair in ((0, 4), (2, 7), (3, 8)):
        (train := scratch / f"train{pair[0]}").mkdir()
        for index in pair:
            shutil.copy(masks[index], train)
        drawn = drawn_sizes(mask for index, mask in enumerate(masks) if index not in pair)
        job = {"train_masks": train, "smooth": True, "objects": True}
        for least in (1, drawn_sizes(train.iterdir()).min()):
            store = segment(
                data / "domain/superalloy/images",
                train.with_suffix(".zarr"),
                min_object=least,
                **job,
            )
            table = store.objects
            found = table[(table.label == SMALL_PRECIPITATES) & ~table.name.isin(store.trained_on)]
            diameter = found.equivalent_diameter_area.median() / np.median(
                np.sqrt(4 * drawn / np.pi)
            )
            print(
                f"trained on {pair}, --min-object {least}: count {len(found)} against {len(drawn)} "
                f"({len(found) / len(drawn) - 1:+.1%}), median diameter {diameter - 1:+.1%}"
            )


def guides(scratch, data):
    """Every command of the field guides, on public data"""
    for name, source in GUIDE_INPUTS.items():
        (scratch / name).symlink_to((data / source).resolve())
    (scratch / "county").mkdir()
    for band in (data / "domain/landsat_nc").glob("lsat7_*"):
        shutil.copy(band, scratch / "county")
    with chdir(scratch):
        for page in sorted(GUIDES.glob("*.md")):
            for line in re.findall(r"^ebem (.*)", page.read_text(), re.M):
                usage = ebem(*shlex.split(line))
                print(f"$ ebem {line}  # {usage}\n{usage.output}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, slide, precipitates, guides, data=True)
