"""Let a method that works row by row take Dask inputs, chunk by chunk."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from probreg._validation import has_dask_input


def dispatch_dask_inputs[Method: Callable[..., Any]](method: Method) -> Method:
    """On Dask inputs, `predict_dist` returns a `LazyDistribution`, `score` a mean, and other methods a Dask array."""

    @functools.wraps(method)
    def dispatch(self: Any, *args: Any, **options: Any) -> Any:
        if not has_dask_input(*args, *options.values()):
            return method(self, *args, **options)
        from probreg._data.dask.lazy_distribution import call_on_chunks

        inputs = dict(zip(list(inspect.signature(method).parameters)[1:], args, strict=False))
        inspect.signature(method).bind(self, *args, **options)
        # A copy keeps the result from changing if an estimator is fitted again before it is computed.
        return call_on_chunks(getattr(copy.copy(self), method.__name__), inputs | options)

    return cast(Method, dispatch)
