/* Signed INT4. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<SignedCodes<4>, true>)
