/* The race check against brute force, on random programs of loads, stores and barriers. */
#include "base/random.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

enum {
    THREADS = 64,
    BLOCKS = 3,
    STEPS = 7
};

/* Threads first to first + count - 1 of the chosen blocks each touch element (t ^ flip) & mask. */
typedef struct step {
    enum {
        LOAD,
        DROPPED_LOAD,
        STORE,
        ATOMIC,
        SYNC_WARP,
        SYNC_BLOCK
    } kind;
    unsigned blocks, first, count, flip, mask, size;
} step;

static step draw_step(t4_random *random, unsigned usual_blocks)
{
    static const unsigned kinds[] = {LOAD,   LOAD,      LOAD,       DROPPED_LOAD, STORE,
                                     ATOMIC, SYNC_WARP, SYNC_BLOCK, SYNC_BLOCK};
    static const unsigned counts[] = {1, 1, 2, 32, 64}, masks[] = {0, 1, 31, 63, 63, 63};
    step s = {.kind = kinds[t4_random_below(random, 9)]};
    s.blocks = t4_random_below(random, 6) ? usual_blocks : t4_random_below(random, 1 << BLOCKS);
    s.count = counts[t4_random_below(random, 5)];
    s.first = t4_random_below(random, THREADS / s.count) * s.count;
    s.flip = t4_random_below(random, 2) << t4_random_below(random, 6);
    s.mask = masks[t4_random_below(random, 6)];
    s.size = s.kind == ATOMIC || t4_random_below(random, 2) ? 4 : 1 << t4_random_below(random, 4);
    return s;
}

static const char *text_of(const step *s, bool shared)
{
    if (s->kind >= SYNC_WARP)
        return s->kind == SYNC_WARP ? "bar.warp.sync -1;" : "bar.sync 0;";
    const char *access =
        s->kind == LOAD ? test_format("ld.u%u d2, [d1]; @p0 st.u64 [raw], d2;", 8 * s->size)
        : s->kind == DROPPED_LOAD
            ? test_format("ld.u%u d3, [d1]; setp.eq.u32 p0, t, 99; @p0 st.u64 [raw], d3;",
                          8 * s->size)
        : s->kind == STORE ? test_format("st.u%u [d1], d3;", 8 * s->size)
                           : "red.add.u32 [d1], 1;";
    return test_format("sub.u32 r0, t, %u; setp.lt.u32 p0, r0, %u; bfe.u32 r0, %u, b, 1;"
                       "setp.ne.and.u32 p0, r0, 0, p0; xor.b32 r0, t, %u; and.b32 r0, r0, %u; %s;"
                       "mad.wide.u32 d1, r0, %u, d0; cvt.u64.u32 d3, t; @p0 %s",
                       s->first, s->count, s->blocks, s->flip, s->mask,
                       shared ? "cvta.shared.u64 d0, tile" : "mov.u64 d0, out", s->size, access);
}

/* The first byte that a thread of the grid touches; -1 for none. */
static int start_of(const step *s, unsigned thread)
{
    unsigned t = thread % THREADS;
    if (s->kind >= SYNC_WARP || s->kind == DROPPED_LOAD || !(s->blocks >> thread / THREADS & 1) ||
        t - s->first >= s->count)
        return -1;
    return (int)(((t ^ s->flip) & s->mask) * s->size);
}

static bool steps_race(const step *a, const step *b, bool shared)
{
    unsigned ordered_within = 1;
    for (const step *s = a; s < b; s++)
        if (s->kind >= SYNC_WARP && ordered_within < THREADS)
            ordered_within = s->kind == SYNC_WARP ? 32 : THREADS;
    if (a->kind == b->kind && a->kind != STORE)
        return false;
    for (unsigned i = 0; i < BLOCKS * THREADS; i++) {
        for (unsigned j = 0; j < BLOCKS * THREADS && start_of(a, i) >= 0; j++) {
            int x = start_of(a, i), y = start_of(b, j);
            if (y >= 0 && x < y + (int)b->size && y < x + (int)a->size &&
                i / ordered_within != j / ordered_within && !(shared && i / THREADS != j / THREADS))
                return true;
        }
    }
    return false;
}

TEST_EACH(races_are_found_exactly, 0, 2)
{
    int rounds = test_is_full() ? 20000 : 600, racy = 0;
    bool shared = _i;
    t4_random random = {_i};
    for (int round = 0; round < rounds; round++) {
        step steps[STEPS];
        const char *body = "mad.lo.u32 r0, b, 64, t; mad.wide.u32 raw, r0, 8, raw;";
        bool races = false;
        for (int i = 0; i < STEPS; i++) {
            steps[i] = draw_step(&random, 1 << round % BLOCKS);
            body = test_format("%s%s\n", body, text_of(&steps[i], shared));
            for (int earlier = 0; earlier <= i && !races; earlier++)
                races = steps_race(&steps[earlier], &steps[i], shared);
        }
        t4_emu_options options = {.allow_unwritten = true, .schedule_seed = round % 4};
        const snippet_run *run = run_snippet((snippet){body, THREADS, .blocks = BLOCKS}, options);
        if (run->fault != (races ? T4_EMU_RACE : T4_EMU_NO_FAULT) || run->status == T4_ERR_INPUT)
            ck_abort_msg("round %d:\n%s\ngives: %s", round, body, run->error.message);
        racy += races;
    }
    ck_assert(racy > rounds / 5 && racy < rounds * 4 / 5);
}
