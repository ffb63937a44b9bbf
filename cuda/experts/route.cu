/* Sorts choices by expert, in one block: see cuda/matmul/routing.h. The order within an expert is
 * left to chance, as no bit depends on it. */
#include "cuda/experts/params.h"
#include "cuda/matmul/routed.cuh"

namespace
{

/* Shared memory has these for each expert, for the bad choices, and for the end. */
enum Column {
    UNPLACED,
    FIRST_SLOT,
    FIRST_GROUP,
    COLUMNS
};

DEVICE u32 cell(u32 expert, Column column)
{
    return shared_base() + 4 * (COLUMNS * expert + column);
}

DEVICE u32 read(u32 expert, Column column)
{
    return load_shared<1>(cell(expert, column))[0];
}

DEVICE u32 add_unplaced(u32 expert, u32 change)
{
    u32 old;
    asm volatile("atom.shared.add.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "r"(cell(expert, UNPLACED)), "r"(change)
                 : "memory");
    return old;
}

/* `total` and the values of the lanes before this one. It then takes in the whole warp's. */
DEVICE u32 sum_before(u32 value, u32 &total)
{
    u32 sum = value, before = total;
    UNROLL
    for (u32 apart = 1; apart < WARP; apart *= 2) {
        u32 other = shuffle(sum, (thread_index() - apart) % WARP);
        sum += thread_index() >= apart ? other : 0;
    }
    total += shuffle(sum, WARP - 1);
    return before + sum - value;
}

DEVICE void lay_out(const t4_route_params &p, u32 entries)
{
    u32 slots = 0, groups = 0;
    NO_UNROLL
    for (u32 first = 0; first < entries; first += WARP) {
        u32 expert = first + thread_index(), rows = expert < entries ? read(expert, UNPLACED) : 0;
        u32 slot = sum_before(rows, slots),
            group = sum_before((rows + p.group_rows - 1) / p.group_rows, groups);
        if (expert < entries) {
            store_shared<1>(cell(expert, FIRST_SLOT), {slot});
            store_shared<1>(cell(expert, FIRST_GROUP), {group});
        }
    }
}

DEVICE void place(const t4_route_params &p, u32 choice)
{
    u32 expert = expert_of(p.routing, choice), rank = add_unplaced(expert, ~0u) - 1;
    u32 slot = read(expert, FIRST_SLOT) + rank,
        group = read(expert, FIRST_GROUP) + rank / p.group_rows;
    store<1>(p.routing.slots + 4 * (u64)slot, {choice});
    store<1>(p.slot_groups + 4 * (u64)slot, {group});
    if (rank % p.group_rows == 0)
        store<4>(p.routing.groups + sizeof(t4_group) * group,
                 {expert, slot, smaller(p.group_rows, read(expert + 1, FIRST_SLOT) - slot), 0});
}

} // namespace

KERNEL(T4_ROUTE_THREADS, 1) route(const t4_route_params p)
{
    u32 end = p.routing.count + 1;
    for (u32 expert = thread_index(); expert <= end; expert += block_size())
        store_shared<1>(cell(expert, UNPLACED), {0});
    sync_block();
    for (u32 choice = thread_index(); choice < p.choices; choice += block_size())
        add_unplaced(expert_of(p.routing, choice), 1);
    sync_block();
    if (thread_index() < WARP)
        lay_out(p, end + 1);
    sync_block();
    for (u32 choice = thread_index(); choice < p.choices; choice += block_size())
        place(p, choice);
    for (u32 spare = read(end, FIRST_GROUP) + thread_index(); spare < p.groups;
         spare += block_size())
        store<4>(p.routing.groups + sizeof(t4_group) * spare, {p.routing.count, 0, 0, 0});
}
