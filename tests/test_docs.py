"""The manual's examples run, and its settings page matches the code.

Run this file as a script to write that page anew.
"""

import logging
import re
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import tifffile
from click.testing import CliRunner
from conftest import picture, write_photos
from naive import blobs
from PIL import Image

from ebem_dist.cli import cli
from ebem_dist.settings import SETTINGS, flag

ROOT = Path(__file__).parent.parent
KINDS = {
    "model": "## The model\n\nChanging one of these on a store needs `--refit`.",
    "labelling": "## The labels\n\nChanging one of these relabels with the same model.",
    "measuring": "## The measurements\n\nChanging one of these measures the same labels again.",
    "execution": "## The run\n\nThese are free to change.",
}
INTRODUCTION = """# Settings

Each setting is a flag, a key in a job file and a keyword of `segment`, `label` and `fit`:
`--per-image` is `per_image = true` and `per_image=True`. A flag that takes several values can be
repeated, and is a list elsewhere.

A job file is TOML with `command` (`"segment"`, `"label"` or `"fit"`), `inputs`, `output` and any
settings; `pipelines/` has examples. Its paths are relative to the current folder. Inputs and flags
given to `ebem run` override it.

A store remembers the settings of its model, labels and measurements, so one that is left out
[stays as it was](nightly.md#the-rules). Each such switch has an opposite, such as `--no-smooth`.

The command line also has `--dry-run`, `--quiet` and `--log-json`. Its exit status is 0 when all is
done, 1 for failure, 2 for wrong usage, 3 when some inputs failed and are listed, 4 for drift with
`--fail-on-drift`, and 130 or 143 when stopped by a signal.
"""


def settings_page():
    parts = [INTRODUCTION]
    for kind, heading in KINDS.items():
        rows = [f"{heading}\n", "| Flag | For | Default | Meaning |", "|---|---|---|---|"]
        for one in (one for one in SETTINGS.values() if one.effect == kind):
            value = ("|".join(one.choices) or one.metavar or "").replace("|", r"\|")
            usage, default = f"{flag(one.name)} {value}".strip(), one.default_text(one.only)
            rows.append(f"| `{usage}` | {one.only or 'both'} | {default} | {one.help} |")
        parts.append("\n".join(rows) + "\n")
    return "\n".join(parts)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A current folder with the inputs that the examples name."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    for name in ("handlers", "propagate"):  # The command points the log at its own stderr.
        monkeypatch.setattr(log := logging.getLogger("ebem"), name, getattr(log, name))
    Path("pipelines").symlink_to(ROOT / "pipelines")
    write_photos(Path("photos"), 3)
    for folder in ("masks", "scenes", "slices", "events"):
        Path(folder).mkdir()
    image, truth = picture(0)
    Image.fromarray((truth // 2 + 1).astype(np.uint8)).save("masks/0_mask.png")
    for index in range(3):
        tifffile.imwrite(f"scenes/field_B{index + 1}.tif", image[..., index])
        tifffile.imwrite(f"slices/{index}.tif", picture(index)[0][..., 0])
        frame = pd.DataFrame(blobs(index, 300, [[0, 0], [9, 9]])[0], columns=["x", "y"])
        frame.assign(id=range(300)).to_parquet(f"events/{index}.parquet")
    frame.to_csv("points.csv", index=False)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/classes.md",
        "docs/features.md",
        "docs/images.md",
        "docs/measurements.md",
        "docs/nightly.md",
        "docs/points.md",
        "docs/results.md",
    ],
)
def test_examples_run(page, workplace):
    names, ran = {}, 0
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^ebem (.*)", code, re.M):
            result = CliRunner().invoke(
                cli, shlex.split(line, comments=True), catch_exceptions=False
            )
            assert result.exit_code == 0, f"ebem {line}\n{result.output}"
            ran += 1
    assert ran


if __name__ == "__main__":
    (ROOT / "docs/settings.md").write_text(settings_page())
