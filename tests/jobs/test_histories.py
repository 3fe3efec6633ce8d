"""Random histories of a folder and its store lose nothing, and equal a fresh run."""

import itertools
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from conftest import picture
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal
from runs import save

from ebem_dist import fs, open_store, segment, verify

SHAPE = (32, 32)
picks = st.integers(0, 99)
labellings = st.sampled_from(
    [{"group": 2}, {"group": "none"}, {"confidence": True}, {"layout": "packed"}, {"layout": "ome"}]
)
actions = st.sampled_from([{}, {}, {"refit": True}, {"update": True}, {"prune": True}]) | labellings


class History(RuleBasedStateMachine):
    client = None

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.folder, self.out, self.numbers = (
            self.home / "in",
            self.home / "out.zarr",
            itertools.count(),
        )
        self.shown = {}
        """The picture in each file, by its path below the folder."""
        self.results = {}
        """Every result that a reader has seen and that no prune may have taken."""

    def teardown(self):
        shutil.rmtree(self.home)

    def write(self, name):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.shown[name] = picture(next(self.numbers), SHAPE)[0]
        save(path, self.shown[name])

    def pick(self, index):
        return sorted(self.shown)[index % len(self.shown)]

    def segment(self, **options):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return segment(self.folder, self.out, client=self.client, allow_missing=True, **options)

    @initialize()
    def begin(self):
        for name in ("0.png", "1.png", "a/0.png"):
            self.write(name)
        self.run({})

    @rule(folder=st.sampled_from(["", "a/", "b/"]), index=st.integers(0, 3))
    def add_or_change(self, folder, index):
        self.write(f"{folder}{index}.png")

    @rule(index=picks)
    def remove(self, index):
        if len(self.shown) > 2:
            (self.folder / self.pick(index)).unlink()
            del self.shown[self.pick(index)]

    @rule()
    def move(self):
        self.folder = self.folder.rename(self.home / f"in{next(self.numbers)}")

    @rule(action=actions, index=picks)
    def run_on_a_part(self, action, index):
        self.segment(include=self.pick(index), **action)
        self.check_nothing_is_lost(pruned="prune" in action)

    @rule(action=actions, writes=st.integers(0, 80))
    def interrupt(self, action, writes):
        write, count = fs.write, itertools.count()

        def failing(path, *arguments, **options):
            if "/leases/" not in path and next(count) >= writes:
                raise OSError(5, "The machine has stopped")
            write(path, *arguments, **options)

        with mock.patch.object(fs, "write", failing), suppress(Exception):
            self.segment(**action)
        self.check_nothing_is_lost(pruned="prune" in action)

    @rule(index=picks, vital=st.booleans())
    def damage(self, index, vital):
        store = self.run({})
        record = store.record(self.name_of(store, self.pick(index)))
        below = self.out / (
            f"{record.generation}/model" if vital else f"{record.folder}/{record.location}"
        )
        chunks = sorted(below.rglob("c.*"))
        (path := chunks[index % len(chunks)]).write_bytes(path.read_bytes()[:-1])
        assert verify(self.out).files
        self.results = {
            key: v
            for key, v in self.results.items()
            if vital or key[1:3] != (record.folder, record.location)
        }
        self.run({})

    @rule(action=actions)
    def run_on_all(self, action):
        self.run(action)

    def run(self, action):
        store = self.segment(**action)
        self.check_nothing_is_lost(pruned="prune" in action)
        assert store.unfinished is None
        present = {self.name_of(store, name): image for name, image in self.shown.items()}
        assert present.keys() == set(store.names) - set(store.archived) - store.failures.keys()
        assert not ("prune" in action and store.archived)
        for name, image in present.items():
            assert store.is_current(name)
            assert store.settings_of(name).labelling == store.settings.labelling
            legend = store.fitted(name).legend
            fresh = legend.numbers[legend.predictor.predict(image.reshape(-1, 3)).labels]
            assert_array_equal(np.ravel(store.labels(name)), fresh)
        return store

    def name_of(self, store, below):
        path = str(self.folder / below)
        [name] = (
            n for n, r in store.records.items() if r.paths == (path,) and r.status != "removed"
        )
        return name

    def check_nothing_is_lost(self, pruned):
        store = open_store(self.out)
        records = [r for name in store.records for r in (*store.history(name), store.records[name])]
        found = {(r.name, r.folder, r.location): r for r in records if r.location}
        if pruned:  # What was superseded or gone may go. A file that is still there keeps a result.
            names = {
                key[0]
                for key, (_, image) in self.results.items()
                if any(image is own for own in self.shown.values())
            }
            assert all(store.record(name) for name in names)
            self.results = {key: value for key, value in self.results.items() if key in found}
        for key, (labels, _) in self.results.items():
            assert_array_equal(store.read(found[key])[...], labels)
        for name, record in store.records.items():
            key = name, record.folder, record.location
            if record.status == "done" and key not in self.results:
                image = self.shown.get(record.paths[0].removeprefix(f"{self.folder}/"))
                self.results[key] = store.read(record)[...], image


def test_random_histories(client, pytestconfig):
    History.client = client
    options = settings(
        max_examples=pytestconfig.getoption("histories"),
        stateful_step_count=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(0)(History), settings=options)
