/* Placing codes at the bits where cuda/matmul/codes.cuh looks for them. */
#include <string.h>

#include "lib/matmul/pack.h"
#include "ref/weights.h"

enum {
    LANES = 32,
    BOTH_HALVES = 0x00010001
};

/* `codes` has a pair's two codes, one in each half. */
static inline void place_pair(uint32_t words[8], t4_format format, int bits, int row, int pair,
                              uint32_t codes)
{
    if (format == T4_FORMAT_FP8) {
        uint32_t sign = codes & 0x80 * BOTH_HALVES, rest = codes & 0x7f * BOTH_HALVES;
        words[2 * row + pair / 2] |= pair % 2 ? sign << 7 | rest : sign << 8 | rest << 7;
    } else if (bits == 8) {
        words[2 * row + pair / 2] |= codes << 8 * (pair % 2);
    } else if (bits >= 4) {
        words[row] |= (codes & 0xf * BOTH_HALVES) << 4 * pair;
        words[4 + row / 2] |= (codes >> 4 & 0x3 * BOTH_HALVES) << (8 * (row % 2) + 2 * pair);
    } else if (row < 3) {
        words[row] |= codes << 3 * pair;
    } else if (pair < 3) {
        words[pair] |= codes << 12;
    } else {
        for (int bit = 0; bit < 3; bit++)
            words[bit] |= (codes >> bit & BOTH_HALVES) << 15;
    }
}

static void gather_octet(const t4_packer *packer, int64_t n, int64_t column,
                         uint8_t codes[T4_OCTET])
{
    const t4_weights *weights = packer->weights;
    if (n < weights->n && !packer->packing->layout.inputs && column + T4_OCTET <= weights->k) {
        memcpy(codes, weights->codes + n * weights->k + column, T4_OCTET);
        return;
    }
    for (int i = 0; i < T4_OCTET; i++) {
        int32_t input = packer->inputs[column + i];
        codes[i] = n < weights->n && input >= 0 ? weights->codes[n * weights->k + input] : 0;
    }
}

static void pack_octets(const t4_packer *packer, int64_t first_row, int64_t column, int bits,
                        int lane, uint32_t *runs)
{
    uint32_t words[8] = {0};
    for (int row = 0; row < T4_LANE_ROWS; row++) {
        uint8_t codes[T4_OCTET];
        gather_octet(packer, first_row + row, column, codes);
        for (int pair = 0; pair < 4; pair++)
            place_pair(words, packer->weights->format, bits, row, pair,
                       (codes[2 * pair] | (uint32_t)codes[2 * pair + 1] << 16) ^
                           packer->code_flip * BOTH_HALVES);
    }
    for (int first = 0, count = 4; first < bits; first += count) {
        while (count > bits - first)
            count /= 2;
        for (int i = 0; i < count; i++)
            runs[LANES * first + lane * count + i] = words[first + i];
    }
}

void t4_pack_codes(const t4_packer *packer, int64_t tile)
{
    int bits = t4_ref_code_bits(packer->weights->format);
    int64_t steps = packer->packing->layout.steps;
    uint32_t *runs = (uint32_t *)packer->bytes + tile * steps * 2 * LANES * bits;
    for (int64_t step = 0; step < steps; step++)
        for (int half = 0; half < 2; half++, runs += LANES * bits)
            for (int lane = 0; lane < LANES; lane++)
                pack_octets(packer, T4_TILE_ROWS * tile + T4_LANE_ROWS * (lane / 4),
                            T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (lane % 4) + T4_OCTET * half,
                            bits, lane, runs);
}
