/* The emulated kernels of dX = dY W against their twin. FORMAT=nf4 keeps to one weight format. */
#include "fuzz/support/differential.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    return fuzz_differential(&t4_op_matmul_backward_input, bytes, size);
}
