# Weighted least squares by normal equations, repeated in better coordinates until they are well conditioned.

from probreg._core.elliptical.moment_pass cimport Basis, MomentRequest, MomentSource
from probreg._core.elliptical.row_gram_cache cimport RowGramCache
from probreg._core.linalg.factorization cimport TriangularFactor
from probreg._core.runtime.status cimport FIRST_SOLVER_STATUS
from probreg._core.runtime.thread_team cimport Team


cdef enum:
    STATUS_SINGULAR = FIRST_SOLVER_STATUS  # the least-squares residuals have a singular covariance
    STATUS_UNBOUNDED = FIRST_SOLVER_STATUS + 1  # a t fit's scatter tends to a singular matrix
    STATUS_STALE = FIRST_SOLVER_STATUS + 2  # `solve_moments` had to change the basis, so the pass must be run again


# A fit in the data's own units, in the caller's memory. The location is level + coef (x - centre).
cdef struct EllipticalEstimate:
    double* coef  # outputs x features
    double* centre
    double* level
    double* scatter  # outputs x outputs
    double* root  # its Cholesky factor, with 0 on the diagonal for a dependent output
    # With the intercept first, if there is one: the factor of the features' mean products, as in Information.
    double* information
    double* information_scale
    unsigned char* aliased
    # The previous window's cache, or NULL. A fit that cannot update it sets this to NULL.
    RowGramCache* gram_cache
    double df, loglik, weight_sum
    int n_iter


cdef struct Workspace:
    Team* team
    const MomentSource* source
    double alpha
    Basis basis  # the coordinates of the moments
    bint is_rank_final  # whether `dropped` is final
    unsigned char* dropped  # aliased features
    unsigned char* dependent  # outputs that have no residual of their own
    double* norms  # the root mean square of each shifted and scaled column
    double* sums
    # What `solve_moments` finds, in the basis's coordinates and for weights that sum to 1.
    TriangularFactor features, scatter
    double* residual_moments  # lower triangle
    double* step  # outputs x width
    double* whitened_step  # the step when the features are orthonormal
    # Rounding errors have grown by the squares of these.
    double feature_amplification, cancellation, scatter_amplification
    double* rounding_errors  # the squared rounding error of each column
    double* thresholds  # the same in the basis's coordinates
    double* row_factors
    double* scratch
    void* memory


# The workspace borrows the estimate's scatter and root. Close it whatever the status.
cdef int open_workspace(Workspace* work, Team* team, const MomentSource* source, bint intercept, double alpha,
                        EllipticalEstimate* estimate) noexcept nogil
cdef void close_workspace(Workspace* work) noexcept nogil

# Lays out a basis's matrices in `memory`, which holds count_basis_elements doubles.
cdef void assign_basis_buffers(Basis* basis, double* memory) noexcept nogil
cdef Py_ssize_t count_basis_elements(const Basis* basis) noexcept nogil

# Returns to the shifted and scaled columns, and resets the rank.
cdef void reset_basis(Workspace* work) noexcept nogil

# Solves for the moments in `sums`.
cdef int solve_moments(Workspace* work) noexcept nogil

# Runs the request in the workspace's basis, and solves, with iterative refinement.
# Clears `request.single` if float32 is not accurate enough.
cdef int solve_with_refinement(Workspace* work, MomentRequest* request) noexcept nogil

# Writes the basis in which the solution is zero, and optionally the identity, to `out`, which may be the workspace's.
cdef void update_basis(Workspace* work, Basis* out, bint features, bint scatter) noexcept nogil

cdef bint needs_feature_whitening(const Workspace* work) noexcept nogil

# The largest rounding error in z, if `basis` whitens the outputs. `includes_storage` adds the data's own rounding.
cdef double estimate_rounding_error(Workspace* work, const Basis* basis, bint includes_storage) noexcept nogil

# The log-determinant of a whitening basis's scatter, in the data's units.
cdef double compute_basis_log_det(const Basis* basis) noexcept nogil

# Writes the basis's `negative_coef` minus the solution's step.
cdef void add_step(const Workspace* work, double* negative_coef) noexcept nogil

cdef void write_root(Workspace* work, const TriangularFactor* factor, const double* units, double* root) noexcept nogil
