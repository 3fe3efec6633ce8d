"""The command that scores labels against a truth."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from ebem_dist.cli.output import SOME_FAILED, say

if TYPE_CHECKING:
    from ebem_dist.analysis.evaluation import Evaluation

_ROWS_SHOWN = 20
_TITLES = {"mean_iou": "mean IoU", "mean_dice": "mean Dice", "f_measure": "F-measure"}
_TITLES |= {"ari": "ARI", "iou": "IoU", "dice": "Dice", "trained_on": "trained on"}


@click.command()
@click.argument("store", type=click.Path(readable=False))
@click.option("--truth", metavar="PATH", help="Masks, GeoJSON polygons, or files of classes.")
@click.option(
    "--column", metavar="NAME", help="The column of classes, in the truth or else in the inputs."
)
@click.option(
    "--unlabelled", metavar="VALUE|none", help="The truth's value to leave out; by default 0."
)
@click.option("-o", "--output", metavar="DIR", help="Also write the scores here, as CSV files.")
@click.option("--json", "as_json", is_flag=True, help="Everything, as one JSON object.")
def evaluate(
    store: str, truth: str | None, output: str | None, as_json: bool, **options: Any
) -> None:
    """Score a store's labels against a truth: accuracy, kappa, IoU, Dice, F-measure and ARI.

    Trained or named classes are matched by name or value, and other labels one to one. Inputs
    that the model was trained on are set apart.

    \b
      ebem evaluate out.zarr --truth masks/
      ebem evaluate cells.zarr --column gate -o scores/
    """
    from ebem_dist.analysis.evaluation import evaluate
    from ebem_dist.exports.measurements.scores import write_scores

    found = evaluate(store, truth, **options)
    say(json.dumps(found.to_json()) if as_json else _text(found))
    if output:
        write_scores(found, output)
    if found.failures:
        sys.exit(SOME_FAILED)


def _text(found: "Evaluation") -> str:
    from ebem_dist.display.text import printable

    def shown(table: Any, index: bool = False) -> str:
        head = table.head(_ROWS_SHOWN).rename(columns=_TITLES)
        head = head.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        text = head.rename(index=lambda name: printable(str(name))).to_string(
            index=index, float_format="{:.3f}".format
        )
        more = len(table) - _ROWS_SHOWN
        return str(text) + (f"\nand {more:,} more; -o and --json give them all" if more > 0 else "")

    parts = [shown(found.totals, index=True), f"By class\n{shown(found.classes)}"]
    if len(found.confusion.columns) <= _ROWS_SHOWN:
        parts.append(f"True classes (down) and labels (across)\n{shown(found.confusion, True)}")
    if len(found.inputs) > 1:
        inputs = found.inputs if found.trained_on else found.inputs.drop(columns="trained_on")
        parts.append(f"By input, worst first\n{shown(inputs.sort_values('accuracy'))}")
    failures = [f"Not scored: {name}: {cause}" for name, cause in found.failures.items()]
    parts.append("\n".join(map(printable, [*found.notes, *failures[:_ROWS_SHOWN]])))
    return "\n\n".join(filter(None, parts))
