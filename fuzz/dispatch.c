/* The reader of dispatch tables. */
#include "lib/matmul/dispatch.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    t4_dispatch table;
    t4_dispatch_parse("fuzz", bytes, size, &table, &(t4_error){0});
    return 0;
}
