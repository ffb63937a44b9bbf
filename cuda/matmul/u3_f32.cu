/* INT3, signed or not, with scales that f16 cannot hold. */
#include "cuda/matmul/matmul.cuh"

DEFINE_MODULE(Grouped<UnsignedCodes<3>, false>)
