# probreg for compiled callers. Every function runs on the calling thread without the GIL, keeps no state, and may be
# called from many threads at once. The caller owns all memory, and dense results are row-major.

# The structs' C names hold this number too, so a module that was built for another version fails at import.
cdef enum:
    API_VERSION = 1


# A negative status means that there is no result. A positive one is a bit mask of warnings about a complete result.
cdef enum:
    OK = 0
    COLLINEAR = 1  # later features that earlier ones determine have the coefficient 0
    SEPARATED = 2  # a coefficient is infinite, and the result is the limiting fit
    SINGULAR_SCATTER = 4  # a normal fit's coefficients are valid, but it has no density
    NOT_CONVERGED = 8
    BAD_ARGUMENT = -1
    BAD_DATA = -2  # a NaN, an infinity or a value outside its domain, in a row with nonzero weight
    NO_MEMORY = -3
    TOO_LARGE = -4
    EXACT_FIT = -5  # no t fit exists, since the residuals have a singular covariance
    UNBOUNDED = -6  # no t fit exists, since the scatter tends to a singular matrix


cdef enum:
    ESTIMATE = -1  # in place of a df, a dispersion or a power
    ESTIMATE_MLE = -1000  # in place of the df of `fit_student_t`: as df="mle", where ESTIMATE is df="auto"


cdef enum:
    FLOAT64, FLOAT32


cdef enum:
    NORMAL, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN, TWEEDIE, NEGATIVE_BINOMIAL, MULTINOMIAL, STUDENT_T


cdef enum:
    IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE, SQRT


cdef struct Matrix "probreg_1_matrix":
    const void* data
    Py_ssize_t rows, columns
    Py_ssize_t row_stride, column_stride  # in bytes
    int cell  # FLOAT64 or FLOAT32


# The vectors have one value for each row of y, or are NULL.
cdef struct Data "probreg_1_data":
    Matrix X  # it may have no columns
    Matrix y  # binomial: proportions; multinomial: classes from 0
    const double* weights
    const double* size  # a GLM's exposure, or the binomial's trials
    Matrix offset  # no columns, or one for each of a GLM's predictors


# As in the Python functions.
cdef struct Options "probreg_1_options":
    bint fit_intercept
    double alpha, l1_ratio, tol
    int max_iter  # 0 for the method's default


cdef struct Family "probreg_1_family":
    int kind, link
    double dispersion, power, df
    Py_ssize_t classes
    # For `evaluate_family` only. The predictors give every parameter, as they always do for STUDENT_T.
    bint distributional


# Each array may be NULL. A multinomial's "outputs" are its classes, less the last one unless alpha > 0.
cdef struct Fit "probreg_1_fit":
    double* coef  # outputs x features
    double* intercept  # outputs
    double* scatter  # outputs x outputs; a GLM does not write it
    unsigned char* flags  # outputs x features: COLLINEAR and SEPARATED
    double loglik, df, dispersion, power, deviance  # NaN where the model has none
    int n_iter


# A normal or t distribution whose location is level + coef (x - centre).
cdef struct Law "probreg_1_law":
    const double* coef  # outputs x features
    const double* centre  # features, or NULL for zeros, which makes `level` the intercept
    const double* level  # outputs
    const double* scatter  # outputs x outputs, of which the lower triangle is read
    double df  # infinity for the normal distribution


# With r a row's residual, m its squared Mahalanobis distance and v = (1, x - centre, r). Each array may be NULL.
cdef struct Moments "probreg_1_moments":
    double* products  # a square of 1 + features + outputs: the sum of weight (df + outputs) / (df + m) v v'
    double* distances  # m for each row, and 0 where the weight is 0
    double weight_sum, loglik


# Each is times the row's weight, and each array may be NULL.
cdef struct Derivatives "probreg_1_derivatives":
    double* loss  # rows
    double* score  # rows x predictors: minus the gradient of the loss
    double* information  # for each row, the lower triangle by rows, or the diagonal
    bint expected, diagonal  # what `information` is to hold
    double total_loss


cdef int api_version() noexcept nogil
cdef const char* status_message(int status) noexcept nogil

cdef Options default_options() noexcept nogil

# The family's default link, with its dispersion, power and df to be estimated.
cdef Family default_family(int kind) noexcept nogil

# `options` may be NULL.
cdef int fit_normal(const Data* data, const Options* options, Fit* fit) noexcept nogil
cdef int fit_student_t(const Data* data, double df, const Options* options, Fit* fit) noexcept nogil
cdef int fit_glm(const Data* data, const Family* family, const Options* options, Fit* fit) noexcept nogil

cdef int weighted_moments(const Data* data, const Law* law, Moments* moments) noexcept nogil

# `data.X` holds the predictors, and there is no offset.
cdef int evaluate_family(const Data* data, const Family* family, Derivatives* derivatives) noexcept nogil


cdef inline Matrix row_major(const double* cells, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return Matrix(cells, rows, columns, columns * sizeof(double), sizeof(double), FLOAT64)


cdef inline Matrix column_major(const double* cells, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return Matrix(cells, rows, columns, sizeof(double), rows * sizeof(double), FLOAT64)


cdef inline Data plain_data(Matrix X, Matrix y) noexcept nogil:
    return Data(X, y, NULL, NULL, row_major(NULL, 0, 0))


cdef inline Fit fit_into(double* coef, double* intercept) noexcept nogil:
    return Fit(coef, intercept, NULL, NULL, 0, 0, 0, 0, 0, 0)
