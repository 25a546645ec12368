import pytest
from hypothesis import HealthCheck, settings

from probreg._core.runtime import dispatch

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=dispatch.list_instruction_sets())
def instruction_set(request):
    """Run the test on every variant of the vector code that this processor has."""
    before = dispatch.get_instruction_set()
    dispatch.use_instruction_set(request.param)
    yield request.param
    dispatch.use_instruction_set(before)
