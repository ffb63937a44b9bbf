/* Any bytes as a .npy file. A matrix that it yields is quantised too. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/npy.h"
#include "t4twin/quantize.h"

/* Any array comes back from C order as it was stored. */
static void unpack_and_pack(const uint8_t *bytes, size_t size)
{
    t4_npy_layout layout;
    if (t4_npy_read_layout(bytes, size, &layout, NULL) != T4_OK || !layout.data_bytes)
        return;
    uint8_t *plain = malloc(layout.data_bytes), *stored = malloc(layout.data_bytes);
    t4_npy_unpack(&layout, bytes + layout.header_bytes, plain);
    t4_npy_pack(&layout, plain, stored);
    if (memcmp(stored, bytes + layout.header_bytes, layout.data_bytes) != 0) {
        fputs("FAIL npy: packing does not undo unpacking\n", stderr);
        abort();
    }
    free(plain);
    free(stored);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    unpack_and_pack(bytes, size);
    t4_array array;
    t4_error error;
    if (t4_npy_parse(bytes, size, &array, &error) != T4_OK)
        return 0;
    if (t4_array_check(&array, &error) != T4_OK) {
        fprintf(stderr, "FAIL npy: %s\n", error.message);
        abort();
    }
    uint8_t last = bytes[size - 1];
    t4_quantize_options options = {.format = (t4_format)((size + last % 16) % T4_FORMAT_COUNT),
                                   .group_size = (last >> 4 & 7) - 1,
                                   .nested = last >> 7};
    t4_weights *weights;
    if (t4_quantize(&array, &options, &weights, &error) == T4_OK)
        t4_weights_free(weights);
    t4_array_free(&array);
    return 0;
}
