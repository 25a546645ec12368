"""Train an ensemble of multilayer perceptrons by Adam.

Layers are divided into fixed slices of units. No sum crosses a slice, so the result is bitwise identical on any number
of threads.
"""

from libc.math cimport INFINITY, fabs, pow, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

import math

import numpy as np

from probreg._core.families.family cimport Derivatives, Family, FamilyBlock, Kernel, evaluate_family
from probreg._core.neural.network cimport (
    BLOCK_ROWS, MAX_BLOCK_COUNT, MAX_PART_COUNT, AdamStep, NetworkLayout, NetworkWorkspace, RowBlock, build_layout,
    compute_row_stride, get_transposed_matrix, load_rows, open_workspace, propagate_backward, propagate_forward,
)
from probreg._core.runtime.blocks cimport PRODUCT_ADD, allocate_aligned, free_aligned, multiply_block, pad_row_count
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.local_tasks cimport run_local_tasks
from probreg._core.runtime.thread_team cimport (
    Task, Team, ThreadTeam, get_team_size, read_monotonic_clock, run_tasks, should_stop,
)

from probreg._core.neural.network import allocate_aligned_zeros


cdef enum:
    SLICE_UNITS = 64
    MIN_SLICE_UNITS = 16
    MIN_PART_WEIGHTS = 4096
    MAX_BLOCK_UNITS = 65536  # in all the blocks that are trained together, which bounds their memory
    MIN_SLICED_WEIGHT_COUNT = 50000  # below this, the weights fit in the cache and one thread is faster
    MIN_SHARED_WORK = 3000000  # weights times rows of a batch

cdef double MOMENTUM = 0.9
cdef double SQUARE_MOMENTUM = 0.99
# Gradient clipping: a batch's norm is at most this multiple of the running mean, which limits the effect of outliers.
cdef double CLIP_RATIO = 3
# Head gradients outside this range would overflow, or underflow slowly, in float32.
cdef double MAX_DELTA = 1e12
cdef double MIN_DELTA = 1e-12
# On a loaded machine, threads that synchronize at every layer mostly wait. After MAX_LAG_SECONDS of such delay, each
# member trains on one thread for BACKOFF_RATIO times the delay.
MAX_LAG_SECONDS = 0.02
cdef double BACKOFF_RATIO = 20


cdef struct Member:
    float* weights
    float* average
    float* mean
    float* square
    int64_t* row_indices
    Py_ssize_t rows, position
    uint64_t random_state
    double mean_gradient_norm


cdef struct MemberState:
    Member member  # a copy, so that threads share no cache line
    NetworkWorkspace workspace
    AdamStep adam
    bint has_valid_gradient


cdef struct TrainingContext:
    NetworkLayout layout
    Family family
    Team* team
    double max_lag
    Member* members
    MemberState* states  # one for each member, but only those of simultaneous members open their workspace
    const float* inputs
    const double* y
    Py_ssize_t y_columns  # the outputs, and then any bounds of censoring
    const double* weight
    const double* size
    const double* offset  # of the first predictor
    const double* head_parameters  # for each predictor: origin, unit, lower and upper bound
    const double* learning_rates
    Py_ssize_t batch_size, blocks, steps, shared_steps, steps_done
    Py_ssize_t member_count, range_count, first_task, task_count  # each member's steps form `range_count` ranges
    double weight_decay, averaging_fraction
    double serial_step_seconds, backoff_deadline
    bint out_of_memory


cdef inline uint64_t _generate_random(uint64_t* state) noexcept nogil:
    # SplitMix64
    state[0] += 0x9e3779b97f4a7c15ULL
    cdef uint64_t z = (state[0] ^ (state[0] >> 30)) * 0xbf58476d1ce4e5b9ULL
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL
    return z ^ (z >> 31)


cdef void _draw_rows(Member* member, Py_ssize_t count, int64_t* rows) noexcept nogil:
    # A Fisher-Yates shuffle, done incrementally. A batch may span two epochs.
    cdef Py_ssize_t i, drawn_index
    for i in range(count):
        drawn_index = _generate_random(&member.random_state) % <uint64_t>(member.rows - member.position)
        drawn_index += member.position
        rows[i] = member.row_indices[drawn_index]
        member.row_indices[drawn_index] = member.row_indices[member.position]
        member.row_indices[member.position] = rows[i]
        member.position = member.position + 1 if member.position + 1 < member.rows else 0


cdef inline const double* _gather_rows(const double* values, Py_ssize_t step, const int64_t* row_indices,
                                       Py_ssize_t rows, double* column) noexcept nogil:
    cdef Py_ssize_t i
    if values == NULL:
        return NULL
    for i in range(rows):
        column[i] = values[row_indices[i] * step]
    return column


cdef void _compute_head_deltas(const TrainingContext* training, const NetworkWorkspace* workspace,
                               const RowBlock* block, const float* weights) noexcept nogil:
    cdef const int64_t* row_indices = block.row_indices
    cdef Py_ssize_t count = block.rows
    cdef Py_ssize_t head_count = training.family.predictors, outputs = training.y_columns, i, j
    cdef Py_ssize_t stride = workspace.stride
    cdef Py_ssize_t first = training.layout.first_unit[training.layout.layer_count] * stride
    cdef const float* bias = weights + training.layout.bias[training.layout.layer_count - 1]
    cdef double* predictor = workspace.columns
    cdef double* score = predictor + head_count * stride
    cdef double* y = score + head_count * stride
    cdef const double* head
    cdef double origin, unit, low, high, value, delta
    for j in range(outputs):
        _gather_rows(training.y + j, outputs, row_indices, count, y + j * stride)
    for j in range(head_count):
        head = training.head_parameters + 4 * j
        origin, unit, low, high = head[0], head[1], head[2], head[3]
        for i in range(count):
            value = origin + unit * (<double>block.values[first + j * stride + i] + bias[j])
            predictor[j * stride + i] = min(max(value, low), high)
    if training.offset:
        for i in range(count):
            predictor[i] += training.offset[row_indices[i]]
    cdef const double* weight = _gather_rows(training.weight, 1, row_indices, count, y + outputs * stride)
    cdef const double* size = _gather_rows(training.size, 1, row_indices, count, y + (outputs + 1) * stride)
    cdef FamilyBlock rows = FamilyBlock(count, stride, y, predictor, weight, size)
    cdef Derivatives out = Derivatives(NULL, score, NULL, 0, NULL)
    evaluate_family(&training.family, &rows, &out)
    for j in range(head_count):
        head = training.head_parameters + 4 * j
        origin, unit, low, high = head[0], head[1], head[2], head[3]
        for i in range(pad_row_count(count)):
            value = origin + unit * (<double>block.values[first + j * stride + i] + bias[j])
            delta = -unit * score[j * stride + i]
            if not fabs(delta) > MIN_DELTA or (value <= low and delta > 0) or (value >= high and delta < 0):
                delta = 0
            block.deltas[first + j * stride + i] = min(max(delta, -MAX_DELTA), MAX_DELTA)


cdef struct StepContext:
    # The progress of members that train synchronously. Each has `slices` tasks.
    const TrainingContext* training
    Team* team
    MemberState* states
    Py_ssize_t count, slices, slice_units, rows_done, rows
    int layer


cdef inline void _run_slices(StepContext* group, Task task, Py_ssize_t slices) noexcept nogil:
    group.slices = slices
    run_local_tasks(group.team, task, group, group.count * slices)


cdef void _run_unit_slices(StepContext* group, Task task, Py_ssize_t units, Py_ssize_t parts) noexcept nogil:
    """Run `parts` tasks for each slice. Use narrower slices if some threads would have none: no sum changes order."""
    group.slice_units = SLICE_UNITS
    while (group.slice_units > MIN_SLICE_UNITS
           and group.count * parts * divide_rounding_up(units, group.slice_units) < get_team_size(group.team)):
        group.slice_units //= 2
    _run_slices(group, task, parts * divide_rounding_up(units, group.slice_units))


cdef void _start_batch_rows(const StepContext* group, MemberState* state) noexcept nogil:
    cdef const NetworkLayout* layout = &group.training.layout
    cdef RowBlock* block
    cdef Py_ssize_t layer, block_index
    for layer in range(0 if group.rows_done else layout.layer_count):
        memset(state.workspace.gradient + layout.bias[layer], 0, layout.sizes[layer + 1] * sizeof(float))
    for block_index in range(divide_rounding_up(group.rows, BLOCK_ROWS)):
        block = &state.workspace.blocks[block_index]
        block.rows = min(<Py_ssize_t>BLOCK_ROWS, group.rows - block_index * BLOCK_ROWS)
        _draw_rows(&state.member, block.rows, block.row_indices)


cdef void _load_feature_slice(void* context, Py_ssize_t index, int worker) noexcept nogil:
    # A slice has one task for each block of rows.
    cdef const StepContext* group = <StepContext*>context
    cdef const NetworkLayout* layout = &group.training.layout
    cdef const NetworkWorkspace* workspace = &group.states[index // group.slices].workspace
    cdef Py_ssize_t task = index % group.slices, block_count = divide_rounding_up(group.rows, BLOCK_ROWS)
    cdef Py_ssize_t first = task // block_count * group.slice_units
    load_rows(layout, workspace, &workspace.blocks[task % block_count], group.training.inputs, first,
              min(group.slice_units, layout.sizes[0] - first))


cdef void _propagate_slice_forward(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const StepContext* group = <StepContext*>context
    cdef const MemberState* state = group.states + index // group.slices
    cdef Py_ssize_t first = index % group.slices * group.slice_units, block_index
    cdef Py_ssize_t units = min(group.slice_units, group.training.layout.sizes[group.layer + 1] - first)
    for block_index in range(divide_rounding_up(group.rows, BLOCK_ROWS)):
        propagate_forward(&group.training.layout, &state.workspace, &state.workspace.blocks[block_index],
                          state.member.weights, group.layer, first, units)


cdef void _compute_output_gradient(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const StepContext* group = <StepContext*>context
    cdef const NetworkLayout* layout = &group.training.layout
    cdef const NetworkWorkspace* workspace = &group.states[index].workspace
    cdef Py_ssize_t head_start = layout.first_unit[layout.layer_count] * workspace.stride, block_index
    for block_index in range(divide_rounding_up(group.rows, BLOCK_ROWS)):
        _compute_head_deltas(group.training, workspace, &workspace.blocks[block_index],
                             group.states[index].member.weights)
        workspace.kernels.apply_chain_rule(pad_row_count(workspace.blocks[block_index].rows), workspace.stride,
                                           layout.sizes[layout.layer_count], NULL,
                                           workspace.blocks[block_index].deltas + head_start,
                                           workspace.gradient + layout.bias[layout.layer_count - 1])


cdef void _add_gradient(const StepContext* group, const NetworkWorkspace* workspace, Py_ssize_t first_unit,
                        Py_ssize_t units, Py_ssize_t first_input, Py_ssize_t inputs) noexcept nogil:
    """Add the gradient of the current layer's weights between these units and inputs."""
    cdef const NetworkLayout* layout = &group.training.layout
    cdef int layer = group.layer
    cdef Py_ssize_t length = compute_row_stride(layout.sizes[layer]), block_index
    cdef const RowBlock* block
    for block_index in range(divide_rounding_up(group.rows, BLOCK_ROWS)):
        block = &workspace.blocks[block_index]
        multiply_block(inputs, length, <const float*>block.row_major + layout.row_major[layer] + first_input,
                       block.rows,
                       <const float*>block.deltas + (layout.first_unit[layer + 1] + first_unit) * workspace.stride,
                       workspace.stride, workspace.gradient + layout.matrix[layer] + first_unit * length + first_input,
                       units, PRODUCT_ADD if group.rows_done + block_index else 0)


cdef void _propagate_slice_backward(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const StepContext* group = <StepContext*>context
    cdef const NetworkLayout* layout = &group.training.layout
    cdef const MemberState* state = group.states + index // group.slices
    cdef const NetworkWorkspace* workspace = &state.workspace
    cdef int layer = group.layer
    cdef Py_ssize_t first = index % group.slices * group.slice_units, units = layout.sizes[layer + 1], block_index
    cdef Py_ssize_t inputs = min(group.slice_units, layout.sizes[layer] - first)
    if not group.rows_done:
        workspace.kernels.transpose_matrix(units, inputs, state.member.weights + layout.matrix[layer] + first,
                                           compute_row_stride(layout.sizes[layer]),
                                           get_transposed_matrix(layout, workspace, layer, first),
                                           compute_row_stride(units))
    for block_index in range(divide_rounding_up(group.rows, BLOCK_ROWS)):
        propagate_backward(layout, workspace, &workspace.blocks[block_index], layer, first, inputs)
    if layer == layout.layer_count - 1:
        # The heads are too few for tasks of their own.
        _add_gradient(group, workspace, 0, units, first, inputs)


cdef void _add_slice_gradient(void* context, Py_ssize_t index, int worker) noexcept nogil:
    # A slice of units has one task for each SLICE_UNITS inputs.
    cdef const StepContext* group = <StepContext*>context
    cdef const NetworkLayout* layout = &group.training.layout
    cdef const NetworkWorkspace* workspace = &group.states[index // group.slices].workspace
    cdef int layer = group.layer
    cdef Py_ssize_t task = index % group.slices, parts = divide_rounding_up(layout.sizes[layer], SLICE_UNITS)
    cdef Py_ssize_t first_unit = task // parts * group.slice_units, first_input = task % parts * SLICE_UNITS
    _add_gradient(group, workspace, first_unit, min(group.slice_units, layout.sizes[layer + 1] - first_unit),
                  first_input, min(<Py_ssize_t>SLICE_UNITS, layout.sizes[layer] - first_input))


cdef void _compute_gradients(StepContext* group) noexcept nogil:
    cdef const NetworkLayout* layout = &group.training.layout
    cdef int layer
    cdef Py_ssize_t index
    group.rows_done = 0
    while group.rows_done < group.training.batch_size:
        group.rows = min(group.training.blocks * BLOCK_ROWS, group.training.batch_size - group.rows_done)
        for index in range(group.count):
            _start_batch_rows(group, group.states + index)
        _run_unit_slices(group, _load_feature_slice, layout.sizes[0], divide_rounding_up(group.rows, BLOCK_ROWS))
        for layer in range(layout.layer_count):
            group.layer = layer
            _run_unit_slices(group, _propagate_slice_forward, layout.sizes[layer + 1], 1)
        _run_slices(group, _compute_output_gradient, 1)
        for layer in range(layout.layer_count - 1, -1, -1):
            group.layer = layer
            if layer == 0 or layer < layout.layer_count - 1:
                _run_unit_slices(group, _add_slice_gradient, layout.sizes[layer + 1],
                                 divide_rounding_up(layout.sizes[layer], SLICE_UNITS))
            if layer:
                _run_unit_slices(group, _propagate_slice_backward, layout.sizes[layer], 1)
        group.rows_done += group.rows


cdef inline Py_ssize_t _count_parts(const NetworkLayout* layout) noexcept nogil:
    return min(max(layout.weights // MIN_PART_WEIGHTS, 1), <Py_ssize_t>MAX_PART_COUNT)


cdef inline Py_ssize_t _find_part_start(const NetworkLayout* layout, int layer, Py_ssize_t part) noexcept nogil:
    """A part has the same fraction of every layer's weights, so that one thread keeps the same units in its cache."""
    cdef Py_ssize_t size = layout.bias[layer] + pad_row_count(layout.sizes[layer + 1]) - layout.matrix[layer]
    return layout.matrix[layer] + pad_row_count(size * part // _count_parts(layout))


cdef void _sum_part_squares(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const StepContext* group = <StepContext*>context
    cdef const NetworkLayout* layout = &group.training.layout
    cdef const NetworkWorkspace* workspace = &group.states[index // group.slices].workspace
    cdef Py_ssize_t part = index % group.slices, first, layer
    cdef float total = 0
    for layer in range(layout.layer_count):
        first = _find_part_start(layout, layer, part)
        total += workspace.kernels.sum_squares(_find_part_start(layout, layer, part + 1) - first,
                                               workspace.gradient + first)
    workspace.sums_of_squares[part] = total


cdef void _prepare_adam_step(const TrainingContext* training, MemberState* state, Py_ssize_t index) noexcept nogil:
    cdef Member* member = &state.member
    cdef double step = training.steps_done + index + 1, rate = training.learning_rates[index], sums_of_squares = 0
    cdef Py_ssize_t part
    for part in range(_count_parts(&training.layout)):
        sums_of_squares += state.workspace.sums_of_squares[part]
    cdef double norm = sqrt(sums_of_squares)
    state.has_valid_gradient = 0 < norm < INFINITY
    if not state.has_valid_gradient:
        return
    if member.mean_gradient_norm == 0:
        member.mean_gradient_norm = norm
    cdef double clipped_norm = min(norm, CLIP_RATIO * member.mean_gradient_norm)
    member.mean_gradient_norm += 0.05 * (clipped_norm - member.mean_gradient_norm)
    state.adam = AdamStep(
        gradient_scale=clipped_norm / norm / training.batch_size,
        momentum=MOMENTUM,
        square_momentum=SQUARE_MOMENTUM,
        square_correction=1 / (1 - pow(SQUARE_MOMENTUM, step)),
        rate=rate / (1 - pow(MOMENTUM, step)),
        decay_factor=max(1 - rate * training.weight_decay, 0.0),
        average_rate=1 / (1 + training.averaging_fraction * (step - 1)),
    )


cdef void _update_part(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const StepContext* group = <StepContext*>context
    cdef const MemberState* state = group.states + index // group.slices
    cdef const Member* member = &state.member
    cdef const NetworkLayout* layout = &group.training.layout
    cdef Py_ssize_t part = index % group.slices, first, layer
    for layer in range(layout.layer_count if state.has_valid_gradient else 0):
        first = _find_part_start(layout, layer, part)
        state.workspace.kernels.apply_adam_step(
            _find_part_start(layout, layer, part + 1) - first, state.adam, state.workspace.gradient + first,
            member.mean + first, member.square + first, member.weights + first, member.average + first)


cdef void _take_step(StepContext* group, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t parts = _count_parts(&group.training.layout), index
    _compute_gradients(group)
    _run_slices(group, _sum_part_squares, parts)
    for index in range(group.count):
        _prepare_adam_step(group.training, group.states + index, step)
    _run_slices(group, _update_part, parts)


cdef double _take_shared_step(TrainingContext* training, StepContext* group, Py_ssize_t step) noexcept nogil:
    # Returns the delay relative to one member on each thread. The first step runs serially, to measure that time.
    cdef double start = read_monotonic_clock()
    group.team = training.team if training.serial_step_seconds else NULL
    _take_step(group, step)
    if group.team == NULL:
        training.serial_step_seconds = (read_monotonic_clock() - start) / group.count
        return 0
    return read_monotonic_clock() - start - training.serial_step_seconds


cdef Py_ssize_t _train_synchronously(TrainingContext* training, bint is_shared, Member* members, MemberState* states,
                                     Py_ssize_t count, Py_ssize_t step, Py_ssize_t end_step) noexcept nogil:
    # Returns the step reached, which is below `end_step` if `is_shared` and the threads' delay is too large.
    cdef StepContext group = StepContext(training=training, team=NULL, states=states, count=count, slices=0,
                                         slice_units=0, rows_done=0, rows=0, layer=0)
    cdef Py_ssize_t columns = 2 * training.family.predictors + training.y_columns + 2, index
    cdef double lag = 0
    for index in range(count):
        states[index].member = members[index]
        if states[index].workspace.memory == NULL and not open_workspace(&states[index].workspace, &training.layout,
                                                                         training.blocks, columns):
            training.out_of_memory = True
    while step < end_step and lag < training.max_lag and not training.out_of_memory and not should_stop(training.team):
        if is_shared:
            lag = max(lag + _take_shared_step(training, &group, step), 0.0)
        else:
            _take_step(&group, step)
        step += 1
    if lag >= training.max_lag:
        training.backoff_deadline = read_monotonic_clock() + BACKOFF_RATIO * lag
    for index in range(count):
        members[index] = states[index].member
    return step


cdef void _train_step_range(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef TrainingContext* training = <TrainingContext*>context
    cdef Py_ssize_t task = training.first_task + index, range_index = task // training.member_count
    cdef Py_ssize_t remaining_steps = training.steps - training.shared_steps
    _train_synchronously(training, False, training.members + task % training.member_count,
                         training.states + (index if training.task_count <= training.team.size else worker), 1,
                         training.shared_steps + remaining_steps * range_index // training.range_count,
                         training.shared_steps + remaining_steps * (range_index + 1) // training.range_count)


cdef void _train_members_independently(TrainingContext* training):
    # Six members on four threads take three rounds of half the steps, not two rounds of all with two threads idle.
    cdef Py_ssize_t count = training.member_count, threads = min(training.team.size, count)
    training.range_count, training.first_task = threads // math.gcd(count, threads), 0
    training.task_count = count if training.range_count == 1 else threads
    with nogil:
        while training.first_task < training.range_count * count:
            run_tasks(training.team, _train_step_range, training, training.task_count)
            training.first_task += training.task_count


cdef class Trainer:
    """Adam's state for every member. `average` is a running mean of the weights over the most recent steps.

    `head_parameters` is read at each step, so the caller may change it between calls.
    """

    cdef TrainingContext training
    cdef object arrays
    cdef readonly object average

    def __cinit__(self, Kernel kernel not None, sizes, weights, *, const float[:, ::1] inputs not None,
                  const double[:, ::1] y not None, const double[::1] weight=None, const double[::1] size=None,
                  const double[::1] offset=None, const double[:, ::1] head_parameters not None, member_rows, seeds,
                  Py_ssize_t batch_size, double weight_decay, double averaging_fraction):
        cdef TrainingContext* training = &self.training
        cdef Py_ssize_t count = len(member_rows), index
        training.layout, training.family = build_layout(sizes), kernel.family
        if (inputs.shape[1], head_parameters.shape[0], head_parameters.shape[1], y.shape[0]) != (
                sizes[0], training.family.predictors, 4, inputs.shape[0]
        ) or y.shape[1] < training.family.outputs or sizes[len(sizes) - 1] != training.family.predictors:
            raise ValueError(f"The shapes of inputs, y and head_parameters do not match the family and sizes={sizes}.")
        state = allocate_aligned_zeros(4 * count, training.layout.weights).reshape(4, count, -1)
        state[:2] = weights
        orders = [np.array(rows, np.int64) for rows in member_rows]
        self.average, self.arrays = state[1], (kernel, inputs, y, weight, size, offset, head_parameters, orders)
        training.members = <Member*>allocate_aligned(count * sizeof(Member))
        training.states = <MemberState*>calloc(count, sizeof(MemberState))
        if training.members == NULL or training.states == NULL:
            raise MemoryError
        cdef float[:, :, ::1] vectors = state
        cdef int64_t[::1] row_indices
        for index in range(count):
            row_indices = orders[index]
            training.members[index] = Member(
                weights=&vectors[0, index, 0], average=&vectors[1, index, 0], mean=&vectors[2, index, 0],
                square=&vectors[3, index, 0], row_indices=&row_indices[0], rows=row_indices.shape[0], position=0,
                random_state=seeds[index], mean_gradient_norm=0)
        training.inputs, training.y, training.head_parameters = &inputs[0, 0], &y[0, 0], &head_parameters[0, 0]
        training.y_columns = y.shape[1]
        training.weight = NULL if weight is None else &weight[0]
        training.size = NULL if size is None else &size[0]
        training.offset = NULL if offset is None else &offset[0]
        training.batch_size, training.weight_decay = batch_size, weight_decay
        training.averaging_fraction = averaging_fraction
        training.member_count, training.blocks = count, 1
        if training.layout.weights >= MIN_SLICED_WEIGHT_COUNT:
            training.blocks = max(MAX_BLOCK_UNITS // training.layout.first_unit[training.layout.layer_count + 1], 1)
            training.blocks = min(training.blocks, divide_rounding_up(batch_size, BLOCK_ROWS),
                                  <Py_ssize_t>MAX_BLOCK_COUNT)

    def __dealloc__(self):
        for index in range(self.training.member_count):
            free_aligned(self.training.states[index].workspace.memory)
        free(self.training.states)
        free_aligned(self.training.members)

    def train(self, ThreadTeam team not None, const double[::1] learning_rates not None):
        """Take one step with each learning rate."""
        cdef TrainingContext* training = &self.training
        cdef Py_ssize_t weights = training.layout.weights, rows = min(training.batch_size, training.blocks * BLOCK_ROWS)
        training.team, training.learning_rates, training.steps = &team.team, &learning_rates[0], learning_rates.shape[0]
        training.shared_steps, training.max_lag = 0, MAX_LAG_SECONDS
        cdef bint is_wide = weights >= MIN_SLICED_WEIGHT_COUNT and weights * rows >= MIN_SHARED_WORK
        if is_wide and training.member_count < team.team.size and read_monotonic_clock() >= training.backoff_deadline:
            with nogil:
                training.shared_steps = _train_synchronously(training, True, training.members, training.states,
                                                             training.member_count, 0, training.steps)
        if training.shared_steps < training.steps:
            _train_members_independently(training)
        training.steps_done += learning_rates.shape[0]
        self.arrays[0].raise_if_failed()
        team.raise_if_stopped()
        if training.out_of_memory:
            raise MemoryError
