"""The demo's result makes sense."""

import numpy as np
from PIL import Image

from ebem_dist import segment
from ebem_dist.growth.result import Stop
from ebem_dist.report.demo import Demo


def test_the_demo_finds_the_stained_glands_and_stops_by_itself(tmp_path, client):
    demo = Demo(tmp_path)
    demo.copy_samples()
    store = segment(demo.images, demo.store, client=client)
    assert store.fitted().fit.stop is Stop.GAUSSIAN
    assert 2 <= len(store.legend()) <= 5
    pixels, labels = np.asarray(Image.open(demo.images[0]), int), store.labels()[...]
    brown = pixels[..., 0] > pixels[..., 2] + 20
    agreeing = [np.bincount(brown[labels == one.number]).max() for one in store.legend()]
    assert sum(agreeing) > 0.9 * labels.size
