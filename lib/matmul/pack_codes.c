/* Placing codes at the bits where cuda/matmul/codes.cuh looks for them, and taking them back. */
#include <string.h>

#include "base/parallel.h"
#include "lib/matmul/pack.h"

enum {
    LANES = 32,
    BOTH_HALVES = 0x00010001
};

/* Where E2M1's pairs have their signs. */
static const int sign_places[4] = {15, 12, 14, 13};

/* IQ4's codes are stored so, and are taken back the same way. */
static inline uint32_t swap_top_bits(uint32_t codes)
{
    return (codes & 0x3 * BOTH_HALVES) | (codes << 1 & 0x8 * BOTH_HALVES) |
           (codes >> 1 & 0x4 * BOTH_HALVES);
}

/* `codes` has a pair's two codes, one in each half. */
static inline void place_pair(uint32_t words[8], t4_codes kind, int bits, int row, int pair,
                              uint32_t codes)
{
    if (kind == T4_CODES_E4M3) {
        uint32_t sign = codes & 0x80 * BOTH_HALVES, rest = codes & 0x7f * BOTH_HALVES;
        words[2 * row + pair / 2] |= pair % 2 ? sign << 7 | rest : sign << 8 | rest << 7;
    } else if (kind == T4_CODES_TABLE) {
        words[row] |= ((codes | codes >> 12) & 0xff) << 8 * pair;
    } else if (kind == T4_CODES_E2M1) {
        words[row] |= (codes >> 3 & BOTH_HALVES) << sign_places[pair] | (codes & 0x7 * BOTH_HALVES)
                                                                            << (9 - 3 * pair);
    } else if (kind == T4_CODES_IQ4) {
        words[row] |= ((swap_top_bits(codes) | swap_top_bits(codes) >> 12) & 0xff) << 8 * pair;
    } else if (bits == 2) {
        words[row / 2] |= codes << (4 * pair + 2 * (row % 2));
    } else if (bits == 5 && 4 * row + pair < 15) {
        words[(4 * row + pair) / 3] |= codes << 5 * ((4 * row + pair) % 3);
    } else if (bits == 8) {
        words[2 * row + pair / 2] |= codes << 8 * (pair % 2);
    } else if (bits == 4 || bits == 6) {
        words[row] |= (codes & 0xf * BOTH_HALVES) << 4 * pair;
        words[4 + row / 2] |= (codes >> 4 & 0x3 * BOTH_HALVES) << (8 * (row % 2) + 2 * pair);
    } else if (row < 3) {
        words[row] |= codes << 3 * pair;
    } else if (pair < 3) {
        words[pair] |= codes << 12;
    } else {
        for (int bit = 0; bit < bits; bit++)
            words[bit] |= (codes >> bit & BOTH_HALVES) << 15;
    }
}

static inline uint32_t take_pair(const uint32_t words[8], t4_codes kind, int bits, int row,
                                 int pair)
{
    uint32_t word = words[2 * row + pair / 2];
    if (kind == T4_CODES_E4M3)
        return pair % 2 ? (word >> 7 & 0x80 * BOTH_HALVES) | (word & 0x7f * BOTH_HALVES)
                        : (word >> 8 & 0x80 * BOTH_HALVES) | (word >> 7 & 0x7f * BOTH_HALVES);
    if (kind == T4_CODES_TABLE)
        return (words[row] >> 8 * pair & 0xff) * 0x1001 & 0xf * BOTH_HALVES;
    if (kind == T4_CODES_E2M1)
        return (words[row] >> sign_places[pair] & BOTH_HALVES) << 3 |
               (words[row] >> (9 - 3 * pair) & 0x7 * BOTH_HALVES);
    if (kind == T4_CODES_IQ4)
        return swap_top_bits((words[row] >> 8 * pair & 0xff) * 0x1001);
    if (bits == 2)
        return words[row / 2] >> (4 * pair + 2 * (row % 2)) & 0x3 * BOTH_HALVES;
    if (bits == 5 && 4 * row + pair < 15)
        return words[(4 * row + pair) / 3] >> 5 * ((4 * row + pair) % 3) & 0x1f * BOTH_HALVES;
    if (bits == 8)
        return word >> 8 * (pair % 2) & 0xff * BOTH_HALVES;
    if (bits == 4 || bits == 6)
        return (words[row] >> 4 * pair & 0xf * BOTH_HALVES) |
               (words[4 + row / 2] >> (8 * (row % 2) + 2 * pair) & 0x3 * BOTH_HALVES) << 4;
    if (row < 3 || pair < 3)
        return (row < 3 ? words[row] >> 3 * pair : words[pair] >> 12) & 0x7 * BOTH_HALVES;
    uint32_t spares = 0;
    for (int bit = 0; bit < bits; bit++)
        spares |= (words[bit] >> 15 & BOTH_HALVES) << bit;
    return spares;
}

/* A lane's words lie in runs of 4, then of 2, then of 1. */
static inline int place_of_word(int bits, int lane, int word)
{
    int count = word < bits / 4 * 4 ? 4 : word < bits / 2 * 2 ? 2 : 1, within = word & (count - 1);
    return LANES * (word - within) + lane * count + within;
}

static void gather_vec8(const t4_packer *packer, int64_t n, int64_t column, uint8_t codes[T4_VEC8])
{
    const t4_weights *weights = packer->weights;
    if (n < weights->n && !packer->packing->layout.inputs && column + T4_VEC8 <= weights->k) {
        memcpy(codes, weights->codes + n * weights->k + column, T4_VEC8);
        return;
    }
    for (int i = 0; i < T4_VEC8; i++) {
        int32_t input = packer->inputs[column + i];
        codes[i] = n < weights->n && input >= 0 ? weights->codes[n * weights->k + input] : 0;
    }
}

static void pack_vec8s(const t4_packer *packer, int64_t first_row, int64_t column, int bits,
                       int lane, uint32_t *runs)
{
    uint32_t words[8] = {0};
    for (int row = 0; row < T4_LANE_ROWS; row++) {
        uint8_t codes[T4_VEC8];
        gather_vec8(packer, first_row + row, column, codes);
        for (int i = 0; packer->decoder->codes == T4_CODES_TABLE && i < T4_VEC8; i++)
            codes[i] = packer->packing->stored_codes[codes[i]];
        for (int pair = 0; pair < 4; pair++)
            place_pair(words, packer->decoder->codes, bits, row, pair,
                       (codes[2 * pair] | (uint32_t)codes[2 * pair + 1] << 16) ^
                           packer->packing->code_flip * BOTH_HALVES);
    }
    for (int word = 0; word < bits; word++)
        runs[place_of_word(bits, lane, word)] = words[word];
}

void t4_pack_codes(const t4_packer *packer, int64_t tile)
{
    int bits = packer->decoder->bits;
    int64_t steps = packer->packing->layout.steps;
    uint32_t *runs = (uint32_t *)packer->bytes + tile * steps * 2 * LANES * bits;
    for (int64_t step = 0; step < steps; step++)
        for (int half = 0; half < 2; half++, runs += LANES * bits)
            for (int lane = 0; lane < LANES; lane++)
                pack_vec8s(packer, T4_TILE_ROWS * tile + T4_LANE_ROWS * (lane / 4),
                           T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (lane % 4) + T4_VEC8 * half,
                           bits, lane, runs);
}

void t4_unpack_codes(t4_format format, const t4_packing *packing, const uint8_t *bytes,
                     uint8_t *codes)
{
    const t4_packed *layout = &packing->layout;
    const int32_t *inputs = layout->inputs ? (const int32_t *)(bytes + layout->inputs) : NULL;
    int bits = t4_formats[format].bits;
    int64_t halves = 2 * (int64_t)layout->steps;
    uint8_t code_of[256];
    for (int code = 0; code < 256; code++)
        code_of[code] = (uint8_t)code ^ packing->code_flip;
    for (int code = 0; t4_formats[format].codes == T4_CODES_TABLE && code < T4_TABLE_ENTRIES;
         code++)
        code_of[packing->stored_codes[code]] = (uint8_t)code;
    T4_PARALLEL_FOR(packing->bytes > 1 << 20)
    for (int64_t share = 0; share < layout->tiles * halves * LANES; share++) {
        int lane = (int)(share % LANES);
        int64_t half = share / LANES % halves,
                top = share / LANES / halves * T4_TILE_ROWS + T4_LANE_ROWS * (lane / 4);
        int64_t left =
            half / 2 * T4_STEP_COLUMNS + T4_LANE_COLUMNS * (lane % 4) + half % 2 * T4_VEC8;
        uint32_t words[8] = {0};
        for (int word = 0; word < bits; word++)
            words[word] =
                ((const uint32_t *)bytes)[(share - lane) * bits + place_of_word(bits, lane, word)];
        for (int row = 0; row < T4_LANE_ROWS && top + row < layout->n; row++)
            for (int i = 0; i < T4_VEC8; i++) {
                int64_t input = inputs ? inputs[left + i] : left + i;
                if (input >= 0 && input < layout->k)
                    codes[(top + row) * layout->k + input] = code_of[(
                        uint8_t)(take_pair(words, t4_formats[format].codes, bits, row, i / 2) >>
                                 16 * (i % 2))];
            }
    }
}
