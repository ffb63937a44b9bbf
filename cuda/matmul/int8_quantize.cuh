/* Quantises x for the INT8 path. Half a warp takes one run of one row, and each lane a vec8. */
#pragma once

#include "cuda/matmul/int8_params.h"
#include "cuda/matmul/output.cuh"
#include "cuda/matmul/row.cuh"
#include "cuda/matmul/vec8.cuh"

/* 1.5 x 2^23. The last bit of a float near it is worth 1, so adding it rounds to an integer, and
 * adding an integer to its pattern converts that. */
constexpr u32 INTEGER_MAGIC = 0x4b400000;

DEVICE Vec8 widened(const Row &row, const Words<T4_VEC8> &patterns)
{
    Vec8 x;
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        x.at[i] = row.p.dtype == T4_KERNEL_F16 ? f16_to_f32(patterns[i]) : row.value(patterns[i]);
    return x;
}

/* As Row::vec8, from a copy of the row in shared memory. */
DEVICE Words<T4_VEC8> gather_vec8(const t4_stage_params &p, u32 column)
{
    Words<4> inputs[2] = {load<4>(p.inputs + 4 * (u64)column),
                          load<4>(p.inputs + 4 * (u64)column + 16)};
    bool narrow = p.dtype != T4_KERNEL_F32;
    Words<T4_VEC8> patterns;
    UNROLL
    for (int i = 0; i < T4_VEC8; i++) {
        u32 input = inputs[i / 4][i % 4];
        Words<1> word = {};
        load_shared_if(input < p.k, shared_base() + 4 * (input >> narrow), word);
        patterns[i] = narrow ? word[0] >> 16 * (input % 2) & 0xffff : word[0];
    }
    return patterns;
}

/* As a pattern, in which NaN is the largest of all. */
DEVICE u32 largest_of_run(const Vec8 &x)
{
    u32 largest = 0;
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        largest = larger(largest, as_bits(x.at[i]) & 0x7fffffff);
    UNROLL
    for (u32 partner = T4_RUN_LANES / 2; partner; partner /= 2)
        largest = larger(largest, shuffle_xor(largest, partner));
    return largest;
}

/* Words of 4-bit codes yield columns 0 4 1 5 and 2 6 3 7; those of 8-bit ones 0 2 1 3, 4 6 5 7. */
DEVICE Words<2> codes_of(const Vec8 &x, float inverse, u32 weight_bits)
{
    u32 pairs[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = prmt(as_bits(fused(x.at[2 * i], inverse, as_float(INTEGER_MAGIC))),
                        as_bits(fused(x.at[2 * i + 1], inverse, as_float(INTEGER_MAGIC))), 0x40);
    bool narrow = weight_bits == 4;
    return {prmt(pairs[0], narrow ? pairs[2] : pairs[1], 0x5140),
            prmt(narrow ? pairs[1] : pairs[2], pairs[3], 0x5140)};
}

/* Returns whether the run is too small to have its own scale. A run beyond the last is skipped. */
template <bool FromShared>
DEVICE bool quantize_run(const t4_quantize_params &p, u32 m, u32 run)
{
    constexpr u32 too_large = (127 + 110) << 23, too_small = (127 - 119) << 23;
    u32 vec8 = thread_index() % T4_RUN_LANES;
    u32 in_group = run % p.group_runs * T4_RUN_COLUMNS + T4_VEC8 * vec8;
    u32 column = run / p.group_runs * p.runs.group_columns + in_group;
    Vec8 x = {};
    if (m < p.stage.m && in_group < p.runs.group_columns && column < p.stage.columns) {
        Row row = row_at(p.stage, m);
        x = widened(row, FromShared ? gather_vec8(p.stage, column) : row.vec8(column));
    }
    u32 largest = largest_of_run(x);
    if (FromShared && run >= p.runs.count)
        return false;
    u32 scale = as_bits(mul(as_float(larger(largest, too_small)), 1.0f / 127)) & ~3u;
    /* Kept in range, so that the division takes no slow path. */
    float inverse = divide(1, as_float(largest < too_large ? scale : INTEGER_MAGIC));

    u32 row = m % p.runs.block_m;
    u64 tile = p.stage.staged + ((u64)(m / p.runs.block_m) * p.runs.count + run) *
                                    (p.runs.block_m * T4_RUN_ROW_BYTES);
    store(tile + 4 * p.runs.block_m + T4_RUN_COLUMNS * row + T4_VEC8 * (vec8 ^ 8 * (row % 2)),
          codes_of(x, inverse, p.bits));
    if (vec8 == 0)
        store<1>(tile + 4 * (row / 16 * 16 + row % 8 * 2 + row / 8 % 2),
                 {largest < too_large ? scale : 0x7fffffff});
    return largest != 0 && largest < too_small;
}

/* A warp's halves take two rows, of which there is an even number, so both reach each shuffle. */
DEVICE void run_quantize(const t4_quantize_params &p)
{
    constexpr u32 warps = T4_QUANTIZE_THREADS / WARP;
    bool lost = false;
    for (u32 item = warps * block_index() + thread_index() / WARP; item < p.rows / 2 * p.runs.count;
         item += warps * grid_size())
        lost |= quantize_run<false>(p, item / p.runs.count * 2 + thread_index() / T4_RUN_LANES % 2,
                                    item % p.runs.count);
    raise_flags(p.stage.flags, lost ? T4_FLAG_INPUT_UNDERFLOW : 0);
}

/* For reordered columns. Gathered from global memory, each value would cost a look-up of the L1, so
 * a block first copies a whole row, which is a whole number of vec8s, to shared memory. */
DEVICE void run_gather(const t4_quantize_params &p)
{
    u32 bytes = p.stage.k * (p.stage.dtype == T4_KERNEL_F32 ? 4 : 2);
    bool lost = false;
    for (u32 m = block_index(); m < p.rows; m += grid_size()) {
        for (u32 at = 16 * thread_index(); at < bytes && m < p.stage.m;
             at += 16 * T4_QUANTIZE_THREADS)
            store_shared(shared_base() + at, load<4>(row_at(p.stage, m).values + at));
        sync_block();
        for (u32 pair = thread_index() / WARP * 2; pair < p.runs.count;
             pair += T4_QUANTIZE_THREADS / T4_RUN_LANES)
            lost |= quantize_run<true>(p, m, pair + thread_index() / T4_RUN_LANES % 2);
        sync_block();
    }
    raise_flags(p.stage.flags, lost ? T4_FLAG_INPUT_UNDERFLOW : 0);
}
