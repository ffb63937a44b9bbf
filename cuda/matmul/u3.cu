/* INT3 with zero points. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<UnsignedCodes<3>, true>)
