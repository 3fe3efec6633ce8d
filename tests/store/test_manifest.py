"""The manifest's index of rows against the plain reading of its log."""

import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record
from ebem_dist.store.segments import Segment, to_lines

names, fingerprints = st.sampled_from(["a", "b", "\udce9"]), st.sampled_from("12")
results = st.builds(
    Record,
    names,
    fingerprints,
    st.sampled_from(["done", "removed"]),
    location=st.sampled_from("xy"),
    counts=st.just((0, 5)),
)
others = st.builds(
    Record, names, fingerprints, st.sampled_from(["pending", "failed", "empty", "forgotten"])
)


def places():
    """A row repeats its input's last result, as after a move, or has one in a place of its own."""
    last, numbers = {}, itertools.count()

    def placed(row):
        if row.location and (row.location == "y" or not last.get(row.name)):
            last[row.name] = f"place {next(numbers)}"
        elif not row.location:
            last[row.name] = None
        return replace(row, location=last[row.name])

    return placed


def plainly(rows):
    latest, results = {}, {}
    for row in rows:
        own = results.setdefault(row.name, [])
        if row.location:
            own[:] = [*(old for old in own if old.location != row.location), row]
        elif row.status in ("pending", "failed") and own and own[-1].fingerprint == row.fingerprint:
            row = replace(own[-1], status=row.status)
        latest[row.name] = row
        if row.status == "forgotten":
            del latest[row.name], results[row.name]
    return latest, {
        name: [old.location for old in own if old.location != latest[name].location]
        for name, own in results.items()
    }


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.lists(results | others, min_size=1, max_size=5), max_size=4))
def test_any_log_reads_the_same_before_and_after_compaction(parts):
    placed = places()
    parts = [[placed(row) for row in part] for part in parts]
    latest, earlier = plainly(row for part in parts for row in part)
    whole = Manifest(segment for part in parts for segment in Segment.from_lines(to_lines(part)))
    for manifest in (whole, Manifest(whole.compacted())):
        assert dict(manifest) == latest
        assert sorted(manifest.fields("status", "counts")) == sorted(
            (r.name, r.status, r.counts) for r in latest.values()
        )
        assert manifest.flags("status", "done").sum() == sum(
            r.status == "done" for r in latest.values()
        )
        assert sorted(manifest.with_results()) == sorted(n for n, r in latest.items() if r.location)
        assert {*manifest.results(first=1)} == {*map(manifest.result, latest)} - {None}
        assert manifest.counts("status") == Counter(r.status for r in latest.values())
        results = sum(bool(r.location) for r in latest.values())
        assert manifest.sums("counts", by="generation").get("", []) == (
            [0, 5 * results] if results else []
        )
        for name in latest:
            assert [one.location for one in manifest.earlier(name)] == earlier.get(name, [])
