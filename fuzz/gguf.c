/* Any bytes as a .gguf file: its header, and then every layer that it holds. */
#include "fuzz/support/checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_checkpoint_file("model.gguf", bytes, size);
    return 0;
}
