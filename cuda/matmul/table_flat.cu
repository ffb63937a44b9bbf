/* NF4 and FP4 whose blocks cross row ends, or are nested and only 32 long. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(FlatTable)
