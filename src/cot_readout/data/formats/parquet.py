"""Reads Parquet files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from cot_readout.data.formats import Row
from cot_readout.errors import ReadoutError

_BATCH_SIZE = 1024


def read_parquet_rows(path: Path) -> Iterator[Row]:
    """Stream the rows of a Parquet file."""
    from pyarrow import ArrowException, parquet

    try:
        batches = parquet.ParquetFile(path).iter_batches(_BATCH_SIZE)
        records = chain.from_iterable(batch.to_pylist() for batch in batches)
        for row_number, fields in enumerate(records, start=1):
            yield Row(f"{path}, row {row_number}", fields)
    except ArrowException as error:
        raise ReadoutError(f"{path} is not a valid Parquet file: {error}") from None
