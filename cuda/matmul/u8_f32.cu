/* INT8, signed or not, with scales that f16 cannot hold. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<UnsignedCodes<8>, false>)
