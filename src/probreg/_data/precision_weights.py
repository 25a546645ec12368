"""The precision weights of the rows to predict."""

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg._validation import as_row_values
from probreg._validation.row_errors import InvalidRowError


def read_precision_weights(sample_weight: DataLike | None, weight_type: str, row_count: int) -> FloatArray | None:
    """Validate the `sample_weight` of `predict_dist`, after a fit with `weight_type`."""
    if sample_weight is None:
        return None
    if weight_type != "precision":
        raise ValueError(
            f'sample_weight in predict_dist requires a fit with weight_type="precision", not "{weight_type}". Other '
            "weights do not change a row's distribution, so leave it out."
        )
    weights = as_row_values(sample_weight, "sample_weight", row_count)
    if (invalid_rows := np.flatnonzero(~(weights > 0) | np.isinf(weights))).size:
        row = invalid_rows[0]
        raise InvalidRowError(
            f"sample_weight is {weights[row]} in row ", row, ". A precision must be positive and finite."
        )
    return weights
