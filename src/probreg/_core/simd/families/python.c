/* The families that users write in Python. family.pyx evaluates them, since that needs the interpreter. */
#include "family_inline.h"

static const FamilyProperties properties = {.name = "python", .canonical_link = LINK_IDENTITY, .is_user_defined = 1};

const FamilyKernel VARIANT(python_kernel) = {&properties, is_finite_response};
