"""An evaluation as CSV files."""

import os
from pathlib import Path

from ebem_dist.analysis.evaluation import Evaluation
from ebem_dist.exports.destination import Destination
from ebem_dist.exports.measurements.frames import as_csv, write_csv


def write_scores(evaluation: Evaluation, folder: str | os.PathLike[str]) -> list[Path]:
    destination = Destination(folder)
    tables = {
        "scores": evaluation.totals.reset_index(names="of"),
        "scores_by_class": evaluation.classes,
        "scores_by_input": evaluation.inputs,
        "scores_by_input_and_class": evaluation.input_classes,
        "confusion": evaluation.confusion.add_prefix("label_").reset_index(names="class"),
    }
    return [write_csv(destination, name, [as_csv(table)]) for name, table in tables.items()]
