/* mma, ldmatrix and movmatrix.
 *
 * A register of an f16 fragment, read lane by lane, is an 8 x 8 tile of 16-bit units in row order
 * (ref/isa/fragment.h). So fragments become matrices by plain copying. */
#include "emu/ops/mma.h"

#include <math.h>

#include "base/util.h"
#include "emu/check/undefined.h"
#include "emu/ops/access.h"
#include "emu/ops/form.h"
#include "ref/isa/float.h"
#include "ref/isa/mma.h"

EMU_VECTORISED void t4_mma_step_f16(t4_arch arch, const uint32_t *a_top, const uint32_t *a_bottom,
                                    const uint32_t *b, emu_register *c, ptx_type accumulator)
{
    /* Aligned, so that no vector lies across two cache lines. */
    union {
        _Alignas(64) emu_register words[3];
        uint16_t halves[3 * 64];
    } factors;
    emu_set_row(factors.words[0], a_top, EMU_ALL_LANES);
    emu_set_row(factors.words[1], a_bottom, EMU_ALL_LANES);
    emu_set_row(factors.words[2], b, EMU_ALL_LANES);
    const uint16_t *a_matrix = factors.halves, *b_matrix = factors.halves + 128;
    if (accumulator == PTX_F16) {
        _Alignas(64) uint16_t sums[128];
        memcpy(sums, c, sizeof sums);
        t4_mma_m16n8k8_f16(arch, a_matrix, b_matrix, sums);
        memcpy(c, sums, sizeof sums);
        return;
    }
    _Alignas(64) uint32_t sums[2][EMU_LANES][2];
    for (int half = 0; half < 2; half++) {
        for (int lane = 0; lane < EMU_LANES; lane++) {
            sums[half][lane][0] = c[2 * half][lane];
            sums[half][lane][1] = c[2 * half + 1][lane];
        }
    }
    t4_mma_m16n8k8_f32(arch, a_matrix, b_matrix, (uint32_t *)sums);
    for (int half = 0; half < 2; half++) {
        for (int lane = 0; lane < EMU_LANES; lane++) {
            c[2 * half][lane] = sums[half][lane][0];
            c[2 * half + 1][lane] = sums[half][lane][1];
        }
    }
}

/* Four lanes hold a row of A or a column of B. What a row lacks of 32 elements stays zero. */
static void unpack(const uint32_t *words, ptx_type type, int16_t rows[8][32])
{
    uint8_t bytes[8][16];
    memcpy(bytes, words, sizeof bytes);
    bool nibbles = ptx_bits(type) == 4;
    int sign = ptx_is_signed(type) ? 1 << (ptx_bits(type) - 1) : 0, mask = nibbles ? 15 : 255;
    for (int row = 0; row < 8; row++) {
        for (int k = 0; k < 16; k++) {
            rows[row][k] = ((bytes[row][k] & mask) ^ sign) - sign;
            rows[row][16 + k] = nibbles ? (bytes[row][k] >> 4 ^ sign) - sign : 0;
        }
    }
}

EMU_VECTORISED void t4_mma_step_integer(const ptx_modifiers *is, const uint32_t *a,
                                        const uint32_t *b, emu_register *c)
{
    int16_t a_rows[8][32], b_columns[8][32];
    unpack(a, is->type[1], a_rows);
    unpack(b, is->type[2], b_columns);
    for (int row = 0; row < 8; row++) {
        for (int column = 0; column < 8; column++) {
            int32_t dot = 0;
            if (is->type[1] == PTX_B1)
                for (int k = 0; k < 4; k++)
                    dot += __builtin_popcount(a[4 * row + k] ^ b[4 * column + k]);
            else
                for (int k = 0; k < 32; k++)
                    dot += a_rows[row][k] * b_columns[column][k];
            uint32_t *place = &c[column % 2][4 * row + column / 2];
            int64_t sum = (int64_t)(int32_t)*place + dot;
            *place = is->sat ? t4_max(INT32_MIN, t4_min(sum, INT32_MAX)) : sum;
        }
    }
}

static void read_registers(const emu_warp *warp, const ptx_operand *from, int count,
                           emu_register *to)
{
    for (int i = 0; i < count; i++)
        emu_set_row(to[i], emu_row(warp, &from[i]), EMU_ALL_LANES);
}

static void write_results(const emu_warp *warp, const ptx_instr *in, emu_register *from)
{
    for (int i = 0; in->operand[i].is_result; i++)
        emu_set_row(emu_row(warp, &in->operand[i]), from[i], EMU_ALL_LANES);
}

static EMU_VECTORISED void m16n8k8(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    int count = in->is.type[0] == PTX_F32 ? 4 : 2;
    const ptx_operand *a = in->operand + count;
    _Alignas(64) emu_register c[4];
    read_registers(warp, a + 3, count, c);
    t4_mma_step_f16(warp->launch->options->arch, emu_row(warp, a), emu_row(warp, a + 1),
                    emu_row(warp, a + 2), c, in->is.type[0]);
    write_results(warp, in, c);
}

static void m8n8_integer(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    emu_register c[2];
    read_registers(warp, in->operand + 4, 2, c);
    t4_mma_step_integer(&in->is, emu_row(warp, in->operand + 2), emu_row(warp, in->operand + 3), c);
    write_results(warp, in, c);
}

/* m8n8k4 is four products at once. Product p has lanes 4p to 4p + 3 for its first four rows or
 * columns, and the lanes 16 above for the rest. */
static int quad_lane(int product, int index, int within)
{
    return 4 * product + 16 * (index / 4) + within;
}

static uint16_t half_at(emu_register *fragment, int lane, int element)
{
    return fragment[element / 2][lane] >> 16 * (element % 2);
}

/* Row `index` of A or column `index` of B, which one lane holds whole or four lanes share. */
static void quad_vector(emu_register *fragment, bool whole, int product, int index, uint16_t out[8])
{
    for (int k = 0; k < 4; k++)
        out[k] = whole ? half_at(fragment, quad_lane(product, index, index % 4), k)
                       : half_at(fragment, quad_lane(product, index, k), index % 4);
}

/* Hopper has no tensor-core m8n8k4. An H200 adds the products in f32, in order, and c last. */
static uint32_t plain_dot(const uint16_t a[4], const uint16_t b[4], uint32_t c)
{
    float sum = 0;
    for (int k = 0; k < 4; k++)
        sum += t4_f16_to_f32(a[k]) * t4_f16_to_f32(b[k]);
    sum += t4_f32_from_bits(c);
    return isnan(sum) ? T4_F32_NAN : t4_f32_bits(sum);
}

static void m8n8k4(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    bool wide = in->is.type[0] == PTX_F32, wide_c = in->is.type[3] == PTX_F32;
    bool plain = warp->launch->options->arch == T4_ARCH_HOPPER;
    emu_register sources[12], d[8] = {0}, *c = sources + 4;
    read_registers(warp, in->operand + (wide ? 8 : 4), wide_c ? 12 : 8, sources);
    for (int output = 0; output < 4 * 64; output++) {
        int product = output / 64, row = output / 8 % 8, column = output % 8;
        uint16_t a[8] = {0}, b[8] = {0};
        quad_vector(sources, !in->is.column_major[0], product, row, a);
        quad_vector(sources + 2, in->is.column_major[1], product, column, b);
        int f16_lane = quad_lane(product, row, row % 4);
        int f32_lane = quad_lane(product, row, (row & 1) + (column & 2));
        int f32_register = (column & 5) + (row & 2);
        uint16_t narrow = half_at(c, f16_lane, column);
        uint32_t addend = wide_c ? c[f32_register][f32_lane] : t4_f32_bits(t4_f16_to_f32(narrow));
        if (wide)
            d[f32_register][f32_lane] =
                plain ? plain_dot(a, b, addend) : t4_mma_dot_f32(T4_ARCH_VOLTA, a, b, addend);
        else
            d[column / 2][f16_lane] |=
                (uint32_t)(plain ? t4_f32_to_f16(t4_f32_from_bits(plain_dot(a, b, addend)))
                                 : t4_mma_dot_f16(T4_ARCH_VOLTA, a, b, narrow))
                << 16 * (column % 2);
    }
    write_results(warp, in, d);
}

static void transpose(emu_register tile)
{
    uint16_t from[8][8], to[8][8];
    memcpy(from, tile, sizeof from);
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++)
            to[column][row] = from[row][column];
    memcpy(tile, to, sizeof to);
}

static void ldmatrix(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    int count = in->is.vector;
    emu_register tiles[4];
    emu_stain stain;
    stain.origin = NULL;
    emu_access access;
    t4_access_begin(&access, warp, in, &in->operand[count], EMU_ALL_LANES >> (32 - 8 * count), 16,
                    EMU_READS);
    while (t4_access_next(&access)) {
        EMU_EACH_LANE (lane, access.unwritten_lanes)
            t4_undefined_stain(&access, lane, &stain, &stain.registers[lane / 8][lane % 8 * 4]);
        EMU_EACH_LANE (lane, access.lanes)
            memcpy(&tiles[lane / 8][lane % 8 * 4], access.bytes + access.offset[lane], 16);
    }
    for (int i = 0; in->is.transposed && i < count; i++) {
        transpose(tiles[i]);
        if (stain.origin)
            transpose(stain.registers[i]);
    }
    write_results(warp, in, tiles);
    t4_undefined_put(warp, in->operand, count, &stain);
}

static void movmatrix(emu_warp *warp, const ptx_instr *in, PTX_UNUSED uint32_t lanes)
{
    emu_register tile[1];
    read_registers(warp, in->operand + 1, 1, tile);
    transpose(tile[0]);
    write_results(warp, in, tile);
}

#define MMA "mma sync aligned "
#define M8N8K4 MMA "m8n8k4 row|col row|col "
#define BY_WARP(function, target)                                                                  \
    .run = (function), .flow = PTX_ALIGNED, .taint = PTX_TAINT_MATRIX, .least_target = (target)

const ptx_form t4_mma_forms[] = {
    {MMA "m16n8k8 row col f32 f16 f16 f32", "={4} {2} {1} {4}", BY_WARP(m16n8k8, 75)},
    {MMA "m16n8k8 row col f16 f16 f16 f16", "={2} {2} {1} {2}", BY_WARP(m16n8k8, 75)},
    {MMA "m8n8k16 row col ?satfinite s32 s8|u8 s8|u8 s32", "={2} {1} {1} {2}",
     BY_WARP(m8n8_integer, 75)},
    {MMA "m8n8k32 row col ?satfinite s32 s4|u4 s4|u4 s32", "={2} {1} {1} {2}",
     BY_WARP(m8n8_integer, 75)},
    {MMA "m8n8k128 row col s32 b1 b1 s32 xor popc", "={2} {1} {1} {2}", BY_WARP(m8n8_integer, 75)},
    {M8N8K4 "f32 f16 f16 f32", "={8} {2} {2} {8}", BY_WARP(m8n8k4, 70)},
    {M8N8K4 "f32 f16 f16 f16", "={8} {2} {2} {4}", BY_WARP(m8n8k4, 70)},
    {M8N8K4 "f16 f16 f16 f16", "={4} {2} {2} {4}", BY_WARP(m8n8k4, 70)},
    {"ldmatrix sync aligned m8n8 x1|x2|x4 ?trans ?shared|shared::cta b16", "={v} m",
     .run = ldmatrix, .flow = PTX_ALIGNED, .least_target = 75},
    {"movmatrix sync aligned m8n8 trans b16", "=4 4", BY_WARP(movmatrix, 75)},
    {0},
};
