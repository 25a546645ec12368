# In small samples the likelihood has several maxima in df, or rises until the scatter degenerates. The estimate then
# comes from fits at fixed df = ..., 4, 2, 1, with bisection toward the first df at which the fit fails.

from libc.math cimport INFINITY, sqrt


cdef enum:
    # A fit on the grid that needs more iterations than this is degenerate, or nearly so.
    GRID_MAX_ITER = 150
    GRID_MAX_BISECTIONS = 2
    # An estimate above this may be a local maximum, with a higher one at a small df.
    LIGHT_TAIL_DF = 10
    # From this many outputs on, a fit is too costly to repeat without a sign that its maximum is only local.
    MANY_OUTPUTS = 8


cdef struct DfGrid:
    double df  # the next to fit, or 0 at the end
    double best_df, best_objective  # best_df is 0 until a fit converges
    double converged_df, failed_df
    int bisection_count


cdef inline bint needs_df_grid(double df, bint has_failed, bint is_penalized, double output_count) noexcept nogil:
    """Return True if a small sample's first estimate, `df`, must be compared with the fits on the grid."""
    if has_failed:
        return True
    if output_count >= MANY_OUTPUTS:
        return df > max(<double>LIGHT_TAIL_DF, output_count / 4)
    return not is_penalized


cdef inline DfGrid create_df_grid(double output_count, double pole) noexcept nogil:
    cdef DfGrid grid = DfGrid(8, 0, -INFINITY, 0, 0, 0)
    while grid.df < max(output_count / 4, 2 * pole):
        grid.df *= 2
    return grid


cdef inline void advance_df_grid(DfGrid* grid, double objective) noexcept nogil:
    """Record the objective of the fit at `grid.df`, which is -inf if it failed, and choose the next df."""
    if objective > grid.best_objective:
        grid.best_df, grid.best_objective = grid.df, objective
    if objective > -INFINITY:
        grid.converged_df = grid.df
    else:
        grid.failed_df = grid.df
    grid.df = sqrt(grid.converged_df * grid.failed_df) if grid.failed_df else grid.df / 2
    grid.bisection_count += grid.failed_df > 0
    if grid.df < 1 or grid.bisection_count > GRID_MAX_BISECTIONS:
        grid.df = 0
