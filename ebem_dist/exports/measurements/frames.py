"""pandas frames as a CSV file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ebem_dist.display.text import encodable
from ebem_dist.exports.destination import Destination
from ebem_dist.exports.tables import csv_bytes


def as_csv(frame: pd.DataFrame, header: bool = True) -> Any:
    """Bytes, in which missing values are blank and no text is a formula."""

    def column(values: pd.Series) -> Any:
        if pd.api.types.is_string_dtype(values.dtype):
            codes, texts = pd.factorize(values)
            distinct = pa.array([encodable(str(text)) for text in texts], pa.string())
            return distinct.take(pa.array(codes, mask=codes < 0))
        return pa.array(values, from_pandas=True)

    table = pa.table({encodable(str(name)): column(frame[name]) for name in frame})
    return csv_bytes(lambda: table, header)


def write_csv(destination: Destination, name: str, pieces: Iterable[Any]) -> Path:
    target = destination.path(name, ".csv")
    with destination.writing(target) as draft, draft.open("wb") as file:
        file.writelines(pieces)
    return target
