#include "emu/check/undefined.h"

#include "base/util.h"
#include "emu/check/taint.h"
#include "emu/core/access.h"
#include "emu/core/findings.h"

/* An instruction that made undefined values, and what each lane last did there. */
typedef struct emu_undefined_origin {
    struct emu_undefined_origin *next;
    const emu_warp *warp;
    const ptx_instr *in;
    uint64_t block;
    uint32_t lanes;
    uint64_t detail[EMU_LANES]; /* the address; or the mask, above the lane that was read */
} emu_undefined_origin;

/* Some lanes of an operand, and the bytes that are undefined in any of them. */
typedef struct value {
    uint32_t lanes, bytes;
    const emu_undefined_origin *origin;
} value;

static bool is_shuffle(const ptx_instr *in)
{
    return in->kind == PTX_SHUFFLE;
}

static void report(emu_warp *warp, const emu_undefined_origin *origin, unsigned lane,
                   const ptx_instr *use)
{
    emu_launch *launch = warp->launch;
    emu_suspect suspect = {is_shuffle(origin->in) ? T4_EMU_WARP_MASK : T4_EMU_UNWRITTEN,
                           use ? use : origin->in, .other = origin->in};
    if (!t4_finding_is_new(warp, suspect))
        return;
    lane = origin->lanes >> lane & 1 ? lane : (unsigned)__builtin_ctz(origin->lanes);
    emu_text text = {0};
    t4_say_heading(&text, launch, suspect.fault);
    if (is_shuffle(origin->in)) {
        unsigned source = origin->detail[lane] % EMU_LANES, mask = origin->detail[lane] >> 32;
        t4_say(&text, "lane %u shuffles from lane %u, which is %s its mask 0x%08x", lane, source,
               mask >> source & 1 ? "not running, though in" : "outside", mask);
    } else {
        t4_say(&text, "nothing wrote ");
        t4_say_address(&text, launch, origin->detail[lane]);
    }
    t4_say(&text, "\n  by ");
    if (origin->warp == warp) {
        t4_say_culprit(&text, warp, origin->in, lane);
    } else {
        t4_say_thread(&text, launch, origin->block, origin->warp->index * EMU_LANES + lane);
        t4_say(&text, "\n    at ");
        t4_say_place(&text, launch->program, origin->in);
    }
    if (use) {
        t4_say(&text, "\n  the value is used\n    at ");
        t4_say_place(&text, launch->program, use);
    }
    t4_finding_add(warp, suspect, &text);
}

/* What made the value that this lane finds, if an undefined one was stored there. */
static const emu_undefined_origin *parked_at(const emu_access *access, unsigned lane,
                                             uint32_t missing)
{
    const emu_undefined_origin **parked = access->warp->block->parked;
    if (!parked || access->allocation)
        return NULL;
    return parked[(access->offset[lane] + __builtin_ctz(missing)) / EMU_PARKED_GRANULE];
}

void t4_undefined_report_read(const emu_access *access)
{
    if (!access->unwritten_lanes)
        return;
    unsigned lane = __builtin_ctz(access->unwritten_lanes);
    const emu_undefined_origin *parked = parked_at(access, lane, access->unwritten[lane]);
    emu_undefined_origin origin = {.warp = access->warp, .in = access->in, .lanes = 1u << lane};
    origin.detail[lane] = emu_address(access, lane) + __builtin_ctz(access->unwritten[lane]);
    report(access->warp, parked ? parked : &origin, lane, parked ? access->in : NULL);
}

static emu_undefined_origin *origin_at(emu_warp *warp, const ptx_instr *in)
{
    emu_undefined_origin *origin = warp->undefined.origins;
    while (origin && origin->in != in)
        origin = origin->next;
    if (!origin) {
        origin = t4_worker_take(warp->worker, sizeof *origin);
        *origin = (emu_undefined_origin){.next = warp->undefined.origins, .warp = warp, .in = in};
        warp->undefined.origins = origin;
    }
    if (origin->block != warp->block->number)
        origin->lanes = 0;
    origin->block = warp->block->number;
    return origin;
}

static void unite(value *all, value more)
{
    if (more.lanes && more.bytes)
        *all = (value){all->lanes | more.lanes, (all->lanes ? all->bytes : 0) | more.bytes,
                       more.origin};
}

/* Each row has its own four bytes, since machine code also names the halves of a pair. */
static const emu_undefined *rows_of(const emu_warp *warp, const ptx_operand *operand)
{
    bool has_any = operand->type && operand->bank == PTX_BANK_REGISTERS && warp->frame->undefined;
    return has_any ? &warp->frame->undefined[operand->at / PTX_ROW_BYTES] : NULL;
}

static uint32_t byte_count(const ptx_operand *operand)
{
    return t4_min(emu_size_of(operand), 4 * operand->rows);
}

static value undefined_in(const emu_warp *warp, const ptx_operand *operand, uint32_t lanes)
{
    const emu_undefined *rows = rows_of(warp, operand);
    value found = {0};
    for (uint32_t byte = 0, count = rows ? byte_count(operand) : 0; byte < count; byte++)
        unite(&found,
              (value){rows[byte / 4].lanes[byte % 4] & lanes, 1u << byte, rows[byte / 4].origin});
    return found;
}

static void wake(emu_warp *warp)
{
    if (!warp->frame->undefined)
        warp->frame->undefined =
            t4_worker_take(warp->worker, warp->frame->routine->rows * sizeof(emu_undefined));
    if (!warp->undefined.any)
        warp->undefined = (emu_warp_undefined){.any = true, .origins = warp->undefined.origins};
}

static void mark_row(emu_undefined *row, uint32_t replaced, value now)
{
    for (int byte = 0; byte < 4; byte++)
        row->lanes[byte] = (row->lanes[byte] & ~replaced) | (now.bytes >> byte & 1 ? now.lanes : 0);
    row->origin = now.lanes && now.bytes & 15 ? now.origin : row->origin;
}

/* Of the lanes in `replaced`, only those in `now` stay undefined. */
static void mark(emu_warp *warp, const ptx_operand *result, uint32_t replaced, value now)
{
    if (now.lanes)
        wake(warp);
    for (unsigned row = 0; warp->frame->undefined && row < result->rows; row++, now.bytes >>= 4)
        mark_row(&warp->frame->undefined[result->at / PTX_ROW_BYTES + row], replaced, now);
}

/* Notes that the lane reads these bytes unwritten, and says what made them undefined. */
static const emu_undefined_origin *origin_of(const emu_access *access, unsigned lane,
                                             uint32_t missing)
{
    emu_undefined_origin *origin = origin_at(access->warp, access->in);
    origin->detail[lane] = emu_address(access, lane) + __builtin_ctz(missing);
    origin->lanes |= 1u << lane;
    const emu_undefined_origin *parked = parked_at(access, lane, missing);
    return parked ? parked : origin;
}

/* A load that is made for its own sake has no later use to wait for. */
static void report_if_unread(const emu_access *access)
{
    if (access->in->unread && !access->left && !(access->kind & EMU_WRITES))
        t4_undefined_report_read(access);
}

void t4_undefined_load(const emu_access *access, const ptx_operand *result, unsigned first,
                       unsigned size)
{
    report_if_unread(access);
    EMU_EACH_LANE (lane, access->unwritten_lanes) {
        uint32_t missing =
            access->unwritten[lane] & ~access->in->unused_bytes & ((1u << size) - 1) << first;
        if (missing)
            mark(access->warp, result, 0,
                 (value){1u << lane, missing >> first, origin_of(access, lane, missing)});
    }
}

void t4_undefined_stain(const emu_access *access, unsigned lane, emu_stain *stain, void *to)
{
    report_if_unread(access);
    if (!stain->origin)
        memset(stain->registers, 0, sizeof stain->registers);
    stain->origin = origin_of(access, lane, access->unwritten[lane]);
    for (uint32_t byte = 0; byte < access->size; byte++)
        ((uint8_t *)to)[byte] = -(access->unwritten[lane] >> byte & 1);
}

void t4_undefined_get(const emu_warp *warp, const ptx_operand *first, int count, emu_stain *stain)
{
    stain->origin = NULL;
    for (int i = 0; i < count && warp->undefined.any; i++) {
        value found = undefined_in(warp, &first[i], EMU_ALL_LANES);
        if (found.lanes && !stain->origin) {
            memset(stain->registers, 0, sizeof stain->registers);
            stain->origin = found.origin;
        }
        for (int byte = 0; found.lanes && byte < 4; byte++)
            EMU_EACH_LANE (lane, rows_of(warp, &first[i])->lanes[byte])
                stain->registers[i][lane] |= 0xffu << 8 * byte;
    }
}

void t4_undefined_put(emu_warp *warp, const ptx_operand *first, int count, const emu_stain *stain)
{
    for (int i = 0; i < count && stain->origin; i++) {
        for (int byte = 0; byte < 4; byte++) {
            value now = {.bytes = 1u << byte, .origin = stain->origin};
            for (int lane = 0; lane < EMU_LANES; lane++)
                now.lanes |= stain->registers[i][lane] >> 8 * byte & 0xff ? 1u << lane : 0;
            mark(warp, &first[i], 0, now);
        }
    }
}

void t4_undefined_shuffle(emu_warp *warp, const ptx_instr *in, uint32_t lanes,
                          const uint32_t *source)
{
    const emu_undefined *offered = &warp->undefined.offered;
    for (int byte = 0; byte < 4 && warp->undefined.any; byte++) {
        value inherited = {.bytes = 1u << byte, .origin = offered->origin};
        EMU_EACH_LANE (lane, offered->lanes[byte] ? lanes : 0)
            inherited.lanes |= (offered->lanes[byte] >> source[lane] & 1) << lane;
        mark(warp, in->operand, 0, inherited);
    }
    uint32_t strays = 0;
    EMU_EACH_LANE (lane, lanes)
        strays |= (~(warp->members[lane] & warp->live) >> source[lane] & 1) << lane;
    if (!strays)
        return;
    emu_undefined_origin *origin = origin_at(warp, in);
    origin->lanes |= strays;
    EMU_EACH_LANE (lane, strays)
        origin->detail[lane] = (uint64_t)warp->members[lane] << 32 | source[lane];
    mark(warp, in->operand, 0, (value){strays, UINT32_MAX, origin});
}

/* Where a store goes, as the first of these lanes has it; PTX_REG for any other instruction. */
static ptx_space destination(const emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    if (in->kind != PTX_STORE || in->is.space || in->operand->rows < 2)
        return in->kind == PTX_STORE ? in->is.space : PTX_REG;
    uint32_t window = emu_row(warp, in->operand)[EMU_LANES + __builtin_ctz(lanes)];
    return window == EMU_WINDOW_SHARED  ? PTX_SHARED
           : window == EMU_WINDOW_LOCAL ? PTX_LOCAL
                                        : PTX_GLOBAL;
}

/* Unoptimised code passes every value through the stack, where a shuffle's is lost from sight. */
static bool counts_as_use(const emu_warp *warp, const ptx_instr *in, value source)
{
    if (destination(warp, in, source.lanes) == PTX_LOCAL)
        return !is_shuffle(source.origin->in);
    return (in->flow && !is_shuffle(in)) || in->flags & PTX_TOUCHES_MEMORY;
}

/* A struct on its way to shared memory or the stack takes its padding along. */
static bool is_padded_copy(const emu_warp *warp, const ptx_instr *in, uint32_t index, value source)
{
    ptx_space to = destination(warp, in, source.lanes);
    return index && source.bytes != emu_bytes_of(&in->operand[index]) &&
           (to == PTX_SHARED || to == PTX_LOCAL);
}

/* A scan over more elements than are in use keeps undefined values in shared memory, harmlessly. */
static bool can_park(const emu_warp *warp, const emu_undefined_origin *origin)
{
    return warp->launch->checks_unwritten && !is_shuffle(origin->in);
}

static bool is_parked(const emu_warp *warp, const ptx_instr *in, uint32_t index, value source)
{
    return index && source.lanes && destination(warp, in, source.lanes) == PTX_SHARED &&
           can_park(warp, source.origin) && !is_padded_copy(warp, in, index, source);
}

static void park(emu_warp *warp, uint32_t at, const emu_undefined_origin *origin)
{
    emu_block *block = warp->block;
    if (!block->parked)
        block->parked = t4_worker_take(warp->worker, emu_parked_bytes(warp->launch));
    block->shared_written[at / 8] &= ~(1u << at % 8);
    block->parked[at / EMU_PARKED_GRANULE] = origin;
}

void t4_undefined_store(const emu_access *access)
{
    emu_warp *warp = access->warp;
    const ptx_instr *in = access->in;
    uint32_t size = access->size / in->is.vector;
    for (uint32_t i = 1; i < in->operand_count; i++) {
        EMU_EACH_LANE (lane, undefined_in(warp, &in->operand[i], access->lanes).lanes) {
            value source = undefined_in(warp, &in->operand[i], 1u << lane);
            for (uint32_t at = 0; at < size && is_parked(warp, in, i, source); at++)
                park(warp, access->offset[lane] + (i - 1) * size + at, source.origin);
        }
    }
}

void t4_undefined_store_stained(const emu_access *access, unsigned lane, const emu_stain *stain,
                                const void *from)
{
    for (uint32_t byte = 0; byte < access->size; byte++) {
        if (!((const uint8_t *)from)[byte])
            continue;
        if (access->space == PTX_SHARED && can_park(access->warp, stain->origin))
            park(access->warp, access->offset[lane] + byte, stain->origin);
        else
            report(access->warp, stain->origin, lane, access->in);
    }
}

/* Of a matrix instruction, only the address and the stride are followed as other sources are. */
static bool is_fragment(const ptx_instr *in, uint32_t index)
{
    return in->taint == PTX_TAINT_MATRIX ||
           (in->taint == PTX_TAINT_STORED && index && index + 1 < in->operand_count);
}

/* The active lanes have the same undefined bytes in each source. */
static void follow_alike(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes)
{
    value inputs = undefined_in(warp, &in->guard, active);
    inputs.bytes = UINT32_MAX;
    /* Neither of two undefined predicates hides the other. */
    bool both = in->is.type[0] == PTX_PRED && in->operand_count == 3 &&
                undefined_in(warp, &in->operand[1], lanes).lanes &&
                undefined_in(warp, &in->operand[2], lanes).lanes;
    for (uint32_t i = 0; i < in->operand_count; i++) {
        if (in->operand[i].is_result || is_fragment(in, i))
            continue;
        value source = undefined_in(warp, &in->operand[i], lanes);
        if (i == 2 && is_shuffle(in)) {
            mark_row(&warp->undefined.offered, lanes, source);
        } else if (source.lanes && !is_padded_copy(warp, in, i, source) &&
                   !is_parked(warp, in, i, source)) {
            source.lanes &= both ? lanes : t4_taint_lanes(warp, in, i);
            source.bytes = t4_taint_through(warp, in, &in->operand[i], source.bytes);
            unite(&inputs, source);
        }
    }
    if (inputs.lanes && counts_as_use(warp, in, inputs)) {
        report(warp, inputs.origin, __builtin_ctz(inputs.lanes), in);
        inputs.lanes = 0;
    }
    for (uint32_t i = 0; i < in->operand_count; i++) {
        if (!in->operand[i].is_result)
            continue;
        mark(warp, &in->operand[i], lanes, inputs);
        if (inputs.bytes != UINT32_MAX)
            inputs.bytes >>= emu_size_of(&in->operand[i]);
    }
}

static uint32_t lanes_like_the_first(const emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    uint32_t first = lanes & -lanes;
    for (uint32_t i = 0; i < in->operand_count; i++) {
        const ptx_operand *o = &in->operand[i];
        const emu_undefined *rows = o->is_result || is_fragment(in, i) ? NULL : rows_of(warp, o);
        for (uint32_t byte = 0; rows && byte < 4u * o->rows; byte++) {
            uint32_t undefined = rows[byte / 4].lanes[byte % 4];
            lanes &= undefined & first ? undefined : ~undefined;
        }
    }
    return lanes;
}

static void follow_registers(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes)
{
    for (uint32_t alike; active; active &= ~alike) {
        alike = lanes_like_the_first(warp, in, active);
        follow_alike(warp, in, alike, lanes & alike);
    }
}

static void follow_matrices(emu_warp *warp, const ptx_instr *in)
{
    emu_stain sources[3], results;
    results.origin = NULL;
    int count = 0;
    while (in->operand[count].is_result)
        count++;
    for (int i = 0, first = count; first < in->operand_count; first += EMU_FRAGMENT_REGISTERS) {
        t4_undefined_get(warp, in->operand + first,
                         t4_min(in->operand_count - first, EMU_FRAGMENT_REGISTERS), &sources[i]);
        results.origin = results.origin ? results.origin : sources[i].origin;
        i++;
    }
    if (results.origin)
        t4_matrix_stain(warp, in, sources, &results);
    follow_registers(warp, in, EMU_ALL_LANES, EMU_ALL_LANES);
    t4_undefined_put(warp, in->operand, count, &results);
}

void t4_undefined_follow(emu_warp *warp, const ptx_instr *in, uint32_t active, uint32_t lanes)
{
    if (in->taint != PTX_TAINT_MATRIX)
        follow_registers(warp, in, active, lanes);
    else if (lanes == EMU_ALL_LANES) /* else it waits for the others, and comes here again */
        follow_matrices(warp, in);
}
