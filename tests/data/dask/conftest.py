import pytest


@pytest.fixture(autouse=True)
def scheduler():
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield
