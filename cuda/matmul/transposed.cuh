/* The main loop of dX = dY W, from the forward packing. The contract is in ref/backward_input.h.
 *
 * To the rest of the kernel this is a matmul by W's transpose: p.w has that shape, its outputs are
 * W's columns, and its step is two of W's tiles. A warp keeps to one vec8 of one of W's steps, and
 * movmatrix turns each decoded 8 x 8 block. */
#pragma once

#include "cuda/matmul/mma.cuh"

/* A turned block pairs rows r and r + 4 of each eight, so dY's vec8s are interleaved likewise.
 * Lane t of a fragment wants vec8 t of either tile. */
template <class Shape>
struct Gradients : Activations<Shape, 1, true> {
    using Base = Activations<Shape, 1, true>;

    DEVICE Gradients(const t4_matmul_params &params, const Work &its_work) : Base(params, its_work)
    {
        u32 vec8 = its_work.thread % 8;
        this->store_as(2 * (vec8 % 4) + vec8 / 4);
    }

    DEVICE u32 arrive(int set)
    {
        UNROLL
        for (int i = 0; i < Base::PIECES; i++) {
            Words<4> pairs = this->vec8s[0][i];
            UNROLL
            for (int r = 0; r < 4; r++)
                this->vec8s[0][i][r] =
                    prmt(pairs[r / 2], pairs[2 + r / 2], r % 2 ? 0x7632 : 0x5410);
        }
        return Base::arrive(set);
    }
};

template <class Format, class Shape>
struct Transposed : MmaSums<Shape> {
    static constexpr bool NORMALISED = true, ONE_EXPONENT = true, ROLLED = true, CROWDED = false,
                          WHOLE_QUADS = Format::WHOLE;
    static constexpr bool HAS_BIAS = false, MARKS_NANS = Format::BITS == 8;
    static constexpr int ROUND = 1;
    /* The one decoder with larger scales waits for memory as it fetches them anyway. */
    static constexpr bool AHEAD = Format::MAKES_V || sizeof(typename Format::Scales) <= 24;
    using Tile = WeightTile<Format, Format::PRESCALED>; /* which needs no exponents */

    const t4_matmul_params &p;
    const Work &work;
    const Format &format;
    t4_packed w;
    Gradients<Shape> x;
    u32 plane_zero = 0; /* keeps the first step's addresses from being held for the next plane */
    Step<Format> tiles[2][2]; /* each holds one vec8 */

    DEVICE Transposed(const t4_backward_params &params, const Work &its_work,
                      const Format &its_format)
        : p(params.matmul), work(its_work), format(its_format), w(p.w), x(p, work)
    {
        w.n = params.n;
        w.k = params.k;
        w.columns = params.columns;
        w.tiles = params.tiles;
        w.steps = params.steps;
    }

    /* Beyond either edge the last weights repeat. They meet zeros, or their sums go unused. */
    DEVICE void fetch_tile(u32 index, Step<Format> &into) const
    {
        /* As in locate: the largest steps leave no registers to keep the addresses in. */
        constexpr bool keeps = Format::PRESCALED || Format::LIGHT || sizeof(Step<Format>) < 64;
        u32 thread = work.thread + (keeps ? 0 : (index + plane_zero) >> 31);
        u32 lane = thread % WARP, warp_n = thread / WARP % Shape::WARPS_N;
        u32 step = smaller((work.first_tile + warp_n) / 2, w.steps - 1), half = warp_n % 2;
        u32 column = T4_STEP_COLUMNS * step + T4_LANE_COLUMNS * (lane % 4) + T4_VEC8 * half;
        Tile tile(w, index + plane_zero, 0);
        tile.fetch_codes(w, step, half * Tile::VEC8_BYTES, lane, into.codes[0]);
        format.fetch_scales(w, Site{tile.tile, lane / 4, column}, into);
    }

    DEVICE void fetch_weights(int set, u32 step)
    {
        UNROLL
        for (int i = 0; AHEAD && i < 2; i++)
            fetch_tile(2 * step + i, tiles[set][i]);
    }

    DEVICE void take_next()
    {
        UNROLL
        for (int i = 0; AHEAD && i < 2; i++)
            tiles[0][i] = tiles[1][i];
    }

    DEVICE Words<4> row_f16(const Step<Format> &tile, int row) const
    {
        if constexpr (Format::PRESCALED)
            return format.row_f16(tile, 0, row);
        else if constexpr (Format::MAKES_V)
            return format.row_f16(tile, 0, row, prmt(w.exponent, 0, 0));
        else
            return rounded(format.row_f32(tile, 0, row, power_of_two(-w.exponent)));
    }

    template <int Fragments>
    DEVICE void multiply_step(int set, int stage, u32 step)
    {
        UNROLL
        for (int i = 0; i < 2; i++) {
            if (!AHEAD)
                fetch_tile(2 * step + i, tiles[set][i]);
            Words<4> a[4];
            UNROLL
            for (int row = 0; row < T4_LANE_ROWS; row++) {
                Words<4> pairs = row_f16(tiles[set][i], row);
                UNROLL
                for (int pair = 0; pair < 4; pair++)
                    a[pair][row] = transpose_8x8(pairs[pair]);
            }
            this->template multiply_vec8<Fragments>(a, x, stage, 0, i);
        }
    }

    template <class Meanwhile>
    DEVICE void accumulate(Meanwhile meanwhile)
    {
        this->run_planes(*this, [&] {
            plane_zero = zero_after(plane_zero + 1, p);
            meanwhile();
        });
    }

    /* Lanes 4 apart hold the even and the odd outputs of a vec8, and trade for a half each. */
    DEVICE void deposit(const Work &work, int pass) const
    {
        u32 g = work.lane / 4;
        u32 quad = 16 * (work.warp_n / 2) + 4 * (g / 2) + 2 * (work.warp_n % 2) + g % 2;
        this->deposit_quads(work, pass, quad, [g](Words<4> own) {
            bool odd = g % 2;
            Words<4> outputs;
            UNROLL
            for (int i = 0; i < 2; i++) {
                u32 low = own[i], high = own[2 + i], traded = shuffle_xor(odd ? low : high, 4);
                outputs[2 * i] = odd ? traded : low;
                outputs[2 * i + 1] = odd ? high : traded;
            }
            return outputs;
        });
    }
};
