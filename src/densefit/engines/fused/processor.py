"""What the processor that Numba compiles for can do."""

import os

from numba.core import codegen, config

# Numba is asked, and not LLVM, because settings such as NUMBA_ENABLE_AVX=0 take features away.
if config.CPU_FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features().split(",")
else:
    _FEATURES = config.CPU_FEATURES.split(",")

if "+avx512f" in _FEATURES:
    _USUAL_LANES = 16
elif "+avx" in _FEATURES:
    _USUAL_LANES = 8
else:
    _USUAL_LANES = 4

# How many float32 numbers fit in a SIMD register. NEON and SSE have 4. LLVM can run any width on
# any processor, which lets the tests try them all.
LANES = int(os.environ.get("DENSEFIT_TEST_LANES", _USUAL_LANES))
VECTOR_BYTES = 4 * LANES
REGISTERS = 32 if LANES == 16 or "+neon" in _FEATURES else 16
HAS_BFLOAT16 = LANES == 16 and "+avx512bf16" in _FEATURES
# Intel's processors have the instruction too, but it is reported to be slower there than float32.
# Only AMD's have SSE4a, which therefore tells the two apart.
IS_BFLOAT16_QUICKER = HAS_BFLOAT16 and "+sse4a" in _FEATURES
