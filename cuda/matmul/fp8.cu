/* FP8 E4M3. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<Fp8Codes, true>)
