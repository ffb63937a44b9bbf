/* backward_silu on the emulator against its twin. */
#include "fuzz/support/differential.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    return fuzz_differential(&t4_op_backward_silu, bytes, size);
}
