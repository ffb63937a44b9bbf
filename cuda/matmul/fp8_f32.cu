/* FP8 E4M3 with scales that f16 cannot hold. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<Fp8Codes, false>)
