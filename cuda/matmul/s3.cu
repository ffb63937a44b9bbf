/* Signed INT3. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<SignedCodes<3>, true>)
