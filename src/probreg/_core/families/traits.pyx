"""Describe a family to Newton's method by the shape of its loss."""

from probreg._core.families.family cimport (
    LINK_IDENTITY, LINK_INVERSE, LINK_LOG, LINK_SQRT, FamilyProperties, get_family_properties, is_quadratic,
    is_unit_free_link,
)


cdef LossTraits compute_loss_traits(const Family* family) noexcept nogil:
    cdef const FamilyProperties* properties = get_family_properties(family)
    cdef int link = family.link
    cdef bint reaches_zero = link == LINK_IDENTITY or link == LINK_SQRT
    cdef LossTraits traits
    traits.quadratic = is_quadratic(family)
    traits.deviance = not family.distributional and not properties.is_user_defined
    traits.is_canonical = not family.distributional and (properties.is_categorical or link == properties.canonical_link)
    traits.is_unit_free = traits.deviance and is_unit_free_link(link)
    traits.has_plateau = properties.is_gaussian and traits.is_unit_free
    # A censored family has its own `evaluate`. A level whose rows are all censored on one side separates.
    traits.can_separate = properties.is_user_defined or family.evaluate != NULL or traits.has_plateau or (
        properties.has_mass_at_zero and not reaches_zero
    )
    traits.has_boundary = traits.deviance and properties.has_mass_at_zero and (
        reaches_zero or (properties.has_trials and link in (LINK_LOG, LINK_INVERSE))
    )
    traits.has_exponential_loss = traits.is_unit_free and not (traits.has_boundary or traits.has_plateau
                                                               or properties.has_bounded_loss)
    return traits
