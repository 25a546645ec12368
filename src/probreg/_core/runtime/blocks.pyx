"""Views of callers' arrays, and scratch memory for blocks of their rows."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdlib cimport free, malloc

import numpy as np

ELEMENT_TYPES = {
    np.dtype(np.float64): ELEMENT_FLOAT64,
    np.dtype(np.float32): ELEMENT_FLOAT32,
    np.dtype(np.int64): ELEMENT_INT64,
    np.dtype(np.int32): ELEMENT_INT32,
    np.dtype(np.int16): ELEMENT_INT16,
    np.dtype(np.int8): ELEMENT_INT8,
    np.dtype(np.uint8): ELEMENT_UINT8,
    np.dtype(np.bool_): ELEMENT_UINT8,
}

cdef enum:
    ALIGNMENT = 64


cdef Matrix view_matrix(object array) except *:
    cdef Matrix matrix = Matrix(NULL, 0, 0, 0, 0, ELEMENT_FLOAT64)
    cdef Py_buffer buffer
    if array is None:
        return matrix
    if array.ndim != 1 and array.ndim != 2:
        raise ValueError(f"array has {array.ndim} dimensions, expected 1 or 2.")
    matrix.element_type = ELEMENT_TYPES[array.dtype]
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    matrix.data = <const char*>buffer.buf
    matrix.rows = buffer.shape[0]
    matrix.row_stride = buffer.strides[0]
    matrix.columns = buffer.shape[1] if buffer.ndim == 2 else 1
    matrix.column_stride = buffer.strides[1] if buffer.ndim == 2 else buffer.itemsize
    PyBuffer_Release(&buffer)
    return matrix


cdef void* allocate_aligned(size_t size) noexcept nogil:
    cdef void* raw = malloc(size + ALIGNMENT + sizeof(void*))
    if raw == NULL:
        return NULL
    cdef void** aligned = <void**>((<size_t>raw + sizeof(void*) + ALIGNMENT - 1) & ~<size_t>(ALIGNMENT - 1))
    (aligned - 1)[0] = raw
    return aligned


cdef void free_aligned(void* memory) noexcept nogil:
    if memory != NULL:
        free((<void**>memory - 1)[0])
