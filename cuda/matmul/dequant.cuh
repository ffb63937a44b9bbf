/* dequant: the packing back to row-major W. The contract is in ref/dequant.h.
 * A thread takes one octet of four rows, and eight threads a step, so stores fill whole lines. */
#pragma once

#include "cuda/matmul/output.cuh"
#include "cuda/matmul/weights.cuh"

/* Reordered or ragged rows, an element at a time. A rolled loop keeps this rare path small. */
DEVICE void scatter(const t4_packed &w, Output &output, u64 row_start, u32 column, Octet weights)
{
    NO_UNROLL for (u32 i = column; i < column + T4_OCTET; i++)
    {
        u32 input = w.inputs ? load<1>(w.inputs + 4 * (u64)i)[0] : i;
        if (input < w.k)
            output.put_one(row_start + input, weights.at[0]);
        UNROLL for (int j = 1; j < T4_OCTET; j++) weights.at[j - 1] = weights.at[j];
    }
}

template <class Format>
DEVICE void run_dequant(const t4_dequant_params &p)
{
    constexpr u32 steps_apart = T4_DEQUANT_THREADS / 64, count = T4_DEQUANT_STEPS / steps_apart;
    const t4_packed &w = p.w;
    u32 octet = thread_index() % 8, row_set = thread_index() / 8 % 8;
    u32 blocks_per_tile = (w.steps + T4_DEQUANT_STEPS - 1) / T4_DEQUANT_STEPS;
    u32 first_step = block_index() % blocks_per_tile * T4_DEQUANT_STEPS + thread_index() / 64;
    Format format(w, thread_index() % WARP);
    WeightTile<Format, false> tile;
    tile.open(w, block_index() / blocks_per_tile, row_set);

    Step<Format> steps[count] = {};
    Site sites[count];
    UNROLL for (u32 i = 0; i < count; i++)
    {
        u32 step = first_step + i * steps_apart;
        sites[i] = {tile.tile, row_set, T4_STEP_COLUMNS * step + T4_OCTET * octet};
        fetch_codes(step < w.steps, tile.octets(w, step, octet % 2), 4 * row_set + octet / 2,
                    steps[i].codes[0]);
        format.fetch_scales(step < w.steps, w, sites[i], steps[i]);
    }

    Output output{p.out};
    UNROLL for (u32 i = 0; i < count; i++)
    {
        UNROLL for (int row = 0; row < T4_LANE_ROWS; row++)
        {
            Octet weights = tile.row_f32(format, steps[i], 0, row);
            UNROLL for (int j = 0; j < T4_OCTET; j++) if (Format::is_nan(steps[i], row, j))
                weights.at[j] = as_float(0x7fffffff);
            u32 n = sites[i].first_row() + row, column = sites[i].column;
            if (n >= w.n || column >= w.columns)
                continue;
            if (w.inputs || w.k % T4_OCTET)
                scatter(w, output, (u64)n * w.k, column, weights);
            else
                output.put((u64)n * w.k + column, weights.at, T4_OCTET, true);
        }
    }
    output.finish();
}
