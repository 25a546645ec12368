"""Check and convert what users pass: arrays, data frames, labels and options."""

from probreg._validation.arrays import (
    as_features,
    as_new_features,
    as_numbers,
    as_outputs,
    as_row_values,
    as_weights,
    exclude_empty_rows,
    find_weighted_rows,
    require_finite,
    require_rows,
)
from probreg._validation.chunked import ChunkedInput, has_dask_input, is_dask, reject_dask_input, reject_dask_option
from probreg._validation.columns import as_contiguous
from probreg._validation.frames import get_column_names, require_same_index, select_columns, take_rows
from probreg._validation.labels import as_label_array, read_labels, sort_as_declared
from probreg._validation.messages import (
    Names,
    describe_collinear,
    describe_columns,
    describe_nonconvergence,
    list_items,
)
from probreg._validation.options import (
    MAX_MATRIX_ORDER,
    as_alpha,
    as_count,
    as_flag,
    as_number,
    check_element_count,
    check_matrix_order,
    is_auto,
    require_choice,
)

__all__ = [
    "MAX_MATRIX_ORDER",
    "ChunkedInput",
    "Names",
    "as_alpha",
    "as_contiguous",
    "as_count",
    "as_features",
    "as_flag",
    "as_label_array",
    "as_new_features",
    "as_number",
    "as_numbers",
    "as_outputs",
    "as_row_values",
    "as_weights",
    "check_element_count",
    "check_matrix_order",
    "describe_collinear",
    "describe_columns",
    "describe_nonconvergence",
    "exclude_empty_rows",
    "find_weighted_rows",
    "get_column_names",
    "has_dask_input",
    "is_auto",
    "is_dask",
    "list_items",
    "read_labels",
    "reject_dask_input",
    "reject_dask_option",
    "require_choice",
    "require_finite",
    "require_rows",
    "require_same_index",
    "select_columns",
    "sort_as_declared",
    "take_rows",
]
