/* NF4 and FP4. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Table)
