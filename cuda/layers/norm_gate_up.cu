/* RMSNorm, both projections and SwiGLU in one launch. The contract is in ref/layers/norm_gate_up.h.
 *
 * A tile of 32 outputs takes a warp for each of gate's chains, then for each of up's. Every block
 * works out the norm for itself while its first weights are under way, and keeps h in shared memory
 * as [row][chain][held steps]. The padding after a row keeps two rows' vec8s in different banks. */
#include "cuda/layers/norm.cuh"
#include "cuda/layers/silu.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/matmul/mma.cuh"

namespace
{

using Params = t4_gate_up_params;

DEVICE u32 k_slices(const Params &p)
{
    return 1 << p.slice_bits;
}

DEVICE u32 block_tiles(const Params &p)
{
    return block_size() / (2 * WARP) >> p.slice_bits;
}

DEVICE u32 h_address(const Params &p, u32 row, u32 k_slice)
{
    u32 chain_bytes = X_STEP_BYTES * p.held_steps;
    return shared_base() + row * (k_slices(p) * chain_bytes + T4_GATE_UP_ROW_PADDING) +
           k_slice * chain_bytes;
}

/* Four partial sums, of which the first then becomes the row's inverse RMS. */
DEVICE u32 norm_slot(const Params &p, u32 row)
{
    return shared_base() + p.norm_offset + 16 * row;
}

template <Access Kind, int Count>
DEVICE float add_squares(const t4_norm_params &p, u32 row)
{
    t4_output_params stream_out = {p.residual_out, 0, T4_KERNEL_F32};
    Output s_out{stream_out};
    bool writes = Kind != NARROW && p.residual_out && row % grid_size() == block_index();
    float squares = 0;
    for_strips<Kind, Count>((u64)row * p.k, p.k, [&](const Strip<Kind, Count> &strip) INLINED {
        Stream<Kind, Count> s(p, strip);
        UNROLL
        for (int i = 0; i < Count; i++) {
            squares = add_products(squares, s[i], s[i]);
            if (writes)
                strip.put(s_out, i, s[i]);
        }
    });
    return squares;
}

template <bool Whole>
DEVICE void find_norms(const Params &params)
{
    const t4_norm_params &p = params.norm;
    bool narrow = p.x_dtype != T4_KERNEL_F32 && !p.residual && !p.residual_out;
    NO_UNROLL
    for (u32 row = thread_index() / T4_ROW_THREADS; row < p.m; row += block_size() / T4_ROW_THREADS)
        share_sum(!Whole && p.k % T4_VEC8 ? add_squares<RAGGED, 1>(p, row)
                  : narrow                ? add_squares<NARROW, 2 * LONG_STRIP>(p, row)
                                          : add_squares<WIDE, LONG_STRIP>(p, row),
                  norm_slot(params, row));
    sync_block();
    if (thread_index() < p.m) {
        u32 slot = norm_slot(params, thread_index());
        store_shared<1>(slot, {as_bits(inverse_rms(p, shared_sum(slot)))});
    }
}

DEVICE void put_h_vec8(const Params &params, u32 row, u32 column, float inverse, u32 address)
{
    const t4_norm_params &p = params.norm;
    Strip<WIDE, 1> strip{(u64)row * p.k, column, p.k};
    Stream<WIDE, 1> s(p, strip);
    auto weight = strip.in_first_row().fetch(p.weight, p.weight_dtype);
    store_shared(address, column < p.k ? rounded(normalised(s[0], inverse, weight[0], p.weight))
                                       : Words<4>{});
}

/* The same for reordered or ragged rows, an element at a time. */
DEVICE void gather_h_vec8(const Params &params, u32 row, u32 column, float inverse, u32 address)
{
    const t4_norm_params &p = params.norm;
    NO_UNROLL
    for (u32 j = 0; j < T4_VEC8; j++) {
        u32 input = params.gate.inputs ? load<1>(params.gate.inputs + 4 * (u64)(column + j))[0]
                                       : column + j;
        float h = 0;
        if (input < p.k) {
            u64 index = (u64)row * p.k + input;
            float s = add(element(p.x, p.x_dtype, index),
                          p.residual ? element(p.residual, T4_KERNEL_F32, index) : 0);
            h = mul(mul(s, inverse), p.weight ? element(p.weight, p.weight_dtype, input) : 1);
        }
        store_shared_u16(address + 2 * j, f32_to_f16(h));
    }
}

/* The part of h that lies `done` steps into each chain. */
template <bool Whole>
DEVICE void hold_h(const Params &p, u32 done)
{
    u32 vec8s = T4_STEP_COLUMNS / T4_VEC8 * smaller(p.held_steps, p.chain_steps - done);
    NO_UNROLL
    for (u32 i = thread_index(); i < k_slices(p) * p.norm.m * vec8s; i += block_size()) {
        u32 vec8 = i % vec8s, k_slice = i / vec8s & (k_slices(p) - 1),
            row = i / vec8s >> p.slice_bits;
        u32 column = T4_STEP_COLUMNS * (k_slice * p.chain_steps + done) + T4_VEC8 * vec8;
        if (column >= p.gate.columns)
            continue;
        float inverse = as_float(load_shared<1>(norm_slot(p, row))[0]);
        u32 address = h_address(p, row, k_slice) + 16 * vec8;
        if (Whole || (!p.gate.inputs && p.norm.k % T4_VEC8 == 0))
            put_h_vec8(p, row, column, inverse, address);
        else
            gather_h_vec8(p, row, column, inverse, address);
    }
}

DEVICE t4_packed layer_of(const Params &p, bool up)
{
    t4_packed w = p.gate;
    if (up) {
        place_arrays(w, p.up);
#ifndef __NVCC__ /* Clang would choose between two copies of these on the stack. */
        w.scales = settled(w.scales);
        w.bytes = settled(w.bytes);
        w.exponents = settled(w.exponents);
        w.codes = settled(w.codes);
#endif
    }
    return w;
}

/* A warp's main loop, for pipeline.cuh. It is also its own source of B fragments. */
template <class Format, class Shape>
struct Projection : MmaSums<Shape> {
    static constexpr bool MAY_BE_EMPTY = true, CLEARS = true, CROWDED = false;
    static constexpr int ROUND = ROUND_STEPS<Shape, Format>, FRAGMENTS = Shape::BLOCK_M / 8;

    const t4_packed &w;
    const Format &format;
    WeightTile<Format, true> tile;
    u32 h[FRAGMENTS]; /* this lane's columns of the round at hand */
    Step<Format> steps[2][ROUND];

    DEVICE Projection(const t4_packed &layer, const Format &its_format, u32 its_tile)
        : w(layer), format(its_format), tile(w, its_tile, thread_index() % WARP / 4)
    {
    }

    DEVICE void fetch(int set, u32 step)
    {
        UNROLL
        for (int slot = 0; slot < ROUND; slot++)
            tile.fetch(format, w, step, slot, thread_index() % WARP, steps[set][slot]);
    }

    DEVICE void clear(int set)
    {
        UNROLL
        for (int slot = 0; slot < ROUND; slot++)
            steps[set][slot] = {};
    }

    DEVICE u32 arrive(int set) const
    {
        return steps[set][0].codes[0][0] & tile.nothing;
    }

    DEVICE Words<4> fragment(int, int slot, int half, int index) const
    {
        return load_shared<4>(h[index] + X_STEP_BYTES * slot + 16 * half);
    }

    DEVICE void multiply(int set, u32)
    {
        this->template multiply_steps<ROUND>(tile, format, steps[set], *this, set);
        UNROLL
        for (int i = 0; i < FRAGMENTS; i++)
            h[i] += ROUND * X_STEP_BYTES;
    }
};

/* Four outputs of one projection, whose chains were left by `count` warps from the first. */
template <class Shape>
DEVICE void project(const t4_packed &w, u32 bias_dtype, u32 first_warp, u32 count, u32 row, u32 n,
                    float (&outputs)[4])
{
    Words<1> exponents = load<1>(w.exponents + n);
    Bias bias;
    bias.fetch(w.bias, bias_dtype, n, w.n);
    u32 quad = n / 4 % Shape::QUADS;
    Words<4> total = load_shared<4>(Shape::sums_address(first_warp, row, quad));
    NO_UNROLL
    for (u32 k_slice = 1; k_slice < count; k_slice++)
        add_to(total, load_shared<4>(Shape::sums_address(first_warp + k_slice, row, quad)));
    UNROLL
    for (int i = 0; i < 4; i++)
        outputs[i] = add(mul(as_float(total[i]), power_of_two(signed_byte(exponents[0], i))),
                         bias.value(bias_dtype, i));
}

template <class Shape>
DEVICE void finish_tile(const Params &p, u32 tile)
{
    u32 thread = thread_index() & (2 * WARP * k_slices(p) - 1),
        first_warp = (thread_index() - thread) / WARP;
    u32 row = thread / Shape::QUADS, n = T4_TILE_ROWS * tile + 4 * (thread % Shape::QUADS);
    if (row >= p.norm.m || n >= p.gate.n)
        return;
    float gate[4], up[4], y[4];
    project<Shape>(p.gate, p.gate_bias_dtype, first_warp, k_slices(p), row, n, gate);
    project<Shape>(layer_of(p, true), p.up_bias_dtype, first_warp + k_slices(p), k_slices(p), row,
                   n, up);
    UNROLL
    for (int i = 0; i < 4; i++)
        y[i] = swiglu(gate[i], up[i]);
    Output output{p.y};
    output.put((u64)row * p.gate.n + n, y, p.gate.n - n, p.gate.n % 4 == 0);
    output.finish(p.known_flags);
}

template <class Format, int BlockM>
DEVICE void run(const Params &p)
{
    using Shape = Tiling<BlockM, BlockM, 1, 0, 2, 0, BlockM, false>;
    u32 lane = thread_index() % WARP, warp = thread_index() / WARP,
        k_slice = warp & (k_slices(p) - 1);
    t4_packed w = layer_of(p, warp & k_slices(p));
    Format format(w, lane);
    bool has_norms = false;
    NO_UNROLL
    for (u32 first = block_index() * block_tiles(p); first < w.tiles;
         first += grid_size() * block_tiles(p)) {
        Projection<Format, Shape> loop(w, format, first + (warp / 2 >> p.slice_bits));
        Work work = {};
        NO_UNROLL
        for (u32 done = 0; done < p.chain_steps; done += p.held_steps) {
            work.first_step = k_slice * p.chain_steps + done;
            work.end_step = work.loop_end = smaller(
                work.first_step + p.held_steps, smaller((k_slice + 1) * p.chain_steps, w.steps));
            run_chain(loop, work, [&]() INLINED {
                if (!has_norms)
                    find_norms<Format::WHOLE>(p);
                has_norms = true;
                sync_block();
                hold_h<Format::WHOLE>(p, done);
                sync_block();
                UNROLL
                for (int i = 0; i < BlockM / 8; i++)
                    loop.h[i] = h_address(p, smaller(8 * i + lane / 4, p.norm.m - 1), k_slice) +
                                2 * T4_LANE_COLUMNS * (lane % 4);
            });
        }
        sync_block();
        work.lane = lane;
        work.k_slice = warp;
        loop.deposit_quads(work, 0, lane / 4, [](Words<4> outputs) { return outputs; });
        sync_block();
        finish_tile<Shape>(p, first + (warp / 2 >> p.slice_bits));
    }
}

} // namespace

#define GATE_UP_KERNEL(name, block_m, ...)                                                         \
    KERNEL(T4_GATE_UP_THREADS, 1)                                                                  \
    norm_gate_up_##block_m##_##name(const Params p)                                                \
    {                                                                                              \
        run<__VA_ARGS__, block_m>(p);                                                              \
    }
#define GATE_UP_KERNELS(name, ...)                                                                 \
    GATE_UP_KERNEL(name, 8, __VA_ARGS__) GATE_UP_KERNEL(name, 16, __VA_ARGS__)

T4_GATE_UP_DECODERS(GATE_UP_KERNELS)
