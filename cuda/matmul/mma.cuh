/* The MMA path's main loop. Weights are m16n8k8's 16-row operand, so a small batch wastes little.
 * They go from global memory straight to registers, and are decoded there.
 *
 * ptxas gives all loads that cross a loop's back edge one scoreboard, so to wait for one is to
 * wait for all. A round therefore waits once, at its top. Then either
 *   - each step's registers are refilled as soon as it is done, and other warps cover the wait, or
 *   - (ahead) the round is copied aside and all of the next is requested before any arithmetic. */
#pragma once

#include "cuda/matmul/activations.cuh"
#include "cuda/matmul/weights.cuh"

template <bool First, class A, class B>
struct Choose {
    using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
    using Type = B;
};

template <class Format, class Shape>
struct Mma {
    static constexpr bool NORMALISED = true;
    static constexpr int TILES = Shape::TILES, ROUND = round_steps<Shape, Step<Format>>();
    static constexpr int FRAGMENTS = Shape::ROWS / 8, HELD = Shape::HELD / 8;
    using X = typename Choose<Shape::WAYS == 0, DirectX<Shape, ROUND>, SharedX<Shape, ROUND>>::Type;

    const t4_matmul_params &p;
    const Work &work;
    const Format &format;
    WeightTile<Format, true> tiles[TILES];
    Step<Format> ring[ROUND][TILES] = {};
    /* [tile][lane rows 0-1 or 2-3][fragment of x][m16n8k8's c] */
    float sums[TILES][2][FRAGMENTS][4] = {};

    DEVICE Mma(const t4_matmul_params &params, const Work &its_work, const Format &its_format)
        : p(params), work(its_work), format(its_format)
    {
        UNROLL for (int t = 0; t < TILES; t++) tiles[t].open(
            p.w, work.first_tile + Shape::warp_n() * TILES + t, Shape::lane() / 4);
    }

    DEVICE void fetch_weights(int slot, u32 step)
    {
        UNROLL for (int t = 0; t < TILES; t++) tiles[t].fetch(step < work.end_step, format, p.w,
                                                              step, Shape::lane(), ring[slot][t]);
    }

    DEVICE void multiply_octet(const X &x, const Step<Format> (&steps)[TILES], int slot, int half)
    {
        Words<4> a[TILES][T4_LANE_ROWS];
        UNROLL for (int first = 0; first < FRAGMENTS; first += HELD)
        {
            Words<4> b[HELD];
            UNROLL for (int i = 0; i < HELD; i++) b[i] = x.fragment(slot, half, first + i);
            UNROLL for (int t = 0; t < TILES; t++)
            {
                UNROLL for (int row = 0; row < T4_LANE_ROWS; row++) if (first == 0) a[t][row] =
                    tiles[t].row_f16(format, steps[t], half, row);
                multiply_tile(a[t], b, t, first);
            }
        }
    }

    DEVICE void multiply_tile(const Words<4> (&a)[T4_LANE_ROWS], const Words<4> (&b)[HELD],
                              int tile, int first)
    {
        UNROLL for (int pair = 0; pair < 4; pair++) UNROLL for (int half = 0; half < 2; half++)
            UNROLL for (int i = 0; i < HELD; i++) mma_m16n8k8(
                sums[tile][half][first + i], a[2 * half][pair], a[2 * half + 1][pair], b[i][pair]);
    }

    /* Steps past the end keep stale, finite weights and get zeros for x: they add nothing. */
    DEVICE void add_round(X &x, u32 next_step)
    {
        u32 ways = Shape::ways();
        Step<Format> round[ROUND][TILES];
        x.publish();
        UNROLL for (int slot = 0; slot < ROUND; slot++)
        {
            UNROLL for (int t = 0; t < TILES; t++) round[slot][t] = ring[slot][t];
            if (Shape::AHEAD)
                fetch_weights(slot, next_step + slot * ways);
            if (X::SHARED)
                x.fetch(slot, next_step + slot * ways);
        }
        x.wait();
        UNROLL for (int slot = 0; slot < ROUND; slot++)
        {
            multiply_octet(x, round[slot], slot, 0);
            multiply_octet(x, round[slot], slot, 1);
            if (!Shape::AHEAD)
                fetch_weights(slot, next_step + slot * ways);
            if (!X::SHARED)
                x.fetch(slot, next_step + slot * ways);
        }
    }

    DEVICE void add_plane(u64 plane)
    {
        X x(p, work, plane);
        u32 step = work.first_step + Shape::way();
        UNROLL for (int slot = 0; slot < ROUND; slot++)
        {
            fetch_weights(slot, step + slot * Shape::ways());
            x.fetch(slot, step + slot * Shape::ways());
        }
        NO_UNROLL while (step < work.end_step)
        {
            step += ROUND * Shape::ways();
            add_round(x, step);
        }
        /* What comes next reuses the stages. */
        if (X::SHARED)
            sync_block();
    }

    DEVICE void accumulate()
    {
        NO_UNROLL for (u32 plane = 0;;)
        {
            add_plane(p.x + 2 * (u64)(plane * p.m) * p.w.columns);
            if (++plane == p.planes)
                return;
            UNROLL for (int i = 0; i < TILES * 2 * FRAGMENTS * 4; i++)
            {
                float &sum =
                    sums[i / (8 * FRAGMENTS)][i / (4 * FRAGMENTS) % 2][i / 4 % FRAGMENTS][i % 4];
                sum = mul(sum, 1.0f / (1 << T4_PLANE_BITS));
            }
        }
    }

    /* c0 and c1 are one output for rows 2 t and 2 t + 1 of x; c2 and c3 are the next output. */
    DEVICE void deposit(int pass) const
    {
        constexpr int count = Shape::PASS / 8;
        UNROLL for (int i = 0; i < count; i++) UNROLL for (int t = 0; t < TILES; t++)
            UNROLL for (int odd = 0; odd < 2; odd++)
        {
            const float(&low)[4] = sums[t][0][pass * count + i];
            const float(&high)[4] = sums[t][1][pass * count + i];
            u32 row = 8 * (i * Shape::WARPS_M + Shape::warp_m()) + 2 * (Shape::lane() % 4) + odd;
            u32 quad = 8 * (Shape::warp_n() * TILES + t) + Shape::lane() / 4;
            store_shared<4>(Shape::sums_address(Shape::way(), row, quad),
                            {as_bits(low[odd]), as_bits(low[2 + odd]), as_bits(high[odd]),
                             as_bits(high[2 + odd])});
        }
    }
};
