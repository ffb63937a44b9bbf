/* rmsnorm on the emulator against its twin. */
#include "fuzz/support/differential.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    return fuzz_differential(&t4_op_rmsnorm, bytes, size);
}
