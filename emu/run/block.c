/* Starting and retiring blocks. A worker uses their memory again and again. */
#include "base/util.h"
#include "emu/check/order.h"
#include "emu/check/shadow.h"
#include "emu/core/report.h"
#include "emu/run/run.h"
#include "emu/run/tracing.h"

static uint32_t lowest_bits(uint32_t count)
{
    return count >= 32 ? UINT32_MAX : (1u << count) - 1;
}

static emu_block *new_block(emu_worker *worker)
{
    emu_launch *launch = worker->launch;
    emu_block *block = t4_worker_take(worker, sizeof *block + launch->warps * sizeof(emu_warp));
    block->shared = t4_worker_take(worker, launch->shared_bytes);
    block->shared_written = t4_worker_take(worker, launch->shared_bytes / 8 + 2);
    for (uint32_t i = 0; i < launch->warps; i++) {
        emu_warp *warp = &block->warps[i];
        warp->bank[PTX_BANK_CONSTANTS] = (char *)launch->program->constants;
        warp->block = block;
        warp->worker = worker;
        warp->launch = launch;
        warp->index = i;
    }
    return block;
}

static void start_warp(emu_warp *warp)
{
    const ptx_program *program = warp->launch->program;
    warp->live = lowest_bits(warp->launch->threads - warp->index * EMU_LANES);
    warp->carry = warp->yielded = warp->restless = warp->running = warp->polls =
        warp->diverged_for = 0;
    warp->polled = warp->contended = warp->has_issued = false;
    warp->vain_turns = 0;
    warp->frame = NULL;
    warp->undefined.any = false;
    warp->dropped.open = warp->dropped.full_since = 0;
    warp->is_observed =
        warp->launch->counting || warp->launch->checks_hazards || emu_is_traced(warp);
    memset(warp->local_top, 0, sizeof warp->local_top);
    if (warp->local)
        memset(warp->local, 0, (size_t)warp->local_stride * EMU_LANES);
    emu_frame *frame = t4_stack_push(warp, program->code, program->kernel, warp->live);
    warp->paths[0] = (emu_path){warp->live, program->kernel->entry, frame, EMU_READY};
    warp->path_count = 1;
}

emu_block *t4_block_start(emu_worker *worker, uint64_t number)
{
    const emu_launch *launch = worker->launch;
    emu_block *block = worker->vacant_blocks;
    if (block) {
        worker->vacant_blocks = block->next_vacant;
        memset(block->barriers, 0, sizeof block->barriers);
        memset(block->shared, 0, launch->shared_bytes);
        memset(block->shared_written, 0, launch->shared_bytes / 8 + 1);
        if (block->parked)
            memset(block->parked, 0, emu_parked_bytes(launch));
        t4_shadow_clear(block->shadow);
    } else {
        block = new_block(worker);
    }
    worker->resident[worker->resident_count++] = block;
    block->number = number;
    block->live = block->ready = lowest_bits(launch->warps);
    block->order.clock = 1;
    for (uint32_t i = 0; i < launch->warps; i++)
        start_warp(&block->warps[i]);
    return block;
}

void t4_block_retire(emu_worker *worker, emu_block *block)
{
    if (worker->launch->checks_races)
        t4_order_retire(worker, block);
    uint32_t at = 0;
    while (worker->resident[at] != block)
        at++;
    memmove(&worker->resident[at], &worker->resident[at + 1],
            (--worker->resident_count - at) * sizeof(emu_block *));
    block->next_vacant = worker->vacant_blocks;
    worker->vacant_blocks = block;
}

static uint64_t mix(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t at = 0; at + 8 <= size; at += 8) {
        uint64_t word;
        memcpy(&word, (const char *)bytes + at, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    return hash;
}

/* Of all that its threads can change without writing shared or global memory. */
uint64_t t4_block_fingerprint(const emu_block *block, uint32_t warps)
{
    uint64_t sum = mix(block->number, block->barriers, sizeof block->barriers);
    for (const emu_warp *warp = block->warps; warp < block->warps + warps; warp++) {
        uint64_t seed = (uintptr_t)warp + ((uint64_t)warp->carry << 32);
        sum += mix(seed, warp->local, (size_t)warp->local_stride * EMU_LANES);
        for (const emu_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
            uint64_t hash = mix(seed, (uint32_t[]){path->lanes, path->pc, path->wait, 0}, 16);
            for (const emu_frame *frame = path->frame; frame; frame = frame->caller)
                hash = mix(hash + frame->call, frame->rows,
                           (size_t)frame->routine->rows * PTX_ROW_BYTES);
            sum += hash;
        }
    }
    return sum;
}
