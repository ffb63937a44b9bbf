/* GGUF Q4_K. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Q4K)
