"""The layers of a multilayer perceptron in float32, and the evaluation of an ensemble.

A member's weights are one vector. Each layer holds a row of padded length for each of its units, then its biases.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.runtime.blocks cimport compute_block_stride, free_aligned, multiply_block, pad_row_count
from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks

MAX_HIDDEN_LAYERS = MAX_LAYER_COUNT - 1


cdef NetworkLayout build_layout(sizes) except *:
    cdef NetworkLayout layout
    cdef int layer
    if not 2 <= len(sizes) <= MAX_LAYER_COUNT + 1 or min(sizes) < 0:
        raise ValueError(f"sizes is {sizes}, expected 2 to {MAX_LAYER_COUNT + 1} non-negative layer sizes.")
    memset(&layout, 0, sizeof(NetworkLayout))
    layout.layer_count = len(sizes) - 1
    for layer in range(layout.layer_count + 1):
        layout.sizes[layer] = sizes[layer]
        layout.first_unit[layer + 1] = layout.first_unit[layer] + pad_row_count(sizes[layer])
    for layer in range(layout.layer_count):
        layout.matrix[layer] = layout.weights
        layout.bias[layer] = layout.weights + layout.sizes[layer + 1] * compute_row_stride(layout.sizes[layer])
        layout.weights = layout.bias[layer] + pad_row_count(layout.sizes[layer + 1])
        layout.row_major[layer + 1] = layout.row_major[layer] + BLOCK_ROWS * compute_row_stride(layout.sizes[layer])
        if layer:
            layout.transposed[layer + 1] = layout.transposed[layer]
            layout.transposed[layer + 1] += sizes[layer] * compute_row_stride(sizes[layer + 1])
    return layout


def allocate_aligned_zeros(Py_ssize_t rows, Py_ssize_t columns):
    """Return a float32 matrix that starts on a cache line."""
    memory = np.zeros(rows * columns + 16, np.float32)
    cdef Py_ssize_t padding = -memory.ctypes.data % 64 // 4
    return memory[padding : padding + rows * columns].reshape(rows, columns)


def count_weights(sizes):
    """Return the length of a member's vector."""
    return build_layout(sizes).weights


def get_layer_views(sizes, weights):
    """Return each layer's (members x units x inputs, members x units) as views of members x weights."""
    cdef NetworkLayout layout = build_layout(sizes)
    views = []
    for layer in range(layout.layer_count):
        inputs, units = sizes[layer], sizes[layer + 1]
        matrix = weights[:, layout.matrix[layer] : layout.bias[layer]].reshape(len(weights), units,
                                                                               compute_row_stride(inputs))
        views.append((matrix[:, :, :inputs], weights[:, layout.bias[layer] : layout.bias[layer] + units]))
    return views


cdef bint open_workspace(NetworkWorkspace* workspace, const NetworkLayout* layout, Py_ssize_t trained_blocks,
                         Py_ssize_t family_columns) noexcept nogil:
    # With trained_blocks=0 the workspace can only evaluate one block. The caller frees `memory`.
    memset(workspace, 0, sizeof(NetworkWorkspace))
    workspace.kernels, workspace.stride = network_kernels_for(get_active_variant()), compute_block_stride(BLOCK_ROWS)
    cdef Py_ssize_t block = layout.first_unit[layout.layer_count + 1] * workspace.stride
    cdef Py_ssize_t row_major = layout.row_major[layout.layer_count if trained_blocks else 1], index
    cdef Py_ssize_t float_count = row_major + block
    if trained_blocks:
        float_count = (row_major + 3 * block) * trained_blocks + layout.transposed[layout.layer_count] + layout.weights
        float_count += 2 * family_columns * workspace.stride + MAX_PART_COUNT
    cdef float* cursor = <float*>allocate_large(float_count * sizeof(float))
    if cursor == NULL:
        return False
    memset(cursor, 0, float_count * sizeof(float))
    workspace.memory, workspace.blocks[0].values, workspace.blocks[0].row_major = cursor, cursor, cursor + block
    for index in range(trained_blocks):
        workspace.blocks[index].values, workspace.blocks[index].derivatives = cursor, cursor + block
        workspace.blocks[index].deltas, workspace.blocks[index].row_major = cursor + 2 * block, cursor + 3 * block
        cursor += 3 * block + row_major
    if trained_blocks:
        workspace.transposed, workspace.gradient = cursor, cursor + layout.transposed[layout.layer_count]
        workspace.columns = <double*>(workspace.gradient + layout.weights)
        workspace.sums_of_squares = <float*>(workspace.columns + family_columns * workspace.stride)
    return True


cdef void load_rows(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                    const float* inputs, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    # Loads `count` features from `first`.
    cdef Py_ssize_t features = layout.sizes[0], length = compute_row_stride(features), i
    cdef float* target = block.row_major + first
    for i in range(block.rows):
        memcpy(target + i * length, inputs + block.row_indices[i] * features + first, count * sizeof(float))
    for i in range(block.rows, pad_row_count(block.rows)):
        memset(target + i * length, 0, count * sizeof(float))
    workspace.kernels.transpose_matrix(pad_row_count(block.rows), pad_row_count(count), target, length,
                                       block.values + first * workspace.stride, workspace.stride)


cdef void propagate_forward(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                            const float* weights, int layer, Py_ssize_t first, Py_ssize_t units) noexcept nogil:
    # Computes `units` units of a layer from `first`. The output layer's biases are not added.
    cdef Py_ssize_t stride = workspace.stride, length = compute_row_stride(layout.sizes[layer])
    cdef Py_ssize_t out = (layout.first_unit[layer + 1] + first) * stride
    multiply_block(block.rows, stride, <const float*>block.values + layout.first_unit[layer] * stride,
                   layout.sizes[layer], weights + layout.matrix[layer] + first * length, length, block.values + out,
                   units, 0)
    if layer < layout.layer_count - 1:
        workspace.kernels.apply_activation(pad_row_count(block.rows), stride, units,
                                           weights + layout.bias[layer] + first, block.values + out,
                                           block.derivatives + out if block.derivatives else NULL)
    if layer < layout.layer_count - 1 and block.derivatives:
        workspace.kernels.transpose_matrix(pad_row_count(units), pad_row_count(block.rows), block.values + out, stride,
                                           block.row_major + layout.row_major[layer + 1] + first,
                                           compute_row_stride(layout.sizes[layer + 1]))


cdef void propagate_backward(const NetworkLayout* layout, const NetworkWorkspace* workspace, const RowBlock* block,
                             int layer, Py_ssize_t first, Py_ssize_t inputs) noexcept nogil:
    # Computes the deltas of some inputs of a layer after the first, and adds them to their biases' gradient.
    cdef Py_ssize_t stride = workspace.stride, units = layout.sizes[layer + 1]
    cdef Py_ssize_t input_start = (layout.first_unit[layer] + first) * stride, rows = pad_row_count(block.rows)
    cdef const float* deltas = block.deltas + layout.first_unit[layer + 1] * stride
    multiply_block(rows, stride, deltas, units, <const float*>get_transposed_matrix(layout, workspace, layer, first),
                   compute_row_stride(units), block.deltas + input_start, inputs, 0)
    workspace.kernels.apply_chain_rule(rows, stride, inputs, block.derivatives + input_start,
                                       block.deltas + input_start, workspace.gradient + layout.bias[layer - 1] + first)


cdef struct EvaluationContext:
    NetworkLayout layout
    const float* weights
    const float* inputs
    const int64_t* rows
    const int64_t* members
    Py_ssize_t count
    double* out
    NetworkWorkspace* workspaces  # one for each worker, which its first task opens
    bint out_of_memory


cdef void _evaluate_pairs(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef EvaluationContext* task = <EvaluationContext*>context
    cdef Py_ssize_t first = index * BLOCK_ROWS, end = min(first + BLOCK_ROWS, task.count), rows, i, j
    cdef int last = task.layout.layer_count, layer
    cdef const float* weights
    cdef NetworkWorkspace* workspace = task.workspaces + worker
    if workspace.memory == NULL and not open_workspace(workspace, &task.layout, 0, 0):
        task.out_of_memory = True
        return
    cdef RowBlock* block = &workspace.blocks[0]
    cdef const float* heads = block.values + task.layout.first_unit[last] * workspace.stride
    while first < end:
        rows = 1
        while first + rows < end and task.members[first + rows] == task.members[first]:
            rows += 1
        weights = task.weights + task.members[first] * task.layout.weights
        block.rows = rows
        memcpy(block.row_indices, task.rows + first, rows * sizeof(int64_t))
        load_rows(&task.layout, workspace, block, task.inputs, 0, task.layout.sizes[0])
        for layer in range(last):
            propagate_forward(&task.layout, workspace, block, weights, layer, 0, task.layout.sizes[layer + 1])
        for j in range(task.layout.sizes[last]):
            for i in range(rows):
                task.out[j * task.count + first + i] = (
                    <double>heads[j * workspace.stride + i] + weights[task.layout.bias[last - 1] + j])
        first += rows


def compute_head_outputs(ThreadTeam team not None, sizes, const float[:, ::1] weights not None,
                         const float[:, ::1] inputs not None, const int64_t[::1] rows not None,
                         const int64_t[::1] members not None):
    """Return heads x pairs, for pairs of a row and a member. It is fastest when they are sorted by member."""
    cdef EvaluationContext task
    task.layout, task.count, task.out_of_memory = build_layout(sizes), rows.shape[0], False
    if (weights.shape[1], inputs.shape[1], members.shape[0]) != (task.layout.weights, sizes[0], task.count):
        raise ValueError(
            f"weights, inputs and members have the lengths {weights.shape[1]}, {inputs.shape[1]} and "
            f"{members.shape[0]}, expected {task.layout.weights}, {sizes[0]} and {task.count}."
        )
    result = np.empty((task.layout.sizes[task.layout.layer_count], task.count))
    cdef double[:, ::1] out = result
    task.weights, task.inputs, task.out = &weights[0, 0], &inputs[0, 0], &out[0, 0]
    task.rows, task.members = &rows[0], &members[0]
    cdef unsigned char[::1] workspaces = np.zeros(team.team.size * sizeof(NetworkWorkspace), np.uint8)
    task.workspaces = <NetworkWorkspace*>&workspaces[0]
    with nogil:
        run_tasks(&team.team, _evaluate_pairs, &task, divide_rounding_up(task.count, BLOCK_ROWS))
    for worker in range(team.team.size):
        free_aligned(task.workspaces[worker].memory)
    team.raise_if_stopped()
    if task.out_of_memory:
        raise MemoryError
    return result
