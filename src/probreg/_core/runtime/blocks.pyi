import numpy as np

ELEMENT_TYPES: dict[np.dtype, int]
