from libc.stdint cimport int64_t

from probreg._core.runtime.blocks cimport compute_block_stride, pad_row_count


cdef extern from "network.h" nogil:
    ctypedef struct AdamStep:
        float gradient_scale, momentum, square_momentum, square_correction, rate, decay_factor, average_rate
    ctypedef struct NetworkKernels:
        void apply_activation(Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*, float*, float*) noexcept nogil
        void apply_chain_rule(Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*, float*, float*) noexcept nogil
        void transpose_matrix(Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t, float*, Py_ssize_t) noexcept nogil
        float sum_squares(Py_ssize_t, const float*) noexcept nogil
        void apply_adam_step(Py_ssize_t, AdamStep, const float*, float*, float*, float*, float*) noexcept nogil
    const NetworkKernels* network_kernels_for(int variant)


cdef enum:
    MAX_LAYER_COUNT = 33
    BLOCK_ROWS = 64
    MAX_PART_COUNT = 64  # of the weights, in an update
    MAX_BLOCK_COUNT = 4  # row blocks that pass through a wide network together


cdef struct NetworkLayout:
    int layer_count
    Py_ssize_t sizes[MAX_LAYER_COUNT + 1]
    Py_ssize_t first_unit[MAX_LAYER_COUNT + 2]
    Py_ssize_t matrix[MAX_LAYER_COUNT]
    Py_ssize_t bias[MAX_LAYER_COUNT]
    Py_ssize_t transposed[MAX_LAYER_COUNT + 1]  # offsets of the transposed matrices, from the second layer on
    Py_ssize_t row_major[MAX_LAYER_COUNT + 1]  # offsets of the layers in `RowBlock.row_major`
    Py_ssize_t weights


cdef struct RowBlock:
    Py_ssize_t rows
    int64_t row_indices[BLOCK_ROWS]
    float* values  # a column for every unit, the inputs first
    float* row_major  # the values again, as one row-major matrix for each layer
    float* derivatives
    float* deltas


cdef struct NetworkWorkspace:
    const NetworkKernels* kernels
    Py_ssize_t stride
    RowBlock blocks[MAX_BLOCK_COUNT]
    float* memory
    float* transposed
    float* gradient
    double* columns  # the inputs and outputs of the family kernel
    float* sums_of_squares  # the gradient's sum of squares in each part of the weights


cdef NetworkLayout build_layout(sizes) except *
cdef bint open_workspace(NetworkWorkspace* workspace, const NetworkLayout* layout, Py_ssize_t trained_blocks,
                         Py_ssize_t family_columns) noexcept nogil
cdef void load_rows(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                    const float* inputs, Py_ssize_t first, Py_ssize_t count) noexcept nogil
cdef void propagate_forward(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                            const float* weights, int layer, Py_ssize_t first, Py_ssize_t units) noexcept nogil
cdef void propagate_backward(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                             int layer, Py_ssize_t first, Py_ssize_t inputs) noexcept nogil


cdef inline Py_ssize_t compute_row_stride(Py_ssize_t inputs) noexcept nogil:
    # Long rows get the stride of a block's columns, which avoids cache conflicts.
    return compute_block_stride(inputs) if inputs >= 256 else pad_row_count(inputs)


cdef inline float* get_transposed_matrix(const NetworkLayout* layout, const NetworkWorkspace* workspace, int layer,
                                         Py_ssize_t first) noexcept nogil:
    return workspace.transposed + layout.transposed[layer] + first * compute_row_stride(layout.sizes[layer + 1])
