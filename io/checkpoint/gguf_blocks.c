/* GGUF's quantised types. A tensor is an array of blocks, each with its own scales. */
#include "base/error.h"
#include "base/parallel.h"
#include "base/util.h"
#include "io/checkpoint/layer.h"

/* Where a block goes. */
typedef struct place {
    const t4_unpacked *layer;
    uint8_t *codes;
    int64_t block, first_scale_code;
} place;

static void read_scale(const uint8_t *f16, place out)
{
    out.layer->scales[out.block] = t4_load_float(f16, T4_F16, 0);
}

static void read_scale_and_min(const uint8_t *f16s, place out)
{
    read_scale(f16s, out);
    out.layer->mins[out.block] = t4_load_float(f16s, T4_F16, 1);
}

static uint8_t *scale_codes(place out)
{
    return out.layer->scale_codes + out.first_scale_code;
}

static uint8_t *min_codes(place out)
{
    return out.layer->min_codes + out.first_scale_code;
}

/* ORs `count` fields of `bits` into the codes, from bit `to` up. The bytes go in runs: all the
 * lowest fields of a run come first, then all its next ones, and so on. */
static inline void spread(const uint8_t *restrict bytes, int run, int bits, int count, int to,
                          uint8_t *restrict codes)
{
    int fields = 8 / bits;
    for (int part = 0; part < count / run; part++)
        for (int i = 0; i < run; i++)
            codes[run * part + i] |=
                (uint8_t)((bytes[part / fields * run + i] >> part % fields * bits &
                           ((1 << bits) - 1))
                          << to);
}

static void flip(uint8_t *codes, int count, uint8_t bit)
{
    for (int i = 0; i < count; i++)
        codes[i] ^= bit;
}

/* f16 d, u8 qs[16] */
static void unpack_iq4_nl(const uint8_t *block, place out)
{
    read_scale(block, out);
    spread(block + 2, 16, 4, 32, 0, out.codes);
}

/* The same, with 8 added to signed codes. */
static void unpack_q4_0(const uint8_t *block, place out)
{
    unpack_iq4_nl(block, out);
    flip(out.codes, 32, 8);
}

/* f16 d, f16 m, u8 qs[16] */
static void unpack_q4_1(const uint8_t *block, place out)
{
    read_scale_and_min(block, out);
    spread(block + 4, 16, 4, 32, 0, out.codes);
}

/* f16 d, u8 qh[4], u8 qs[16] */
static void unpack_q5_0(const uint8_t *block, place out)
{
    read_scale(block, out);
    spread(block + 2, 1, 1, 32, 4, out.codes);
    spread(block + 6, 16, 4, 32, 0, out.codes);
}

/* f16 d, f16 m, u8 qh[4], u8 qs[16] */
static void unpack_q5_1(const uint8_t *block, place out)
{
    read_scale_and_min(block, out);
    spread(block + 4, 1, 1, 32, 4, out.codes);
    spread(block + 8, 16, 4, 32, 0, out.codes);
}

/* f16 d, i8 qs[32] */
static void unpack_q8_0(const uint8_t *block, place out)
{
    read_scale(block, out);
    memcpy(out.codes, block + 2, 32);
}

/* u8 scales[16], with the mins in their high nibbles, u8 qs[64], f16 d, f16 dmin */
static void unpack_q2_k(const uint8_t *block, place out)
{
    for (int j = 0; j < 16; j++) {
        scale_codes(out)[j] = block[j] & 15;
        min_codes(out)[j] = block[j] >> 4;
    }
    spread(block + 16, 32, 2, T4_SUPER_BLOCK, 0, out.codes);
    read_scale_and_min(block + 80, out);
}

/* u8 qh[32], u8 qs[64], u8 scales_l[8], u8 scales_h[4], f16 d. 32 is added to signed scales. */
static void unpack_q3_k(const uint8_t *block, place out)
{
    spread(block, 32, 1, T4_SUPER_BLOCK, 2, out.codes);
    spread(block + 32, 32, 2, T4_SUPER_BLOCK, 0, out.codes);
    spread(block + 96, 8, 4, 16, 0, scale_codes(out));
    spread(block + 104, 4, 2, 16, 4, scale_codes(out));
    flip(scale_codes(out), 16, 32);
    read_scale(block + 108, out);
}

/* f16 d, f16 dmin, u8 s[12]. The eight 6-bit scales and mins are in s: the first four of each in
 * the low bits of s[0..7], the rest in the nibbles of s[8..11] and the bits left over. */
static void unpack_scales_and_mins(const uint8_t *block, place out)
{
    const uint8_t *s = block + 4;
    read_scale_and_min(block, out);
    for (int j = 0; j < 4; j++) {
        scale_codes(out)[j] = s[j] & 63;
        min_codes(out)[j] = s[j + 4] & 63;
        scale_codes(out)[j + 4] = (uint8_t)((s[j + 8] & 15) | s[j] >> 6 << 4);
        min_codes(out)[j + 4] = (uint8_t)(s[j + 8] >> 4 | s[j + 4] >> 6 << 4);
    }
}

/* Those, then u8 qs[128] */
static void unpack_q4_k(const uint8_t *block, place out)
{
    unpack_scales_and_mins(block, out);
    spread(block + 16, 32, 4, T4_SUPER_BLOCK, 0, out.codes);
}

/* Those, then u8 qh[32], u8 qs[128] */
static void unpack_q5_k(const uint8_t *block, place out)
{
    unpack_scales_and_mins(block, out);
    spread(block + 16, 32, 1, T4_SUPER_BLOCK, 4, out.codes);
    spread(block + 48, 32, 4, T4_SUPER_BLOCK, 0, out.codes);
}

/* u8 ql[128], u8 qh[64], i8 scales[16], f16 d */
static void unpack_q6_k(const uint8_t *block, place out)
{
    spread(block, 64, 4, T4_SUPER_BLOCK, 0, out.codes);
    spread(block + 128, 32, 2, T4_SUPER_BLOCK, 4, out.codes);
    memcpy(scale_codes(out), block + 192, 16);
    read_scale(block + 208, out);
}

/* f16 d, u8 scales_h[2], u8 scales_l[4], u8 qs[128]. 32 is added to signed scales. */
static void unpack_iq4_xs(const uint8_t *block, place out)
{
    read_scale(block, out);
    spread(block + 2, 1, 2, 8, 4, scale_codes(out));
    spread(block + 4, 1, 4, 8, 0, scale_codes(out));
    flip(scale_codes(out), 8, 32);
    spread(block + 8, 16, 4, T4_SUPER_BLOCK, 0, out.codes);
}

/* u8 e, u8 qs[16] */
static void unpack_mxfp4(const uint8_t *block, place out)
{
    scale_codes(out)[0] = block[0];
    spread(block + 1, 16, 4, 32, 0, out.codes);
    t4_unsign_zeros(out.codes, 32);
}

/* u8 scales[4], u8 qs[32]. A scale is E4M3 with no sign, and ggml reads its NaN as 0. */
static void unpack_nvfp4(const uint8_t *block, place out)
{
    for (int j = 0; j < 4; j++)
        scale_codes(out)[j] = block[j] == 0x7f ? 0 : block[j] & 0x7f;
    spread(block + 4, 8, 4, 64, 0, out.codes);
    t4_unsign_zeros(out.codes, 64);
}

typedef struct block_type {
    const char *name;
    t4_format format;
    int weights;
    int scale_codes;
    void (*unpack)(const uint8_t *block, place out);
} block_type;

static const block_type *find_type(const t4_tensor *tensor)
{
    static const block_type types[] = {
        {"Q4_0", T4_FORMAT_S4, 32, 0, unpack_q4_0},
        {"Q4_1", T4_FORMAT_Q4_1, 32, 0, unpack_q4_1},
        {"Q5_0", T4_FORMAT_Q5_0, 32, 0, unpack_q5_0},
        {"Q5_1", T4_FORMAT_Q5_1, 32, 0, unpack_q5_1},
        {"Q8_0", T4_FORMAT_S8, 32, 0, unpack_q8_0},
        {"Q2_K", T4_FORMAT_Q2_K, T4_SUPER_BLOCK, 16, unpack_q2_k},
        {"Q3_K", T4_FORMAT_Q3_K, T4_SUPER_BLOCK, 16, unpack_q3_k},
        {"Q4_K", T4_FORMAT_Q4_K, T4_SUPER_BLOCK, 8, unpack_q4_k},
        {"Q5_K", T4_FORMAT_Q5_K, T4_SUPER_BLOCK, 8, unpack_q5_k},
        {"Q6_K", T4_FORMAT_Q6_K, T4_SUPER_BLOCK, 16, unpack_q6_k},
        {"IQ4_NL", T4_FORMAT_IQ4_NL, 32, 0, unpack_iq4_nl},
        {"IQ4_XS", T4_FORMAT_IQ4_XS, T4_SUPER_BLOCK, 8, unpack_iq4_xs},
        {"MXFP4", T4_FORMAT_MXFP4, 32, 1, unpack_mxfp4},
        {"NVFP4", T4_FORMAT_NVFP4, 64, 4, unpack_nvfp4},
    };
    for (size_t i = 0; i < T4_COUNT(types); i++)
        if (t4_tensor_is(tensor, types[i].name))
            return &types[i];
    return NULL;
}

/* The rows of a stack of experts follow one another, as one tall matrix. */
static t4_status describe(t4_reading *reading)
{
    const t4_tensor *codes = reading->codes, *scale = reading->layer->parts[T4_GGUF_SCALE];
    const block_type *type = find_type(codes);
    if (!type)
        return T4_BAD_INPUT(reading->error,
                            "%s: GGUF's %s is not supported; Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to "
                            "Q6_K, IQ4_NL, IQ4_XS, MXFP4 and NVFP4 are",
                            codes->name, codes->type);
    bool is_nvfp4 = type->format == T4_FORMAT_NVFP4;
    if (scale && !is_nvfp4)
        return T4_BAD_INPUT(reading->error, "%s is read only beside NVFP4, not beside %s",
                            T4_SHOW(scale), T4_SHOW(codes));
    reading->info.format = type->format;
    reading->info.group_size = is_nvfp4 ? type->weights / type->scale_codes : type->weights;
    reading->info.experts = codes->rank == 3 ? codes->shape[0] : 0;
    if (scale)
        T4_TRY(t4_check_tensor_scale(reading, scale));
    return t4_reading_set_size(reading, reading->info.n, reading->info.k);
}

static void unpack(const t4_reading *reading, t4_unpacked *out)
{
    const t4_tensor *tensor = reading->codes;
    const block_type *type = find_type(tensor);
    int64_t blocks = tensor->count / type->weights, size = tensor->bytes / blocks;
    T4_PARALLEL_FOR(tensor->count >= T4_PARALLEL_MIN)
    for (int64_t i = 0; i < blocks; i++)
        type->unpack(tensor->data + i * size,
                     (place){out, out->codes + i * type->weights, i, i * type->scale_codes});
    if (type->format == T4_FORMAT_NVFP4)
        t4_unpack_tensor_scales(reading->layer->parts[T4_GGUF_SCALE], NULL, out);
}

/* Its layers are listed under their own types' names. */
const t4_reader t4_gguf_reader = {NULL, 0, T4_PART(T4_WEIGHT) | T4_PART(T4_GGUF_SCALE), describe,
                                  unpack};
