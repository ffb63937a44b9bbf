/* INT4 with zero points. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<UnsignedCodes<4>, true>)
