/* Stages x where the matmul cannot read it in place: gathers it into the packing's column order,
 * pads its rows, and turns bf16 or f32 into the MMA path's f16 planes. A block takes whole rows. */
#include "cuda/matmul/largest.cuh"
#include "cuda/matmul/routed.cuh"
#include "cuda/matmul/row.cuh"

namespace
{

constexpr u32 COLUMNS_APART = T4_VEC8 * T4_STAGE_THREADS;

DEVICE u32 first_column()
{
    return T4_VEC8 * thread_index();
}

DEVICE Words<4> narrow(const Words<T4_VEC8> &halves)
{
    Words<4> pairs;
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = pair_of(halves[2 * i], halves[2 * i + 1]);
    return pairs;
}

DEVICE bool is_finite(float value)
{
    return (as_bits(value) & 0x7f800000) != 0x7f800000;
}

DEVICE u32 warp_largest(u32 value)
{
    UNROLL
    for (u32 partner = WARP / 2; partner; partner /= 2)
        value = larger(value, shuffle_xor(value, partner));
    return value;
}

/* The contract's d: the row's largest finite value times 2^-d lies in [2^14, 2^15). */
DEVICE int row_exponent(const Row &row)
{
    u32 largest = 0;
    for (u32 column = first_column(); column < row.p.columns; column += COLUMNS_APART) {
        Words<T4_VEC8> vec8 = row.vec8(column);
        UNROLL
        for (int i = 0; i < T4_VEC8; i++)
            if (is_finite(row.value(vec8[i])))
                largest = larger(largest, as_bits(row.value(vec8[i])) >> 23 & 0xff);
    }
    largest = warp_largest(largest);
    if (thread_index() % WARP == 0)
        store_shared<1>(shared_base() + 4 * (thread_index() / WARP), {largest});
    sync_block();
    largest = warp_largest(
        load_shared<1>(shared_base() + 4 * (thread_index() % (T4_STAGE_THREADS / WARP)))[0]);
    return exponent_to_fit(largest);
}

/* Writes a vec8's planes, the least significant first, and says whether bits were left over. */
DEVICE bool split_into_planes(const Row &row, u32 column, int exponent)
{
    const t4_stage_params &p = row.p;
    Words<T4_VEC8> vec8 = row.vec8(column);
    float rest[T4_VEC8];
    bool lost = false;
    UNROLL
    for (int i = 0; i < T4_VEC8; i++) {
        rest[i] = mul(row.value(vec8[i]), power_of_two(-exponent));
        lost |= rest[i] == 0 && row.value(vec8[i]) != 0;
    }
    NO_UNROLL
    for (u32 plane = p.planes; plane--;) {
        Words<T4_VEC8> halves;
        UNROLL
        for (int i = 0; i < T4_VEC8; i++) {
            halves[i] = f32_to_f16_toward_zero(rest[i]);
            rest[i] = is_finite(rest[i])
                          ? mul(sub(rest[i], f16_to_f32(halves[i])), 1 << T4_PLANE_BITS)
                          : 0;
        }
        store(p.staged + 2 * ((u64)(plane * p.m + row.index) * p.columns + column), narrow(halves));
    }
    UNROLL
    for (int i = 0; i < T4_VEC8; i++)
        lost |= rest[i] != 0;
    return lost;
}

DEVICE void gather(const Row &row, u32 column)
{
    const t4_stage_params &p = row.p;
    Words<T4_VEC8> vec8 = row.vec8(column);
    u64 index = (u64)row.index * p.columns + column;
    if (p.dtype == T4_KERNEL_F32) {
        store<4>(p.staged + 4 * index, {vec8[0], vec8[1], vec8[2], vec8[3]});
        store<4>(p.staged + 4 * index + 16, {vec8[4], vec8[5], vec8[6], vec8[7]});
    } else {
        store(p.staged + 2 * index, narrow(vec8));
    }
}

/* Returns whether bits were lost. */
DEVICE bool stage_as_planes(const Row &row)
{
    bool lost = false;
    int exponent = row_exponent(row);
    if (thread_index() == 0)
        store<1>(row.p.exponents + 4 * (u64)row.index, {(u32)exponent});
    for (u32 column = first_column(); column < row.p.columns; column += COLUMNS_APART)
        lost |= split_into_planes(row, column, exponent);
    /* The next row reuses the shared memory. */
    sync_block();
    return lost;
}

} // namespace

KERNEL(T4_STAGE_THREADS, 2) stage_planes(const t4_stage_params p)
{
    bool lost = false;
    for (u32 m = block_index(); m < p.m; m += grid_size())
        lost |= stage_as_planes(row_at(p, m));
    raise_flags(p.flags, lost ? T4_FLAG_INPUT_UNDERFLOW : 0);
}

KERNEL(T4_STAGE_THREADS, 2) stage_gather(const t4_stage_params p)
{
    for (u32 m = block_index(); m < p.m; m += grid_size())
        for (u32 column = first_column(); column < p.columns; column += COLUMNS_APART)
            gather(row_at(p, m), column);
}

KERNEL(T4_STAGE_THREADS, 2) stage_routed(const t4_routed_stage_params params)
{
    const t4_routing &routing = params.routing;
    bool lost = false;
    for (u32 slot = block_index(); slot < params.all.m; slot += grid_size()) {
        u32 choice = load<1>(routing.slots + 4 * (u64)slot)[0];
        t4_group group = group_at(routing, load<1>(params.slot_groups + 4 * (u64)slot)[0]);
        if (group.expert == routing.count)
            continue;
        t4_stage_params p = params.all;
        p.inputs = p.inputs ? inputs_of(routing, group.expert) : 0;
        p.staged += (u64)group.first_slot * (2 * p.planes * p.columns);
        p.exponents += 4 * (u64)group.first_slot;
        p.m = group.rows;
        Row row{p, slot - group.first_slot, row_at(p, choice / routing.choices_a_row).values};
        if (p.dtype != T4_KERNEL_F16)
            lost |= stage_as_planes(row);
        else
            for (u32 column = first_column(); column < p.columns; column += COLUMNS_APART)
                gather(row, column);
    }
    raise_flags(params.all.flags, lost ? T4_FLAG_INPUT_UNDERFLOW : 0);
}

/* The way back, for dX: a block takes whole rows, so its scattered stores meet in the L2. */
KERNEL(T4_STAGE_THREADS, 2) stage_scatter(const t4_scatter_params p)
{
    Output output{p.out};
    for (u32 m = block_index(); m < p.m; m += grid_size())
        for (u32 column = 4 * thread_index(); column < p.columns; column += 4 * T4_STAGE_THREADS) {
            Words<4> inputs = load<4>(p.inputs + 4 * (u64)column);
            Words<4> values = load<4>(p.values + 4 * ((u64)m * p.columns + column));
            UNROLL
            for (int i = 0; i < 4; i++)
                if (inputs[i] < p.k)
                    output.put_one((u64)m * p.k + inputs[i], as_float(values[i]));
        }
    output.finish(p.known_flags);
}
