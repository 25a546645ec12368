"""Choose the instruction set that the vector code runs on."""

import os

cdef extern from "variant.h":
    int detect_best_variant()

cdef tuple _AVAILABLE = ("baseline", "avx2", "avx512")[: detect_best_variant() + 1]
cdef int _active = 0


cdef int get_active_variant() noexcept nogil:
    return _active


def list_instruction_sets():
    """Return the variants that this processor can run, slowest first."""
    return _AVAILABLE


def get_instruction_set():
    return _AVAILABLE[_active]


def use_instruction_set(str name):
    global _active
    if name not in _AVAILABLE:
        raise ValueError(f"This processor has no {name!r} variant. Set PROBREG_SIMD to one of {_AVAILABLE}.")
    _active = _AVAILABLE.index(name)


use_instruction_set(os.environ.get("PROBREG_SIMD") or _AVAILABLE[len(_AVAILABLE) - 1])
