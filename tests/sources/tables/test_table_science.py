"""FCS, LAS and h5ad files give what their own libraries read."""

import pickle
import sys
from functools import partial

import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from table_helpers import load, opened, stained_cells, write_fcs, write_las

from ebem_dist.errors import InputError
from ebem_dist.settings.tables import TableReading
from ebem_dist.sources.tables.columns import choose_columns
from ebem_dist.sources.tables.reading import read_classes, read_identifiers, read_rows

_, SIGNALS, CELLS = stained_cells()
COUNTS = np.random.default_rng(0).poisson(1, (90, 60)).astype("f4")


def integer_fcs(events, following=0):
    """An FCS 2.0 data set as older cytometers write it: big-endian, with a logarithmic amplifier."""
    text = f"/$BYTEORD/4,3,2,1/$DATATYPE/I/$MODE/L/$NEXTDATA/{following}/$PAR/2/$TOT/{len(events)}"
    text += "/$P1N/FSC-H/$P1B/16/$P1R/1024/$P1E/0,0/$P1G/2/$P2N/FL1-H/$P2B/16/$P2R/1024/$P2E/4,0/"
    data = np.array(events, ">u2").tobytes()
    places = (58, 57 + len(text), 256, 255 + len(data), 0, 0)
    return ("FCS2.0    " + "".join(f"{at:8}" for at in places) + text).ljust(256).encode() + data


def write_h5ad(path, form=np.asarray):
    anndata = pytest.importorskip("anndata")
    words = partial(pd.Index, dtype=object)  # anndata cannot yet write pandas' own strings.
    kinds = pd.Categorical.from_codes([0, 1, -1] * 30, words(["T", "B"]))
    obs = pd.DataFrame(
        {"depth": COUNTS.sum(1), "kind": kinds}, words(f"cell{n}" for n in range(90))
    )
    genes = pd.DataFrame(index=words(f"gene{n}" for n in range(60)))
    cells = anndata.AnnData(form(COUNTS), obs, genes)
    cells.obsm["X_pca"], cells.layers["twice"] = COUNTS[:, :5] / 3, form(2 * COUNTS)
    cells.write_h5ad(path)
    return path


def test_fcs_is_named_by_marker_compensated_and_without_time(tmp_path):
    path = write_fcs(tmp_path / "a.fcs", **CELLS)
    selection, values = load(path)
    assert selection.features == ("FSC-A", "CD4", "CD8")
    assert selection.transforms == (None, "arcsinh:150", "arcsinh:150")
    assert_allclose(values[:, 1:], SIGNALS, atol=0.01)
    by_detector = TableReading(columns=("pe-a", "Time"), compensate=False)
    assert_array_equal(load(path, by_detector)[1], CELLS["events"][:, [3, 0]])
    assert b"Jane" not in pickle.dumps(opened(path))


def test_fcs_that_was_processed_is_not_processed_again(tmp_path):
    done = CELLS["events"].copy()
    done[:, 2:] = np.arcsinh(SIGNALS / 150)
    selection, values = load(write_fcs(tmp_path / "a.fcs", **CELLS | {"events": done}))
    assert selection.transforms == (None, "none", "none")
    assert_array_equal(values, done[:, 1:])
    flowjo = CELLS | {"channels": ["Time", "FSC-A", "Comp-FITC-A", "Comp-PE-A"]}
    assert_array_equal(load(write_fcs(tmp_path / "b.fcs", **flowjo))[1], CELLS["events"][:, 1:])


def test_of_a_pulse_only_the_area_is_fitted_and_has_the_markers_name(tmp_path):
    channels, markers = ["FSC-H", "PE-H", "PE-A", "PE-W"], ["", "CD4", "CD4", "CD4"]
    selection = load(write_fcs(tmp_path / "a.fcs", CELLS["events"], channels, markers))[0]
    assert selection.features == ("FSC-H", "CD4")
    assert list(selection.passed_over) == ["CD4 (PE-H)", "CD4 (PE-W)"]


def test_mass_cytometry_has_its_own_cofactor_and_bookkeeping(tmp_path):
    channels, markers = ["Time", "Event_length", "Nd145Di", "Nd146Di"], ["", "", "145Nd_CD4", ""]
    path = write_fcs(tmp_path / "a.fcs", CELLS["events"], channels, markers)
    selection = load(path)[0]
    assert (selection.features, selection.transforms) == (
        ("145Nd_CD4", "Nd146Di"),
        ("arcsinh:5",) * 2,
    )
    assert load(path, TableReading(columns=("CD4",)))[0].features == ("145Nd_CD4",)


def test_integer_fcs_is_scaled_as_by_flowio_and_its_data_sets_are_chosen(tmp_path):
    flowio, events = pytest.importorskip("flowio"), [[10, 0], [500, 512], [3 + 4096, 1023]]
    (path := tmp_path / "a.fcs").write_bytes(integer_fcs(events))
    assert_allclose(load(path)[1], flowio.FlowData(path).as_array(), rtol=1e-6)
    path.write_bytes(integer_fcs(events, 512).ljust(512) + integer_fcs([[8, 256]]))
    with pytest.raises(InputError, match=r"2 data sets.*--variable"):
        load(path)
    assert_allclose(load(path, variable="2")[1], [[4, 10]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"$TOT/600", b"$TOT/999", "declares 999 events"),
        (b"$PAR/4", b"$PAR/J", "damaged or not FCS; export"),
        (b"2,FITC-A", b"2,FITC-H", "--no-compensate"),
    ],
)
def test_unusable_fcs_is_refused(tmp_path, old, new, message):
    path = write_fcs(tmp_path / "a.fcs", **CELLS)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_gives_map_units_and_honours_no_data(tmp_path, name):
    truth, cloud = write_las(tmp_path / name)
    selection, values = load(tmp_path / name)
    assert selection.features == ("x", "y", "z", "intensity")
    expected = np.c_[cloud.xyz, cloud.intensity]
    expected[5] = np.nan
    assert_array_equal(values, expected)
    table = opened(tmp_path / name)
    trees = read_rows(table, choose_columns([table], columns=["treeID"]), 100, 400)[0]
    assert_array_equal(trees[:, 0], np.where(truth, np.nan, 4)[100:400])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    with pytest.raises(InputError, match=r"holds fewer|cut off"):
        load(tmp_path / name)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_h5ad_gives_principal_components_unless_another_matrix_is_asked_for(tmp_path, form):
    path = write_h5ad(tmp_path / "a.h5ad", form)
    assert_array_equal(load(path)[1], COUNTS[:, :5] / 3)
    assert_array_equal(load(path, variable="twice")[1], 2 * COUNTS)
    genes = TableReading(columns=("gene7", "depth", "gene2"))
    assert_array_equal(load(path, genes)[1], np.c_[COUNTS[:, 7], COUNTS.sum(1), COUNTS[:, 2]])
    table = opened(path)
    assert read_identifiers(table, choose_columns([table]), 3, 5).to_pylist() == ["cell3", "cell4"]
    assert read_classes(table, "kind", 1, 4).to_pylist() == ["B", None, "T"]
    with pytest.raises(InputError, match=r"no matrix 'umap'.*obsm/X_pca"):
        load(path, variable="umap")


WRITERS = {
    "a.fcs": (lambda path: write_fcs(path, **CELLS), "flowio", "cytometry"),
    "a.laz": (write_las, "laspy", "lidar"),
    "a.h5ad": (write_h5ad, "anndata", "cytometry"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_range_is_read_from_a_url_by_a_table_that_has_travelled(tmp_path, name):
    WRITERS[name][0](tmp_path / name)
    url, memory = f"memory://{tmp_path.name}/{name}", fsspec.filesystem("memory")
    memory.put(str(tmp_path / name), url)
    table = pickle.loads(pickle.dumps(opened(url)))
    selection, whole = load(tmp_path / name)
    assert_array_equal(read_rows(table, selection, 31, 77)[0], whole[31:77])
    memory.rm(url)


@pytest.mark.parametrize("name", WRITERS)
def test_a_missing_library_is_named_with_its_extra(tmp_path, name, monkeypatch):
    _, library, extra = WRITERS[name]
    (tmp_path / name).write_bytes(b"data")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf"needs {library}.*pip install.*\[{extra}\]"):
        opened(tmp_path / name)


@pytest.mark.parametrize("field", [96, 100, 247], ids=["header", "records", "points"])
def test_las_that_declares_an_enormous_size_is_refused(tmp_path, field):
    write_las(path := tmp_path / "a.laz")
    with path.open("r+b") as file:
        file.seek(field)
        file.write((4 * 10**9).to_bytes(4, "little"))
    with pytest.raises(InputError, match=r"damaged|declares"):
        opened(path)
