import tracemalloc


def measure_peak_bytes(function):
    """Return the peak memory that Python and NumPy allocated during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
