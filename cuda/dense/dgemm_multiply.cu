/* dgemm's third stage multiplies planes exactly, on s8 m8n8k16.
 *
 * A block takes 128 lines of A by 256 of B, and each of its 8 warps 64 by 64. B gives the mma its
 * rows and A its columns, so a thread's sums are adjacent in column-major C. At the mma's full rate
 * an SM reads 32 bytes of shared memory a clock and writes 12, of a T4's 64, and asks the L2
 * for 12. The next 64 of K come into registers while these multiply; two stages need one barrier
 * each. */
#include "cuda/dense/dgemm.cuh"

constexpr u32 PANELS = 3; /* one of A, two of B */
constexpr u32 CHUNK_BYTES = T4_OZAKI_PANEL * T4_OZAKI_CHUNK;
constexpr u32 STEPS = T4_OZAKI_TILE_K / T4_OZAKI_CHUNK;
constexpr u32 PANEL_BYTES = STEPS * CHUNK_BYTES, STAGE_BYTES = PANELS * PANEL_BYTES;
constexpr u32 COPIES = PANEL_BYTES / 16 / T4_OZAKI_THREADS;
static_assert(2 * STAGE_BYTES == T4_OZAKI_SHARED_BYTES, "two stages");

/* [mma row tile][line of A]. They start at 2^31, so a signed sum ends up as an unsigned one. */
using Sums = u32[8][16];
constexpr u32 SUM_BIAS = 0x80000000;

/* Four E2M1 codes as twice their values, in s8. A selector with its top bit set gives the sign of
 * the table's byte, which is 0: so one lookup keeps the positive codes and one the negative. */
static DEVICE u32 widen_e2m1(u32 codes)
{
    constexpr u32 LOW = 0x03020100, HIGH = 0x0c080604, SIGNS = 0x80808080;
    return ((prmt(LOW, HIGH, codes) | SIGNS) - prmt(LOW, HIGH, codes ^ 0x8888)) ^ SIGNS;
}

static DEVICE Words<4> as_s8(const Words<4> &bytes)
{
    return bytes;
}

static DEVICE Words<4> as_s8(const Words<2> &codes)
{
    return {widen_e2m1(codes[0]), widen_e2m1(codes[0] >> 16), widen_e2m1(codes[1]),
            widen_e2m1(codes[1] >> 16)};
}

/* A chunk of a line is Count words in global memory. */
template <int Count>
struct Copier {
    static constexpr u32 TILE_BYTES = PANEL_BYTES / 4 * Count;
    u64 next[PANELS];
    Words<Count> held[PANELS][COPIES];

    DEVICE void aim(u32 which, u64 planes, u64 first_tile)
    {
        next[which] = planes + first_tile * TILE_BYTES + thread_index() * 4 * Count;
    }

    /* After the last tile it stays put, so the loop needs no branch. */
    DEVICE void fetch(bool more)
    {
        UNROLL
        for (u32 panel = 0; panel < PANELS; panel++) {
            UNROLL
            for (u32 i = 0; i < COPIES; i++)
                held[panel][i] = load<Count>(next[panel] + i * TILE_BYTES / COPIES);
            next[panel] += more ? TILE_BYTES : 0;
        }
    }

    DEVICE void publish(u32 stage) const
    {
        UNROLL
        for (u32 i = 0; i < PANELS * COPIES; i++)
            store_shared(stage + 16 * thread_index() + i * PANEL_BYTES / COPIES,
                         as_s8(held[i / COPIES][i % COPIES]));
        sync_block();
    }
};

struct Fragment {
    Words<4> a[2], b[2];
};

static DEVICE u32 warp_m()
{
    return thread_index() / WARP % 2 * 64;
}

static DEVICE u32 warp_n()
{
    return thread_index() / WARP / 2 * 64;
}

static DEVICE Fragment read(u32 stage, u32 step)
{
    u32 lane = stage + thread_index() % WARP * 16;
    u32 a = lane + warp_m() * 16;
    u32 b = lane + (1 + warp_n() / T4_OZAKI_PANEL) * PANEL_BYTES + warp_n() % T4_OZAKI_PANEL * 16;
    u32 offset = step * CHUNK_BYTES;
    return {{load_matrices(a + offset), load_matrices(a + offset + 512)},
            {load_matrices(b + offset), load_matrices(b + offset + 512)}};
}

/* Back and forth, so that each mma shares an operand with the one before it. */
static DEVICE void multiply(Sums &sums, const Fragment &f)
{
    UNROLL
    for (u32 j = 0; j < 8; j++) {
        UNROLL
        for (u32 step = 0; step < 8; step++) {
            u32 i = j % 2 ? 7 - step : step;
            mma_m8n8k16(sums[i][2 * j], sums[i][2 * j + 1], f.b[i / 4][i % 4], f.a[j / 4][j % 4]);
        }
    }
}

template <int Count>
static DEVICE void accumulate(Sums &sums, Copier<Count> &copier, u32 tiles)
{
    u32 stage = shared_base(), both_stages = 2 * stage + STAGE_BYTES;
    copier.fetch(tiles > 1);
    copier.publish(stage);
    Fragment f[2] = {read(stage, 0)};
    NO_UNROLL
    for (u32 left = tiles; left > 0; left--) {
        copier.fetch(left > 2);
        UNROLL
        for (u32 step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                stage = both_stages - stage;
                copier.publish(stage);
            }
            f[(step + 1) % 2] = read(stage, (step + 1) % STEPS);
            multiply(sums, f[step % 2]);
        }
    }
}

/* Takes sums to weight * sum mod m, as byte-wise dot products. The weight is the limbs' position
 * times the inverse that the Chinese remainder theorem will need. */
struct Reducer {
    Modulus m;
    u32 weights = 0, unbias;

    DEVICE Reducer(const t4_ozaki_multiply_params &p, u32 index) : m(load_modulus(p.table, index))
    {
        u32 weight = m.reduce(m.inverse * (p.diagonal == 0 ? 1 : p.diagonal == 1 ? 13 : 169));
        UNROLL
        for (u32 j = 0; j < 4; j++)
            weights |= m.reduce(weight * (m.powers[0] >> 8 * j & 255)) << 8 * j;
        unbias = m.value - m.reduce(dot_bytes(SUM_BIAS, weights, 0));
    }

    DEVICE void write(u64 address, const u32 (&sums)[16], bool accumulate) const
    {
        Words<4> bytes = {};
        if (accumulate)
            bytes = load_coherent<4>(address);
        UNROLL
        for (u32 i = 0; i < 4; i++) {
            auto residue = [&](u32 e) {
                u32 old = dot_bytes(bytes[i], 1u << 8 * e, unbias);
                return m.reduce(dot_bytes(sums[4 * i + e], weights, old));
            };
            bytes[i] = low_bytes(residue(0), residue(1), residue(2), residue(3));
        }
        store(address, bytes);
    }
};

static DEVICE void write_s64(u64 address, const u32 (&sums)[16], bool accumulate)
{
    UNROLL
    for (u32 i = 0; i < 16; i += 2) {
        Words<4> old = {};
        if (accumulate)
            old = load_coherent<4>(address + 8 * i);
        u64 first = join(old[0], old[1]) + sums[i] - SUM_BIAS;
        u64 second = join(old[2], old[3]) + sums[i + 1] - SUM_BIAS;
        store<4>(address + 8 * i,
                 {(u32)first, (u32)(first >> 32), (u32)second, (u32)(second >> 32)});
    }
}

/* Visits each of the thread's runs of 16 sums that lies inside the matrix. */
template <class Write>
static DEVICE void for_each_run(const t4_ozaki_multiply_params &p, Tile tile, u32 job,
                                const Sums &sums, Write write)
{
    u32 lane = thread_index() % WARP, m = tile.m * T4_OZAKI_TILE_M + warp_m() + lane % 4 * 16;
    UNROLL
    for (u32 i = 0; i < 8; i++) {
        u32 n = tile.n * T4_OZAKI_TILE_N + warp_n() + line_in_slot(lane / 4) + 2 * i;
        if (m < p.m && n < p.n)
            write(((u64)job * p.n + n) * p.pitch + m, sums[i]);
    }
}

template <int Count>
static DEVICE void multiply_planes(const t4_ozaki_multiply_params &p)
{
    Tile tile =
        tile_at(block_index(), ceil_div(p.m, T4_OZAKI_TILE_M), ceil_div(p.n, T4_OZAKI_TILE_N));
    u32 job = p.first_modulus + block_index_y();
    u32 modulus = p.table ? job : 0, diagonal = p.table ? p.diagonal : job;
    u32 first_limb = diagonal - smaller(diagonal, p.b_limbs - 1);
    u32 limbs = smaller(diagonal, p.a_limbs - 1) + 1 - first_limb;
    u32 a_plane = modulus * p.a_limbs + first_limb;
    u32 b_plane = (modulus + 1) * p.b_limbs - 1 - (diagonal - first_limb);

    Copier<Count> copier;
    copier.aim(0, p.a, (u64)(tile.m * p.a_planes + a_plane) * p.k_tiles);
    copier.aim(1, p.b, (u64)(2 * tile.n * p.b_planes + b_plane) * p.k_tiles);
    copier.aim(2, p.b, (u64)((2 * tile.n + 1) * p.b_planes + b_plane) * p.k_tiles);
    Sums sums;
    UNROLL
    for (u32 i = 0; i < 8 * 16; i++)
        sums[i / 16][i % 16] = SUM_BIAS;
    accumulate(sums, copier, limbs * p.k_tiles);

    if (p.table) {
        Reducer reducer(p, job);
        for_each_run(p, tile, job, sums, [&](u64 index, const u32(&run)[16]) {
            reducer.write(p.sums + index, run, p.accumulate);
        });
    } else {
        for_each_run(p, tile, job, sums, [&](u64 index, const u32(&run)[16]) {
            write_s64(p.sums + 8 * index, run, p.accumulate);
        });
    }
}

KERNEL(T4_OZAKI_THREADS, 1) dgemm_multiply_s8(const t4_ozaki_multiply_params p)
{
    multiply_planes<4>(p);
}

/* Turing has no FP4 unit: the codes are widened to s8 on their way to shared memory. */
KERNEL(T4_OZAKI_THREADS, 1) dgemm_multiply_e2m1(const t4_ozaki_multiply_params p)
{
    multiply_planes<2>(p);
}
