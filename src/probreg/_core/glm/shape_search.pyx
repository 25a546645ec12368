"""The dispersion and power of a family at given coefficients, for iterations that Python drives."""

from probreg._core.families.family cimport Family, Kernel, get_family_properties, get_loss_scale, is_quadratic
from probreg._core.families.family_shape cimport FamilySummary, fit_shape
from probreg._core.glm.pass_source cimport PASS_SUMMARY, LossSource, PassRequest, PassSource
from probreg._core.runtime.status cimport STATUS_NO_MEMORY
from probreg._core.runtime.thread_team cimport Team, ThreadTeam


cdef struct SummaryContext:
    const LossSource* source
    Team* team
    const double* coef


cdef int _run_summary_pass(void* argument, const Family* family, int estimate, double* sums) noexcept nogil:
    cdef const SummaryContext* context = <SummaryContext*>argument
    cdef PassRequest request = PassRequest(
        kind=PASS_SUMMARY, family=family, coef=context.coef, expected=False, use_float32=False, subsample_stride=1,
        working_set=NULL, order=0, estimate=estimate, smoothing=0, smoothing_target=0, is_constant=False,
        is_intermediate=False, loss_constants=NULL
    )
    return context.source.run(context.source.context, context.team, &request, sums)


cdef class ShapeSearch:
    """The present shape parameters of the family of `kernel`. `estimate` holds the flags of those that are free."""

    cdef readonly Kernel kernel
    cdef readonly int estimate
    cdef Family family
    cdef bint is_warm

    def __init__(self, Kernel kernel not None, int estimate):
        self.kernel, self.estimate, self.family = kernel, estimate, kernel.family

    @property
    def shape(self):
        """The `shape` argument of a pass."""
        return self.family.dispersion, self.family.power

    @property
    def loss_scale(self):
        """The divisor of the loss in the log-likelihood."""
        return get_loss_scale(&self.family)

    @property
    def has_scale_dispersion(self):
        return not self.family.distributional and get_family_properties(&self.family).has_scale_dispersion

    @property
    def has_precision_weights(self):
        return self.family.has_precision_weights

    @property
    def is_quadratic(self):
        return is_quadratic(&self.family)

    def fit(self, ThreadTeam team not None, PassSource source not None, const double[::1] coef not None):
        """Set the free parameters to their maximum-likelihood values at `coef`, and return the deviance."""
        if coef.shape[0] != source.source.size or self.family.predictors != source.source.predictors:
            raise ValueError(f"coef has {coef.shape[0]} values, expected {source.source.size} for this kernel.")
        cdef SummaryContext context = SummaryContext(&source.source, &team.team, &coef[0])
        cdef FamilySummary summary
        cdef int status
        with nogil:
            status = fit_shape(&self.family, self.estimate, self.is_warm, _run_summary_pass, &context, &summary)
        if status == STATUS_NO_MEMORY:
            raise MemoryError
        team.raise_if_stopped()
        self.kernel.raise_if_failed()
        self.is_warm = True
        return summary.deviance
