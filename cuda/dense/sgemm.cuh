/* The tuned sgemm. It never splits K, so each sum has the baseline's order and bits.
 *
 * A warp is 8 x 4 lanes, and a lane owns quads of 4 adjacent lines of A and of B:
 *
 *   m:  | 0 | 1 | ... | 7 | 0 | ...     QuadsM times 32 lines
 *   n:  | 0 | ... | 3 | 0 | ...         QuadsN times 16 lines
 *
 * so every shared load is 16 bytes, adjacent or broadcast. The next stage comes from global memory
 * into registers while this one multiplies; two shared stages need one barrier each. */
#pragma once

#include "cuda/dense/sgemm_common.cuh"

static DEVICE bool is_aligned(u64 address, u32 stride)
{
    return address % 16 == 0 && stride % 4 == 0;
}

/* ptxas would work a thread's addresses out again in every stage; it cannot redo a shuffle. */
static DEVICE u32 kept(u32 value)
{
    return shuffle_xor(value, 0);
}

/* Moves Lines x Depth values of one operand to shared memory, as [k][line], in quads that are
 * adjacent in global memory. */
template <u32 Lines, u32 Depth, u32 Threads, bool AlongK>
struct Stager {
    static constexpr u32 PITCH = 4 * (Lines + T4_SGEMM_PADDING), BYTES = Depth * PITCH;
    static constexpr u32 QUADS = Lines * Depth / 4 / Threads;
    /* Along k, two threads take a line's 32-byte sector; the padding keeps their banks apart. */
    static constexpr u32 ACROSS = AlongK ? 2 : Lines / 4, DOWN = Threads / ACROSS;
    static_assert(QUADS >= 1 && (AlongK ? Lines : Depth) % DOWN == 0, "threads must tile a stage");

    u64 next;
    u32 stride, whole_k; /* stages that end by whole_k need no checks */
    Words<4> quads[QUADS];

    static DEVICE u32 own_line()
    {
        return AlongK ? thread_index() / ACROSS : thread_index() % ACROSS * 4;
    }
    static DEVICE u32 own_k()
    {
        return AlongK ? thread_index() % ACROSS * 4 : thread_index() / ACROSS;
    }
    static DEVICE u32 own_place()
    {
        return own_k() * PITCH + 4 * own_line();
    }
    static DEVICE u32 quad_line(u32 quad)
    {
        return AlongK ? quad * DOWN % Lines : 0;
    }
    static DEVICE u32 quad_k(u32 quad)
    {
        return AlongK ? quad * DOWN / Lines * 8 : quad * DOWN;
    }
    DEVICE u64 offset(u32 line, u32 k) const
    {
        return 4 * (AlongK ? (u64)line * stride + k : (u64)k * stride + line);
    }

    DEVICE Stager(const t4_dense_lines &lines, u32 first_line, u32 length)
    {
        stride = AlongK ? lines.line_stride : lines.k_stride;
        next = lines.address + offset(first_line + own_line(), own_k());
        whole_k =
            is_aligned(lines.address, stride) && first_line + Lines <= lines.count ? length : 0;
    }

    DEVICE void fetch_whole()
    {
        UNROLL
        for (u32 q = 0; q < QUADS; q++)
            quads[q] = load<4>(next + offset(quad_line(q), quad_k(q)));
        next += offset(0, Depth);
    }

    DEVICE void fetch_checked(int lines_left, int k_left, u32 padding)
    {
        lines_left -= own_line();
        k_left -= own_k();
        UNROLL
        for (u32 q = 0; q < QUADS; q++) {
            u64 address = next + offset(quad_line(q), quad_k(q));
            int lines = lines_left - (int)quad_line(q), ks = k_left - (int)quad_k(q);
            int valid = AlongK ? (lines > 0 ? ks : 0) : (ks > 0 ? lines : 0);
            UNROLL
            for (int e = 0; e < 4; e++)
                quads[q][e] = load_if(e < valid, address + 4 * e, padding);
        }
        next += offset(0, Depth);
    }

    DEVICE void put(u32 own) const
    {
        UNROLL
        for (u32 q = 0; q < QUADS; q++) {
            u32 address = own + quad_k(q) * PITCH + 4 * quad_line(q);
            if constexpr (AlongK) {
                UNROLL
                for (u32 e = 0; e < 4; e++)
                    store_shared<1>(address + e * PITCH, {quads[q][e]});
            } else {
                store_shared(address, quads[q]);
            }
        }
    }
};

template <u32 WarpsM, u32 WarpsN, u32 QuadsM, u32 QuadsN, u32 Depth, bool AAlongK, bool BAlongK>
struct Sgemm {
    static constexpr u32 THREADS = WARP * WarpsM * WarpsN;
    static constexpr u32 TILE_M = WarpsM * QuadsM * 32, TILE_N = WarpsN * QuadsN * 16;
    using StagerA = Stager<TILE_M, Depth, THREADS, AAlongK>;
    using StagerB = Stager<TILE_N, Depth, THREADS, BAlongK>;
    static constexpr u32 STAGE_BYTES = StagerA::BYTES + StagerB::BYTES;

    struct Fragment {
        Words<4> a[QuadsM], b[QuadsN];
    };

    float sums[4 * QuadsN][4 * QuadsM];

    /* Lanes zigzag, so that any four in a row read only two quads of A and two of B. */
    static DEVICE u32 own_m()
    {
        return thread_index() / WARP % WarpsM * QuadsM * 32 + thread_index() / 2 % 8 * 4;
    }
    static DEVICE u32 own_n()
    {
        u32 lane = thread_index() % WARP;
        return thread_index() / WARP / WarpsM * QuadsN * 16 + (lane / 16 * 2 + lane % 2) * 4;
    }

    static DEVICE Fragment read(u32 a_from, u32 b_from, u32 k)
    {
        Fragment f;
        UNROLL
        for (u32 q = 0; q < QuadsM; q++)
            f.a[q] = load_shared<4>(a_from + (k * StagerA::PITCH + 128 * q));
        UNROLL
        for (u32 q = 0; q < QuadsN; q++)
            f.b[q] = load_shared<4>(b_from + (k * StagerB::PITCH + 64 * q));
        return f;
    }

    /* Back and forth, so that each fma shares an operand with the one before it. */
    DEVICE void multiply(const Fragment &f)
    {
        UNROLL
        for (u32 j = 0; j < 4 * QuadsN; j++) {
            UNROLL
            for (u32 step = 0; step < 4 * QuadsM; step++) {
                u32 i = j % 2 ? 4 * QuadsM - 1 - step : step;
                sums[j][i] = fused_bits(f.a[i / 4][i % 4], f.b[j / 4][j % 4], sums[j][i]);
            }
        }
    }

    DEVICE void accumulate(const t4_sgemm_params &p, u32 first_m, u32 first_n)
    {
        StagerA a(p.a, first_m, p.k);
        StagerB b(p.b, first_n, p.k);
        u32 whole_k = smaller(a.whole_k, b.whole_k), stage = 0;
        u32 a_from = kept(shared_base() + 4 * own_m());
        u32 b_from = kept(shared_base() + 4 * own_n() + StagerA::BYTES);
        u32 a_to = kept(shared_base() + StagerA::own_place());
        u32 b_to = kept(shared_base() + StagerB::own_place() + StagerA::BYTES);
        Fragment f[2];

        auto fetch_checked = [&](u32 k) INLINED {
            a.fetch_checked(p.a.count - first_m, p.k - k, A_PADDING);
            b.fetch_checked(p.b.count - first_n, p.k - k, B_PADDING);
        };
        auto publish = [&]() INLINED {
            stage = STAGE_BYTES - stage;
            a.put(a_to + stage);
            b.put(b_to + stage);
            sync_block();
        };
        auto multiply_stage = [&]() INLINED {
            UNROLL
            for (u32 step = 0; step < Depth; step++) {
                if (step == Depth - 1)
                    publish();
                f[(step + 1) % 2] = read(a_from + stage, b_from + stage, (step + 1) % Depth);
                multiply(f[step % 2]);
            }
        };

        fetch_checked(0);
        publish();
        f[0] = read(a_from + stage, b_from + stage, 0);
        u32 k = 0;
        NO_UNROLL
        for (; k + 2 * Depth <= whole_k; k += Depth) {
            a.fetch_whole();
            b.fetch_whole();
            multiply_stage();
        }
        NO_UNROLL
        for (; k < p.k; k += Depth) {
            fetch_checked(k + Depth);
            multiply_stage();
        }
        sync_block();
    }

    DEVICE void write(const t4_sgemm_params &p, u32 first_m, u32 first_n) const
    {
        u32 m = first_m + own_m(), n = first_n + own_n();
        bool by_quads = p.beta == 0 && is_aligned(p.c, p.ldc) && first_m + TILE_M <= p.a.count;
        UNROLL
        for (u32 j = 0; j < 4 * QuadsN; j++) {
            u32 column = n + j / 4 * 16 + j % 4;
            if (column >= p.b.count)
                break;
            u64 address = p.c + 4 * (m + (u64)column * p.ldc);
            if (by_quads)
                write_quads(p, address, sums[j]);
            else
                write_checked(p, address, p.a.count - m, sums[j]);
        }
    }

    static DEVICE void write_quads(const t4_sgemm_params &p, u64 address,
                                   const float (&column)[4 * QuadsM])
    {
        UNROLL
        for (u32 q = 0; q < QuadsM; q++) {
            Words<4> c;
            UNROLL
            for (u32 e = 0; e < 4; e++)
                c[e] = as_bits(mul(p.alpha, column[4 * q + e]));
            store(address + 128 * q, c);
        }
    }

    /* With beta = 0 the addend is -0, which leaves alpha times the sum as it is. */
    static DEVICE void write_checked(const t4_sgemm_params &p, u64 address, int rows_left,
                                     const float (&column)[4 * QuadsM])
    {
        int rows_to_read = p.beta == 0 ? 0 : rows_left;
        float beta = p.beta == 0 ? -0.0f : p.beta;
        u32 old[4 * QuadsM];
        UNROLL
        for (int i = 0; i < (int)(4 * QuadsM); i++) {
            int row = i / 4 * 32 + i % 4;
            old[i] = load_coherent_if(row < rows_to_read, address + 4 * row, 0);
        }
        UNROLL
        for (int i = 0; i < (int)(4 * QuadsM); i++) {
            int row = i / 4 * 32 + i % 4;
            float c = fused(p.alpha, column[i], mul(beta, as_float(old[i])));
            store_if(row < rows_left, address + 4 * row, as_bits(c));
        }
    }

    static DEVICE void run(const t4_sgemm_params &p)
    {
        u32 tiles_m = ceil_div(p.a.count, TILE_M), tiles_n = ceil_div(p.b.count, TILE_N);
        NO_UNROLL
        for (u32 index = block_index(); index < tiles_m * tiles_n; index += grid_size()) {
            Tile tile = tile_at(index, tiles_m, tiles_n);
            Sgemm block = {};
            block.accumulate(p, tile.m * TILE_M, tile.n * TILE_N);
            block.write(p, tile.m * TILE_M, tile.n * TILE_N);
        }
    }
};
