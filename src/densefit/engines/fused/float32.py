"""Numbers in float32. In a kernel, a plain Python number would widen the arithmetic to float64."""

import numpy as np

f32 = np.float32
ZERO = f32(0)
ONE = f32(1)
