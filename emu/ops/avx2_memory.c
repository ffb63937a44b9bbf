/* Plain loads and stores with AVX2, for when all lanes lie in one variable or allocation.
 * Anything else, and so every fault, goes to the handlers in memory.c. */
#ifdef __x86_64__
#include "emu/check/dropped.h"
#include "emu/check/undefined.h"
#include "emu/ops/avx2.h"
#include "emu/ops/form.h"
#include "emu/ops/region.h"

static INLINE void store(uint32_t *words, vec values)
{
    _mm256_storeu_si256((__m256i *)words, (__m256i)values);
}

static INLINE bool is_zero(vec values)
{
    return _mm256_testz_si256((__m256i)values, (__m256i)values);
}

/* Does the whole of an access in one step, if it can, and gives the end of its region. */
static INLINE bool resolve(emu_access *access, const ptx_operand *address, uint64_t *end)
{
    const ptx_instr *in = access->in;
    const uint32_t *base = emu_row(access->warp, address), lanes = access->lanes;
    const emu_launch *launch = access->warp->launch;
    unsigned lead = __builtin_ctz(lanes);
    uint32_t window = emu_window(in->is.space), added = (uint32_t)in->offset;
    bool has_high = !window && address->rows > 1;
    uint64_t first = has_high ? ((uint64_t)base[EMU_LANES + lead] << 32 | base[lead]) + in->offset
                              : (uint64_t)window << 32 | (base[lead] + added);
    emu_region region;
    access->allocation = NULL;
    if (first >> 32 == EMU_WINDOW_SHARED && in->is.space != PTX_GLOBAL)
        region = emu_find_shared(access, (uint32_t)first);
    else if (first >> 32 < EMU_WINDOW_SHARED)
        region = emu_find_allocation(access, first);
    else
        return false;
    if (region.size < access->size || region.size > INT32_MAX || launch->counting)
        return false;

    bool checks = launch->checks_races || launch->checks_unwritten;
    uint32_t last = region.size - access->size, high = first >> 32;
    vec wrong = {0};
#pragma GCC unroll 4
    for (int at = 0; at < EMU_LANES; at += 8) {
        vec low = load(base + at) + added, strays = {0};
        if (has_high)
            strays =
                (load(base + EMU_LANES + at) + (uint32_t)(in->offset >> 32) - (vec)(low < added)) ^
                high;
        if (lanes != EMU_ALL_LANES) {
            vec active = lane_mask(lanes, at);
            low = (low & active) | ((uint32_t)first & ~active);
            strays &= active;
        }
        vec offset = low - region.start;
        wrong |= strays | (low & (access->size - 1)) | (vec)(offset > last);
        store(access->offset + at, offset + region.offset);
        if (checks) {
            store(access->low + at, low);
            store(access->high + at, (vec){0} + high);
        }
    }
    if (!is_zero(wrong))
        return false;
    *end = region.offset + region.size;
    access->unwritten_lanes = 0;
    if (checks)
        emu_check_access(access);
    return true;
}

static INLINE int word_at(const uint8_t *bytes, uint32_t offset)
{
    int word;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

/* Eight lanes often want words from 32 adjacent bytes, which is one load and one shuffle. */
static INLINE vec gather(const uint8_t *bytes, const uint32_t *offset, uint64_t end)
{
    vec apart = load(offset) - offset[0];
    if (is_zero(apart & ~28u) && offset[0] + UINT64_C(32) <= end)
        return (vec)_mm256_permutevar8x32_epi32(
            _mm256_loadu_si256((const void *)(bytes + offset[0])), (__m256i)(apart >> 2));
    return (vec)_mm256_setr_epi32(word_at(bytes, offset[0]), word_at(bytes, offset[1]),
                                  word_at(bytes, offset[2]), word_at(bytes, offset[3]),
                                  word_at(bytes, offset[4]), word_at(bytes, offset[5]),
                                  word_at(bytes, offset[6]), word_at(bytes, offset[7]));
}

static INLINE __m256i two_lanes(const uint8_t *bytes, const uint32_t *offset)
{
    return _mm256_loadu2_m128i((const void *)(bytes + offset[4]),
                               (const void *)(bytes + offset[0]));
}

/* Sixteen bytes a lane: 4 x 4 transposes. */
static INLINE void gather_quads(const uint8_t *bytes, const uint32_t *offset, vec words[4][4],
                                int group)
{
    __m256i a = two_lanes(bytes, offset), b = two_lanes(bytes, offset + 1);
    __m256i c = two_lanes(bytes, offset + 2), d = two_lanes(bytes, offset + 3);
    __m256i low_ab = _mm256_unpacklo_epi32(a, b), high_ab = _mm256_unpackhi_epi32(a, b);
    __m256i low_cd = _mm256_unpacklo_epi32(c, d), high_cd = _mm256_unpackhi_epi32(c, d);
    words[0][group] = (vec)_mm256_unpacklo_epi64(low_ab, low_cd);
    words[1][group] = (vec)_mm256_unpackhi_epi64(low_ab, low_cd);
    words[2][group] = (vec)_mm256_unpacklo_epi64(high_ab, high_cd);
    words[3][group] = (vec)_mm256_unpackhi_epi64(high_ab, high_cd);
}

static INLINE void describe(emu_access *access, emu_warp *warp, const ptx_instr *in, uint32_t lanes,
                            uint32_t kind)
{
    access->warp = warp;
    access->in = in;
    access->lanes = lanes;
    access->left = 0;
    access->kind = kind;
    access->size = in->is.vector * ptx_bits(in->is.type[0]) / 8;
}

AVX2 void t4_avx2_load(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    unsigned count = in->is.vector, rows = ptx_bits(in->is.type[0]) / 32, held = 0;
    for (unsigned i = 0; i < count; i++)
        held += in->operand[i].rows;
    emu_access access;
    uint64_t end;
    describe(&access, warp, in, lanes, EMU_READS);
    if (held != count * rows || !resolve(&access, &in->operand[count], &end)) {
        in->form->run(warp, in, lanes);
        return;
    }
    vec words[4][4];
    for (int group = 0; held == 4 && group < 4; group++)
        gather_quads(access.bytes, access.offset + 8 * group, words, group);
    for (unsigned word = 0; word < held; word++) {
#pragma GCC unroll 4
        for (int group = 0; group < 4; group++)
            if (held != 4)
                words[word][group] =
                    gather(access.bytes + 4 * word, access.offset + 8 * group, end - 4 * word);
        store_row(emu_row(warp, &in->operand[word >> (rows - 1)]) + (word & (rows - 1)) * EMU_LANES,
                  words[word], lanes);
    }
    for (unsigned i = 0; access.unwritten_lanes && i < count; i++)
        t4_undefined_load(&access, &in->operand[i], 4 * rows * i, 4 * rows);
}

/* The inner loop of most kernels: a word of shared memory for every lane. */
AVX2 void t4_avx2_load_shared_word(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const emu_launch *launch = warp->launch;
    if (lanes != EMU_ALL_LANES || in->operand->rows > 1 || launch->checks_races ||
        launch->checks_unwritten || launch->counting) {
        t4_avx2_load(warp, in, lanes);
        return;
    }
    const uint32_t *base = emu_row(warp, in->operand + 1);
    emu_access found;
    found.warp = warp;
    emu_region region = emu_find_shared(&found, base[0] + (uint32_t)in->offset);
    uint32_t added = (uint32_t)in->offset - region.start, last = (uint32_t)region.size - 4;
    vec most = {0}, all = {0}, words[4];
    _Alignas(64) uint32_t offset[EMU_LANES];
#pragma GCC unroll 4
    for (int at = 0; at < EMU_LANES; at += 8) {
        vec within = load(base + at) + added;
        most = (vec)_mm256_max_epu32((__m256i)most, (__m256i)within);
        all |= within;
        store(offset + at, within);
    }
    if (region.size < 4 || region.start % 4 || !is_zero((all & 3) | (vec)(most > last))) {
        t4_avx2_load(warp, in, lanes);
        return;
    }
#pragma GCC unroll 4
    for (int group = 0; group < 4; group++)
        words[group] = gather(found.bytes + region.offset, offset + 8 * group, region.size);
    store_row(emu_row(warp, in->operand), words, EMU_ALL_LANES);
}

AVX2 void t4_avx2_store(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    unsigned rows = ptx_bits(in->is.type[0]) / 32;
    emu_access access;
    uint64_t end;
    describe(&access, warp, in, lanes, EMU_WRITES);
    if (!resolve(&access, in->operand, &end)) {
        in->form->run(warp, in, lanes);
        return;
    }
    for (unsigned word = 0; word < access.size / 4; word++) {
        const uint32_t *row =
            emu_row(warp, &in->operand[1 + (word >> (rows - 1))]) + (word & (rows - 1)) * EMU_LANES;
        uint8_t *bytes = access.bytes + 4 * word;
        EMU_EACH_LANE (lane, lanes)
            memcpy(bytes + access.offset[lane], &row[lane], sizeof *row);
    }
    warp->worker->changed = true;
}

/* A kernel's parameter by name is the same word in every lane. */
AVX2 void t4_avx2_load_param(emu_warp *warp, const ptx_instr *in, uint32_t lanes)
{
    const ptx_operand *result = in->operand, *address = result + 1;
    uint32_t size = ptx_bits(result->type) / 8, at = *emu_row(warp, address) + (uint32_t)in->offset;
    if (in->is.space != PTX_PARAM || address->bank != PTX_BANK_CONSTANTS || at & (size - 1) ||
        (uint64_t)at + size > warp->launch->param_bytes || size != 4u * result->rows) {
        in->form->run(warp, in, lanes);
        return;
    }
    for (int row = 0; row < result->rows; row++) {
        vec word = (vec){0} + (uint32_t)word_at(warp->launch->params, at + 4 * row);
        store_row(emu_row(warp, result) + row * EMU_LANES, (vec[]){word, word, word, word}, lanes);
    }
}
#endif
