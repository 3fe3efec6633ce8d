"""Objects on a slide and against drawn masks; and the field guides, run as they are written."""

import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from large_images import write_slide
from measure import ebem, run_parts
from PIL import Image
from skimage.measure import label, regionprops_table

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


def precipitates(scratch, data):
    """Small precipitates in the superalloy images, trained on the first and the middle mask"""
    masks = sorted((data / "domain/superalloy/masks").iterdir())
    (scratch / "train").mkdir()
    for mask in (masks[0], masks[len(masks) // 2]):
        shutil.copy(mask, scratch / "train")
    images, out = data / "domain/superalloy/images", scratch / "out.zarr"
    segment(images, out, train_masks=scratch / "train", smooth=True, objects=True)
    store, size = open_store(out), "equivalent_diameter_area"
    tested = [mask for mask in masks if mask.name not in store.trained_on]
    found = store.objects.query("label == @SMALL_PRECIPITATES and name not in @store.trained_on")
    drawn = pd.concat(
        pd.DataFrame(
            regionprops_table(label(np.array(Image.open(mask)) == SMALL_PRECIPITATES), None, [size])
        ).assign(name=mask.name)
        for mask in tested
    )
    both = pd.concat({"found": found, "masks": drawn}, names=["of"])
    print(both.groupby(["name", "of"])[size].agg(["count", "median"]).unstack().round(2))
    totals = both.groupby("of")[size].agg(["count", "median"])
    print(totals.round(2), (totals.loc["found"] / totals.loc["masks"]).round(3), sep="\n")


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
