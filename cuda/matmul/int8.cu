/* The INT8 path. The contract is in ref/matmul_int8.h. x is m8n8k16's A, and comes through shared
 * memory; the weights are its B, and go from global memory to registers.
 *
 * A T4 that runs this is held back by power, so what counts is the number of instructions and
 * bytes. Each integer sum takes two: it starts at INTEGER_MAGIC and so ends as a float, one
 * multiply-add applies x's scale and takes the magic off, and another applies the weights' and
 * accumulates. */
#include "cuda/matmul/bias.cuh"
#include "cuda/matmul/int8_quantize.cuh"
#include "cuda/matmul/int8_weights.cuh"

namespace
{

DEVICE Words<2> mma_m8n8k16(u32 a, u32 b, Words<2> c)
{
    Words<2> d;
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};"
                 : "=r"(d[0]), "=r"(d[1])
                 : "r"(a), "r"(b), "r"(c[0]), "r"(c[1]));
    return d;
}

/* Copies x to a stage of shared memory, a run at a time, through registers. A stage is laid out
 * for Rows, however few the block has. */
template <int Rows, int Threads>
struct Copier {
    static constexpr int PIECES = Rows * T4_RUN_COLUMNS / (16 * Threads);
    static_assert(PIECES * 16 * Threads == Rows * T4_RUN_COLUMNS && Rows <= Threads,
                  "threads must share a run evenly");
    const t4_int8_params &p;
    u32 first_run, rows, thread;
    Words<4> codes[PIECES] = {};
    Words<1> scale = {};

    /* Beyond the last run, it loads that again. */
    DEVICE void fetch(u32 run)
    {
        u64 from = p.x + (u64)(first_run + smaller(run, p.runs.count - 1)) *
                             (p.runs.block_m * T4_RUN_ROW_BYTES);
        u64 first = settled(from + 4 * p.runs.block_m + 16 * thread);
        UNROLL
        for (int i = 0; i < PIECES; i++)
            load_pinned_if(thread + Threads * i < rows * (T4_RUN_COLUMNS / 16),
                           first + 16 * Threads * i, codes[i]);
        load_pinned_if(thread < rows, from + 4 * thread, scale);
    }

    DEVICE void fill(u32 stage) const
    {
        UNROLL
        for (int i = 0; i < PIECES; i++)
            store_shared(stage + 4 * Rows + 16 * (thread + Threads * i), codes[i]);
        if (thread < Rows)
            store_shared(stage + 4 * thread, scale);
    }
};

/* A lane's integer sums for one row of x and one run, with the magic in them, and their scale. */
struct Products {
    Words<2> c[T4_LANE_ROWS];
    float scale;

    /* The scale has 22 bits and the magic two, so their product is exact. */
    DEVICE void add_to(float (&sums)[LANE_OUTPUTS], const Operands &b) const
    {
        float magic = mul(scale, as_float(INTEGER_MAGIC | 1u << 31));
        UNROLL
        for (int i = 0; i < LANE_OUTPUTS; i++)
            sums[i] = fused(fused(as_float(c[i % 4][i / 4]), scale, magic), b.scales[i], sums[i]);
    }
};

/* Reads a stage's fragments of eight rows in order, each half while the one before is multiplied.
 */
template <int Rows>
struct Fragments {
    u32 stage, lane;
    Words<2> magic;
    Words<4> halves[2] = {half_at(0)};
    Words<2> scales = {};

    DEVICE Words<4> half_at(int index) const
    {
        u32 g = lane / 4, t = lane % 4;
        return load_shared<4>(stage + 4 * Rows + T4_RUN_COLUMNS * (g + index / 2 * 8) + 16 * t +
                              64 * (index % 2 ^ g % 2));
    }

    DEVICE Products multiply(int fragment, const Operands &b)
    {
        if (fragment % 2 == 0)
            scales = load_shared<2>(stage + 8 * (lane / 4) + 32 * fragment);
        Products sums = {{magic, magic, magic, magic}, as_float(scales[fragment % 2])};
        UNROLL
        for (int half = 0; half < 2; half++) {
            if (2 * fragment + half + 1 < Rows / 4)
                halves[1 - half] = half_at(2 * fragment + half + 1);
            UNROLL
            for (int i = 0; i < 4 * T4_LANE_ROWS; i++)
                sums.c[i % 4] = mma_m8n8k16(halves[half][i / 4], b.rows[i % 4][4 * half + i / 4],
                                            sums.c[i % 4]);
        }
        return sums;
    }
};

template <int Rows>
struct Totals {
    static constexpr int FRAGMENTS = Rows / 8;
    float at[FRAGMENTS][LANE_OUTPUTS] = {};

    /* Each fragment is scaled during the next one's products. The branches that end a short tile
     * also hold ptxas to that order; without them it puts the scaling off, and spills. */
    template <int Fragment>
    DEVICE void add_from(Fragments<Rows> &x, u32 rows, const Operands &b, const Products &own)
    {
        if constexpr (Fragment + 1 < FRAGMENTS)
            if (Fragment == 0 || 8 * (Fragment + 1) < rows) {
                Products next = x.multiply(Fragment + 1, b);
                own.add_to(at[Fragment], b);
                return add_from<Fragment + 1>(x, rows, b, next);
            }
        own.add_to(at[Fragment], b);
    }

    /* Rows `first`, `first` + 8 and so on, from output n. That is 16 bytes of f16 a lane, so the
     * lanes need no exchange. */
    DEVICE void write(const t4_int8_params &p, u32 first, u32 end, u32 n)
    {
        Output output{p.y};
        float bias[LANE_OUTPUTS];
        UNROLL
        for (int quad = 0; quad < LANE_OUTPUTS; quad += 4) {
            Bias fetched;
            fetched.fetch(p.w.bias, p.bias_dtype, n + quad, p.w.n);
            UNROLL
            for (int i = 0; i < 4; i++)
                bias[quad + i] = fetched.value(p.bias_dtype, i);
        }
        auto put = [&](int fragment, u32 m, bool aligned) INLINED {
            float y[LANE_OUTPUTS];
            UNROLL
            for (int i = 0; i < LANE_OUTPUTS; i++)
                y[i] = add(at[fragment][i], bias[i]);
            output.put((u64)m * p.w.n + n, y, p.w.n - n, aligned);
        };
        if (p.w.n % LANE_OUTPUTS == 0) {
            UNROLL
            for (int fragment = 0; fragment < FRAGMENTS; fragment++)
                if (first + 8 * fragment < end)
                    put(fragment, first + 8 * fragment, true);
        } else {
            /* Rare, so the loop is rolled, and shifts each fragment in. */
            NO_UNROLL
            for (u32 m = first; m < end; m += 8) {
                put(0, m, false);
                UNROLL
                for (int i = 0; i < (FRAGMENTS - 1) * LANE_OUTPUTS; i++)
                    at[i / LANE_OUTPUTS][i % LANE_OUTPUTS] =
                        at[i / LANE_OUTPUTS + 1][i % LANE_OUTPUTS];
            }
        }
        output.finish();
    }
};

struct Place {
    u32 tile_m, first_row, rows, tile;
};

/* Blocks go down bands of rows, so that a wave shares both x and W in the L2. */
template <int Warps>
DEVICE Place place_of(const t4_int8_params &p, u32 block)
{
    constexpr u32 band = 8;
    u32 top = block / (band * p.tiles_n) * band, rest = block - top * p.tiles_n;
    u32 height = smaller(band, p.tiles_m - top), tile_m = top + rest % height;
    u32 first_row = tile_m * p.runs.block_m;
    return {tile_m, first_row, smaller(p.runs.block_m, p.m - first_row),
            rest / height * Warps + thread_index() / WARP};
}

/* While one stage is read, the next is filled. The third lets the barrier stand among the products,
 * and not between two runs. */
template <int Bits, int Rows, int Warps>
DEVICE void run_int8(const t4_int8_params &p)
{
    constexpr u32 stage_bytes = Rows * T4_RUN_ROW_BYTES;
    u32 lane = thread_index() % WARP, zero = p.m >> 31;
    Place place = place_of<Warps>(p, block_index());
    /* A warp beyond the layer's edge repeats the last tile, and its sums go unused. */
    RunWeights<Bits> weights(p, smaller(place.tile, p.w.tiles - 1), lane);
    Copier<Rows, WARP * Warps> x{p, place.tile_m * p.runs.count,
                                 (place.rows + T4_INT8_ROW_UNIT - 1) & ~(T4_INT8_ROW_UNIT - 1u),
                                 thread_index()};
    Totals<Rows> totals;
    /* If it looked uniform, ptxas would copy it into registers anew for each fragment. */
    Words<2> magic = {INTEGER_MAGIC | (lane & zero), INTEGER_MAGIC | (lane & p.m >> 30)};
    x.fetch(0);
    weights.fetch();
    x.fill(shared_base());
    x.fetch(1);
    sync_block();
    NO_UNROLL
    for (u32 run = 0, stage = 0; run < p.runs.count; run++) {
        Operands b = weights.decode();
        weights.fetch();
        Fragments<Rows> fragments{shared_base() + stage, lane, magic};
        Products first = fragments.multiply(0, b);
        stage = stage == (T4_INT8_STAGES - 1) * stage_bytes ? 0 : stage + stage_bytes;
        x.fill(shared_base() + stage);
        sync_block();
        x.fetch(run + 2);
        totals.template add_from<0>(fragments, place.rows, b, first);
    }
    /* Found again, or it would hold registers throughout. */
    place = place_of<Warps>(p, block_index() + (as_bits(totals.at[0][0]) & zero));
    u32 n = T4_TILE_ROWS * place.tile + LANE_OUTPUTS * (lane % 4);
    if (n < p.w.n)
        totals.write(p, place.first_row + lane / 4, place.first_row + place.rows, n);
}

} // namespace

#define INT8_KERNEL(bits, name, rows, warps, blocks)                                               \
    KERNEL((WARP * warps), blocks) w##bits##_##name(const t4_int8_params p)                        \
    {                                                                                              \
        run_int8<bits, rows, warps>(p);                                                            \
    }
#define BOTH_WIDTHS(...) INT8_KERNEL(4, __VA_ARGS__) INT8_KERNEL(8, __VA_ARGS__)
T4_INT8_TILINGS(BOTH_WIDTHS)

KERNEL(T4_QUANTIZE_THREADS, 4) quantize(const t4_quantize_params p)
{
    run_quantize(p);
}

KERNEL(T4_QUANTIZE_THREADS, 4) quantize_gathered(const t4_quantize_params p)
{
    run_gather(p);
}
