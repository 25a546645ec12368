"""No misaligned array reaches a typed memoryview, through which the compiler may emit loads that fault."""

import ctypes
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import probreg as pr
from tests.core.misaligned_calls import CALL_GROUPS, copy_to_odd_offset, create_caller

GetBuffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
# From CPython's headers: tp_as_buffer's index in a type, Py_bf_getbuffer and PyBUF_FORMAT.
BUFFER_TABLE, GET_BUFFER_SLOT, WITH_FORMAT = 20, 1, 4


def copy_to_packed_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.fixture
def typed_reads():
    """Return a list that gains a line each time probreg takes a misaligned array's buffer along with its type.

    Memoryviews ask for the type. The kernels that read elements at any address do not.
    """
    slot = ctypes.c_void_p.from_address((ctypes.c_void_p * (BUFFER_TABLE + 1)).from_address(id(np.ndarray))[-1])
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    original, locations = get_slot(np.ndarray, GET_BUFFER_SLOT), []
    assert slot.value == original

    @GetBuffer
    def record_buffer_request(array, view, flags):
        if flags & WITH_FORMAT and not array.flags.aligned:
            frame = traceback.extract_stack(limit=2)[0]
            locations.append(f"{frame.filename}:{frame.lineno}")
        try:
            return GetBuffer(original)(array, view, flags)
        except ValueError, BufferError:
            return -1

    slot.value = ctypes.cast(record_buffer_request, ctypes.c_void_p).value
    yield locations
    slot.value = original


def test_buffer_hook_detects_typed_read(typed_reads):
    memoryview(np.ones(3))
    memoryview(copy_to_odd_offset(np.ones(3)))
    assert len(typed_reads) == 1


@pytest.mark.filterwarnings("ignore::probreg.FitWarning")
@pytest.mark.parametrize("call_group", CALL_GROUPS)
def test_misaligned_arguments_are_never_read_as_typed(call_group, typed_reads):
    expected = list(CALL_GROUPS[call_group](create_caller(np.copy), np.copy))
    for relocate in copy_to_odd_offset, copy_to_packed_field:
        for actual, reference in zip(CALL_GROUPS[call_group](create_caller(relocate), relocate), expected, strict=True):
            assert_allclose(actual, reference, rtol=1e-6, atol=1e-9)
    assert sorted(set(typed_reads)) == []


@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_design_aligns_sparse_matrix_arrays(part):
    # The kernels read these through plain pointers, which the buffer hook cannot detect.
    rows = sparse.csr_array(np.eye(4))
    setattr(rows, part, copy_to_odd_offset(getattr(rows, part)))
    assert getattr(pr.Design([rows]).blocks[0], part).flags.aligned
    assert not getattr(rows, part).flags.aligned
