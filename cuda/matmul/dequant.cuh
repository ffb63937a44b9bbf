/* dequant: the packing back to row-major W. The contract is in ref/dequant.h.
 * A thread takes one vec8 of four rows, and eight threads a step, so stores fill whole lines. */
#pragma once

#include "cuda/matmul/output.cuh"
#include "cuda/matmul/weights.cuh"

/* Reordered or ragged rows, an element at a time. A rolled loop keeps this rare path small. */
DEVICE void scatter(const t4_packed &w, Output &output, u64 row_start, u32 column, Vec8 weights)
{
    NO_UNROLL
    for (u32 i = column; i < column + T4_VEC8; i++) {
        u32 input = w.inputs ? load<1>(w.inputs + 4 * (u64)i)[0] : i;
        if (input < w.k)
            output.put_one(row_start + input, weights.at[0]);
        UNROLL
        for (int j = 1; j < T4_VEC8; j++)
            weights.at[j - 1] = weights.at[j];
    }
}

/* The rows of W that eight threads store, of the four that they decode, and where those go. */
struct Share {
    u32 first, count, first_out;
    bool is_missing;
};

/* A block's eight shares are a tile, or else eight of the rows that were asked for. */
DEVICE Share share_of(const t4_dequant_params &p, u32 share)
{
    if (!p.rows) {
        u32 first = T4_LANE_ROWS * share;
        return {first, p.w.n - smaller(first, p.w.n), first, false};
    }
    Words<2> row = load<2>(p.rows + 8 * (u64)smaller(share, p.count - 1));
    bool is_missing = row[1] || row[0] >= p.w.n;
    return {is_missing ? 0 : row[0], share < p.count, share, is_missing};
}

template <class Format>
DEVICE void dequantise_steps(const t4_packed &w, const Format &format, const Share &share,
                             u32 first, Output &output)
{
    constexpr u32 steps_apart = T4_DEQUANT_THREADS / 64, count = T4_DEQUANT_STEPS / steps_apart;
    u32 vec8 = thread_index() % 8, row_set = share.first % T4_TILE_ROWS / T4_LANE_ROWS;
    u32 first_step = first + thread_index() / 64;
    WeightTile<Format, false> tile(w, share.first / T4_TILE_ROWS, row_set);

    Step<Format> steps[count];
    Site sites[count];
    UNROLL
    for (u32 i = 0; i < count; i++) {
        u32 step = smaller(first_step + i * steps_apart, w.steps - 1);
        sites[i] = {tile.tile, row_set, T4_STEP_COLUMNS * step + T4_VEC8 * vec8};
        tile.fetch_codes(w, step, vec8 % 2 * tile.VEC8_BYTES, 4 * row_set + vec8 / 2,
                         steps[i].codes[0]);
        format.fetch_scales(w, sites[i], steps[i]);
    }

    UNROLL
    for (u32 i = 0; i < count; i++) {
        UNROLL
        for (int row = 0; row < T4_LANE_ROWS; row++) {
            Vec8 weights = tile.row_f32(format, steps[i], 0, row);
            UNROLL
            for (int j = 0; j < T4_VEC8; j++)
                if (share.is_missing || Format::is_nan(steps[i], row, j))
                    weights.at[j] = as_float(0x7fffffff);
            u32 place = row - share.first % T4_LANE_ROWS;
            u32 n = share.first_out + place, column = sites[i].column;
            if (place >= share.count || first_step + i * steps_apart >= w.steps)
                continue;
            if (!Format::WHOLE && (w.inputs || w.k % T4_VEC8))
                scatter(w, output, (u64)n * w.k, column, weights);
            else if (column < w.k)
                output.put((u64)n * w.k + column, weights.at, T4_VEC8, true);
        }
    }
}

template <class Format>
DEVICE void run_dequant(const t4_dequant_params &p)
{
    Format format(p.w, thread_index() % WARP);
    Output output{p.out};
    u32 tile_items = (p.w.steps + T4_DEQUANT_STEPS - 1) / T4_DEQUANT_STEPS;
    NO_UNROLL
    for (u32 item = block_index(); item < p.items; item += grid_size()) {
        Share share = share_of(p, item / tile_items * T4_DEQUANT_SHARES + thread_index() / 8 % 8);
        dequantise_steps(p.w, format, share, item % tile_items * T4_DEQUANT_STEPS, output);
    }
    output.finish();
}
