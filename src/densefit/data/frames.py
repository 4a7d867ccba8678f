"""Data frames of any library, through narwhals."""

import importlib.util
from collections.abc import Mapping

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.cells import Cells
from densefit.data.table import Table, column_names
from densefit.support.errors import DensefitError


def is_frame(data: object) -> bool:
    return nw.dependencies.is_into_dataframe(data) or isinstance(data, pa.RecordBatch)


def table_from_frame(frame: object) -> Table:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return Table.from_arrow(frame)
    if nw.dependencies.is_pandas_like_dataframe(frame):
        # Only pandas allows repeated names, which narwhals refuses.
        frame = frame.set_axis(column_names(frame.columns), axis=1)  # type: ignore[attr-defined]
    columns = list(nw.from_native(frame, eager_only=True).iter_columns())  # type: ignore[call-overload]
    return Table(dict(zip(column_names(each.name for each in columns), map(_cells, columns))))


def frame_like(inputs: object, columns: Mapping[str, np.ndarray]) -> IntoDataFrame:
    """The columns as a frame of the same library as `inputs`, or else of pandas or Arrow."""
    # Through lists, each library infers a proper type for labels, and not "object".
    typed = {n: each.tolist() if each.dtype == object else each for n, each in columns.items()}
    if nw.dependencies.is_pandas_dataframe(inputs):
        return type(inputs)(typed, index=inputs.index)
    if isinstance(inputs, pa.Table | pa.RecordBatch):
        return pa.table(typed)
    if nw.dependencies.is_into_dataframe(inputs):
        return nw.from_dict(typed, backend=nw.get_native_namespace(inputs)).to_native()
    library = "pandas" if importlib.util.find_spec("pandas") else "pyarrow"
    return nw.from_dict(typed, backend=importlib.import_module(library)).to_native()


def table_from_records(records: list[Mapping[str, object]], keys: list[str] | None = None) -> Table:
    """A key that a record lacks is a missing cell."""
    if not all(isinstance(record, Mapping) for record in records):
        raise DensefitError("each record must be an object of names and values")
    keys = keys or list(dict.fromkeys(key for record in records for key in record))
    cells = (Cells.from_objects(record.get(key) for record in records) for key in keys)
    return Table(dict(zip(column_names(keys), cells)))


def only_record(data: object) -> Mapping[str, object] | None:
    """The cells by name, if this is one row. Typed columns would take longer than its answer."""
    data = data[0] if isinstance(data, list) and len(data) == 1 else data
    if isinstance(data, Mapping):
        return data
    if nw.dependencies.is_pandas_dataframe(data) and len(data) == 1 and data.columns.is_unique:
        return dict(zip(data.columns.tolist(), data.to_numpy(object)[0]))
    return None


def have_other_orders(first: object, second: object) -> bool:
    """Whether two pandas objects have the same rows by their index, but in different orders."""
    one, other = (getattr(each, "index", None) for each in (first, second))
    if not (hasattr(one, "equals") and hasattr(other, "equals")) or one.equals(other):  # type: ignore[union-attr]
        return False
    return set(one) == set(other)  # type: ignore[arg-type]


def _cells(series: nw.Series) -> Cells:
    if series.dtype == nw.Object:
        return Cells.from_objects(series.to_list())
    try:
        return Cells.from_arrow(series.to_arrow())
    except (pa.ArrowException, TypeError, OverflowError):  # Such as mixed types, or sparse ones.
        return Cells.from_objects(series.to_list())
