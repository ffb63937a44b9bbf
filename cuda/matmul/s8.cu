/* Signed INT8. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<SignedCodes<8>, true>)
