"""A Listing against a plain sorted list."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ebem_dist.errors import InputError
from ebem_dist.sources.listing import listing
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing

names = st.text("ab/.\udce9", min_size=1, max_size=3)


def entry(name):
    return Entry(name, (f"/data/{name}",), len(name), 0.0, "1-1")


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(st.dictionaries(names, st.tuples(st.integers(0, 3), st.booleans()), max_size=30), st.data())
def test_joined_selected_and_sliced_like_a_list(fates, data):
    parts = []
    with patch.object(listing, "BLOCK", 3):
        for number in range(4):
            part = Listing.of(entry(name) for name, (own, _) in fates.items() if own == number)
            parts.append(part.where(np.array([fates[one.name][1] for one in part], bool)))
        joined = Listing.joined(parts)
    expected = [entry(name) for name in sorted(fates) if fates[name][1]]
    assert list(joined) == expected
    assert joined.field("size").tolist() == [one.size for one in expected]
    window = slice(*data.draw(st.tuples(*[st.none() | st.integers(-9, 30)] * 2)))
    assert list(pickle.loads(pickle.dumps(joined[window]))) == expected[window]
    assert [joined[index] for index in range(-len(joined), 0)] == expected


@pytest.mark.parametrize("twice", "abcde")
def test_a_name_in_two_parts_is_refused(twice, monkeypatch):
    monkeypatch.setattr(listing, "BLOCK", 2)
    with pytest.raises(InputError, match=f"both be named {twice}"):
        Listing.joined([Listing.of(map(entry, "abcde")), Listing.of([entry(twice)])])
