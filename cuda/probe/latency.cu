/* Latency by pointer chasing: each load's address is the one before's result, so a round has no
 * arithmetic between its loads. */
#include "cuda/probe/params.h"
#include "cuda/ptx.cuh"

using namespace ptx;

DEVICE u64 clock_now()
{
    u64 now;
    asm volatile("mov.u64 %0, %%clock64;" : "=l"(now)::"memory");
    return now;
}

template <class Address, class Follow>
DEVICE void chase(const t4_chase_params &p, Address at, Follow follow)
{
    u64 start = 0;
    NO_UNROLL
    for (u32 round = 0; round < p.warm_rounds + p.rounds; round++) {
        if (round == p.warm_rounds)
            start = clock_now();
        UNROLL
        for (int i = 0; i < T4_CHASE_UNROLL; i++)
            follow(at);
    }
    u64 taken = clock_now() - start;
    if (thread_index() == 0)
        store<4>(p.cycles, {(u32)taken, (u32)(taken >> 32), (u32)at, 0});
}

template <bool ThroughL1>
struct FollowGlobal {
    DEVICE void operator()(u64 &at) const
    {
        if (ThroughL1)
            asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(at)::"memory");
        else
            asm volatile("ld.global.cg.u64 %0, [%0];" : "+l"(at)::"memory");
    }
};

struct FollowShared {
    DEVICE void operator()(u32 &at) const
    {
        asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(at)::"memory");
    }
};

KERNEL(WARP, 1) chase_l1(const t4_chase_params p)
{
    chase(p, p.start, FollowGlobal<true>{});
}

KERNEL(WARP, 1) chase_l2(const t4_chase_params p)
{
    chase(p, p.start, FollowGlobal<false>{});
}

/* Each lane's word points at itself; the stride sets how many lanes share a bank. */
KERNEL(WARP, 1) chase_shared(const t4_chase_params p)
{
    u32 own = shared_base() + 4 * p.stride * thread_index();
    store_shared<1>(own, {own});
    sync_block();
    chase(p, own, FollowShared{});
}
