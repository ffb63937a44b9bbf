#include "ref/lanes.h"

#include <math.h>

#include "ref/isa/bits.h"
#include "ref/isa/float.h"
#include "ref/isa/fragment.h"
#include "ref/weights.h"

#define BOTH(half) ((uint32_t)(half)*0x00010001u)
enum {
    AND_OR = 0xea,
    AND_XOR = 0x6a,
    SELECT = 0xe4 /* c ? a : b */
};

/* Two codes, at bit `position` of both halves. */
typedef struct field {
    uint32_t word;
    int position;
} field;

static field three_bit_field(const uint32_t *words, int row, int pair)
{
    int index = row < 3 ? pair : 4, word = row < 3 ? row : pair;
    if (word < 3)
        return index < 3 ? (field){words[word], 3 * index}
                         : (field){words[word] >> 9, 3 * (index - 3)};
    uint32_t spares = 0;
    for (int bit = 0; bit < 3; bit++)
        spares = t4_lop3(words[bit] >> (9 - bit), BOTH(0x40 << bit), spares, AND_OR);
    return (field){spares, 6};
}

static field five_bit_field(const uint32_t *words, int index)
{
    if (index < 15)
        return index % 3 < 2 ? (field){words[index / 3], 5 * (index % 3)}
                             : (field){words[index / 3] >> 10, 0};
    uint32_t spares = 0;
    for (int bit = 4; bit >= 0; bit--)
        spares = 2 * spares + (words[bit] >> 10 & BOTH(0x20));
    return (field){spares, 5};
}

static field find_field(int bits, const uint32_t *words, int row, int pair)
{
    if (bits == 2)
        return (field){words[row / 2] >> (8 * (pair / 2) + 2 * (row % 2)), 4 * (pair % 2)};
    if (bits == 5)
        return five_bit_field(words, 4 * row + pair);
    if (bits == 3)
        return three_bit_field(words, row, pair);
    if (bits == 8)
        return (field){words[2 * row + pair / 2] >> 8 * (pair % 2), 0};
    field low = {words[row] >> 8 * (pair / 2), 4 * (pair % 2)};
    if (bits == 6) {
        uint32_t high = words[4 + row / 2] >> (8 * (row % 2) + 2 * pair) << (low.position + 4);
        low.word = t4_lop3(low.word, high, BOTH(0xf << low.position), SELECT);
    }
    return low;
}

static uint32_t decode_e2m1(uint32_t word, int pair)
{
    static const uint32_t masks[] = {0xffff, 0xffff, 0x4038, 0x2007};
    static const uint32_t copies[] = {1, 1 << 3, 1 << 1 | 1 << 6, 1 << 2 | 1 << 9};
    return (word & BOTH(masks[pair])) * copies[pair] & BOTH(0x8e00);
}

static uint32_t decode_iq4(uint32_t word, int pair)
{
    uint32_t codes = word >> 16 * (pair / 2);
    uint32_t four =
        t4_prmt(0x3f2d1801, 0xa6998d81, codes) ^ t4_prmt(0x766a5d4f, ~0xf1d9c5b5, codes ^ 0x8888);
    return t4_f16x2_sub(t4_prmt(four, 0x64646464, pair % 2 ? 0x4342 : 0x4140), BOTH(0x6480));
}

static uint32_t decode_fp8(uint32_t word, int pair)
{
    if (pair % 2 == 0)
        return word & BOTH(0xbf80);
    return t4_lop3(word << 7, BOTH(0x3f80), word << 1 & BOTH(0x8000), AND_OR);
}

static uint32_t look_up(const uint32_t planes[8], uint32_t word, int pair)
{
    uint32_t codes = word >> 16 * (pair / 2), bytes[2];
    for (int i = 0; i < 2; i++, planes += 4)
        bytes[i] =
            t4_prmt(planes[0], planes[1], codes) ^ t4_prmt(planes[2], planes[3], codes ^ 0x8888);
    return t4_prmt(bytes[0], bytes[1], pair % 2 ? 0x7362 : 0x5140);
}

uint32_t t4_ref_decode_pair(t4_format format, const uint32_t *words, int row, int pair,
                            uint8_t zero, const uint32_t planes[8])
{
    if (t4_formats[format].codes == T4_CODES_TABLE)
        return look_up(planes, words[row], pair);
    if (t4_formats[format].codes == T4_CODES_E4M3)
        return decode_fp8(words[2 * row + pair / 2], pair);
    if (t4_formats[format].codes == T4_CODES_E2M1)
        return decode_e2m1(words[row], pair);
    if (t4_formats[format].codes == T4_CODES_IQ4)
        return decode_iq4(words[row], pair);
    int bits = t4_formats[format].bits;
    field codes = find_field(bits, words, row, pair);
    uint32_t mask = BOTH(((1 << bits) - 1) << codes.position);
    /* 2^(10 - position), in which bit `position` is worth 1. */
    uint32_t magic = BOTH(0x6400 - (codes.position << 10));
    if (t4_formats[format].codes == T4_CODES_SIGNED) {
        magic |= BOTH(1 << (bits - 1) << codes.position);
        return t4_f16x2_sub(t4_lop3(codes.word, mask, magic, AND_XOR), magic);
    }
    uint32_t above_1024 = t4_prmt(zero + (uint32_t)t4_formats[format].offset, 0x64646464, 0x4040);
    uint32_t above_magic = t4_f16x2_sub(above_1024, t4_f16x2_sub(BOTH(0x6400), magic));
    return t4_f16x2_sub(t4_lop3(codes.word, mask, magic, AND_OR), above_magic);
}

/* A lane's words lie in runs of 4, 2 or 1, each run for the whole warp. */
static void load_vec8(const uint32_t *vec8s, int bits, int lane, uint32_t words[8])
{
    for (int word = 0; word < bits; word++) {
        int run = word < bits / 4 * 4 ? 4 : word < bits / 2 * 2 ? 2 : 1;
        words[word] = vec8s[32 * (word - word % run) + run * lane + word % run];
    }
}

static float code_value(t4_format format, uint16_t decoded)
{
    float value = t4_f16_to_f32(decoded);
    if (t4_formats[format].codes == T4_CODES_E2M1)
        return 0x1p14f * value;
    if (t4_formats[format].codes == T4_CODES_E4M3)
        return fabsf(256 * value) == 480 ? NAN : 256 * value;
    return value;
}

void t4_ref_decode_step(t4_format format, const uint32_t *step, const uint8_t zeros[32],
                        const uint32_t planes[8], float values[32][64])
{
    int bits = t4_formats[format].bits;
    for (int lane = 0; lane < 32; lane++)
        for (int instruction = 0; instruction < 8; instruction++) {
            uint32_t words[8] = {0};
            load_vec8(step + instruction / 4 * 32 * bits, bits, lane, words);
            /* Two A fragments of two registers each: the lane's four rows. */
            for (int row = 0; row < 4; row++) {
                uint32_t pair = t4_ref_decode_pair(format, words, row, instruction % 4,
                                                   zeros[lane / 4 * 4 + row], planes);
                for (int half = 0; half < 2; half++) {
                    t4_place a = t4_m16n8k8_a_place(lane, 2 * (row % 2) + half);
                    int output = 4 * (a.row % 8) + row / 2 * 2 + a.row / 8;
                    int column = 16 * (a.column / 2) + 2 * instruction + a.column % 2;
                    values[output][column] = code_value(format, (uint16_t)(pair >> 16 * half));
                }
            }
        }
}
