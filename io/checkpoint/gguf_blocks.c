/* GGUF's quantised types. A tensor is an array of blocks, each with its own f16 scale. */
#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "io/checkpoint/layer.h"

/* f16 d, u8 qs[16]. Weight i is the low nibble of qs[i], weight i + 16 the high one, less 8. */
static void unpack_q4_0(const uint8_t *restrict block, int64_t index, t4_unpacked *out)
{
    uint8_t *restrict codes = out->codes + 32 * index;
    out->scales[index] = t4_load_float(block, T4_F16, 0);
    for (int i = 0; i < 16; i++) {
        codes[i] = (block[2 + i] & 15) ^ 8;
        codes[i + 16] = (block[2 + i] >> 4) ^ 8;
    }
}

/* f16 d, i8 qs[32]. */
static void unpack_q8_0(const uint8_t *restrict block, int64_t index, t4_unpacked *out)
{
    out->scales[index] = t4_load_float(block, T4_F16, 0);
    memcpy(out->codes + 32 * index, block + 2, 32);
}

/* f16 d, f16 dmin, u8 s[12], u8 qs[128]. The eight 6-bit scales and mins are in s: the first four
 * of each in the low bits of s[0..7], the rest in the nibbles of s[8..11] and the bits left over.
 */
static void unpack_q4_k(const uint8_t *restrict block, int64_t index, t4_unpacked *out)
{
    const uint8_t *s = block + 4, *qs = block + 16;
    uint8_t *restrict codes = out->codes + T4_SUPER_BLOCK * index;
    uint8_t *scales = out->scale_codes + 8 * index, *mins = out->min_codes + 8 * index;
    out->scales[index] = t4_load_float(block, T4_F16, 0);
    out->mins[index] = t4_load_float(block, T4_F16, 1);
    for (int j = 0; j < 4; j++) {
        scales[j] = s[j] & 63;
        mins[j] = s[j + 4] & 63;
        scales[j + 4] = (uint8_t)((s[j + 8] & 15) | s[j] >> 6 << 4);
        mins[j + 4] = (uint8_t)(s[j + 8] >> 4 | s[j + 4] >> 6 << 4);
    }
    for (int j = 0; j < 8; j++)
        for (int i = 0; i < 32; i++)
            codes[32 * j + i] = qs[j / 2 * 32 + i] >> j % 2 * 4 & 15;
}

/* u8 ql[128], u8 qh[64], i8 sc[16], f16 d. Each half has four runs of 32 weights. */
static void unpack_q6_k(const uint8_t *restrict block, int64_t index, t4_unpacked *out)
{
    uint8_t *restrict codes = out->codes + T4_SUPER_BLOCK * index;
    memcpy(out->scale_codes + 16 * index, block + 192, 16);
    out->scales[index] = t4_load_float(block + 208, T4_F16, 0);
    for (int half = 0; half < 2; half++) {
        for (int run = 0; run < 4; run++) {
            const uint8_t *low = block + 64 * half + run % 2 * 32, *high = block + 128 + 32 * half;
            for (int i = 0; i < 32; i++)
                codes[128 * half + 32 * run + i] =
                    (uint8_t)((low[i] >> run / 2 * 4 & 15) | (high[i] >> 2 * run & 3) << 4);
        }
    }
}

typedef struct block_type {
    const char *name;
    t4_format format;
    int weights;
    void (*unpack)(const uint8_t *restrict block, int64_t index, t4_unpacked *out);
} block_type;

static const block_type *find_type(const t4_tensor *tensor)
{
    static const block_type types[] = {
        {"Q4_0", T4_FORMAT_S4, 32, unpack_q4_0},
        {"Q8_0", T4_FORMAT_S8, 32, unpack_q8_0},
        {"Q4_K", T4_FORMAT_Q4_K, T4_SUPER_BLOCK, unpack_q4_k},
        {"Q6_K", T4_FORMAT_Q6_K, T4_SUPER_BLOCK, unpack_q6_k},
    };
    for (size_t i = 0; i < T4_COUNT(types); i++)
        if (t4_tensor_is(tensor, types[i].name))
            return &types[i];
    return NULL;
}

/* The rows of a stack of experts follow one another, as one tall matrix. */
static t4_status describe(t4_reading *reading)
{
    const block_type *type = find_type(reading->codes);
    if (!type)
        return T4_BAD_INPUT(reading->error,
                            "%s: GGUF's %s is not supported; Q4_0, Q8_0, Q4_K and Q6_K are",
                            reading->codes->name, reading->codes->type);
    reading->info.format = type->format;
    reading->info.group_size = type->weights;
    reading->info.experts = reading->codes->rank == 3 ? reading->codes->shape[0] : 0;
    return t4_reading_set_size(reading, reading->info.n, reading->info.k);
}

static void unpack(const t4_reading *reading, t4_unpacked *out)
{
    const t4_tensor *tensor = reading->codes;
    const block_type *type = find_type(tensor);
    int64_t blocks = tensor->count / type->weights, size = tensor->bytes / blocks;
    T4_PARALLEL_FOR(tensor->count >= T4_PARALLEL_MIN)
    for (int64_t i = 0; i < blocks; i++)
        type->unpack(tensor->data + i * size, i, out);
}

/* Its layers are listed under their own types' names. */
const t4_reader t4_gguf_reader = {NULL, 0, T4_PART(T4_WEIGHT), describe, unpack};
