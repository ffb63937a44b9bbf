/* GGUF Q6_K. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Q6K)
