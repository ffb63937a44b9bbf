/* Where a check must tell two kernels apart that differ in one number, N. */
#include "base/util.h"
#include "fuzz/support/assembler.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

/* clang-format off */
/* As in Triton: every 16th thread has the same element, and threads below N store it. */
#define SPARE(work) "and.b32 r0, t, 15; mad.wide.u32 d0, r0, 4, out; setp.lt.u32 p0, t, N; ld.global.u32 r1, [d0];" \
    work "@p0 st.global.u32 [own], r1;"

/* Loads word t + 32 of the tile, which the next warp then overwrites. */
#define AHEAD(use) "st.shared.u32 [slot], t; st.shared.u32 [slot+256], t; bar.sync 0; ld.shared.u32 r1, [slot+128];" \
    "setp.ge.u32 p0, t, N; mov.u32 r2, 0;" use "st.shared.u32 [slot], r2; bar.sync 0;"

/* Block 2 reads one word, lets the others write words 0 and 1, and draws the last ticket. */
#define TICKETS(first, after_ticket) "setp.eq.u32 p1, b, 2; @!p1 bra wait; ld.u32 r1, [out+" first "]; st.u32 [out+80], r1;" \
    "membar.gl; st.volatile.u32 [out+64], 1; late: ld.volatile.u32 r0, [out+68]; setp.lt.u32 p0, r0, 2; @p0 bra late;" \
    "atom.inc.u32 r0, [out+68], 9;" after_ticket "setp.ne.u32 p0, r0, 2; @p0 exit; ld.u32 r1, [out]; st.u32 [out+84], r1; exit;" \
    "wait: ld.volatile.u32 r0, [out+64]; setp.eq.u32 p0, r0, 0; @p0 bra wait; membar.gl; st.u32 [own], 5; membar.gl;" \
    "atom.inc.u32 r0, [out+68], 9;"

/* Words of the tile from `written` on stay unwritten. */
#define TILE(written) "setp.lt.u32 p0, t, " #written "; @p0 st.shared.u32 [slot], 0x01013c00; bar.warp.sync -1;"
#define PADDED(written) TILE(written) "ld.shared.u32 r0, [slot]; mov.u32 r1, 0x01013c00; mov.u32 r2, 0;"
#define KEEP(which, result) which "; setp.lt.u32 p0, r7, N; @p0 st.u32 [own], " result ";"
#define BY_ROW "shr.u32 r7, t, 2"
#define BY_PAIR "and.b32 r7, t, 3"
#define F32_MMA "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {r3, r4, r5, r6}, "
#define S8_MMA "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {r3, r4}, "
#define EIGHT(name) "{" name "0," name "1," name "2," name "3," name "4," name "5," name "6," name "7}"
#define ONES "{r1, r1, r1, r1, r1, r1, r1, r1}, "

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that reads best */
static const struct border {
    const char *name;
    snippet code;
    int passes, fails; /* values of N */
    t4_emu_fault fault;
    const char *says;
    bool is_lost_in_machine_code;
} borders[] = {
    {"spare threads", {SPARE("add.u32 r1, r1, 1;"), .threads = 128}, 16, 17, T4_EMU_RACE, "thread (16,0,0)", false},
    {"spare threads that choose", {SPARE("setp.gt.s32 p1, r1, 3; selp.u32 r1, r1, 9, p1;"), .threads = 64}, 16, 40, T4_EMU_RACE, "", false},
    {"spare threads that shuffle", {SPARE("shfl.sync.bfly.b32 r2, r1, 8, 31, -1; add.u32 r1, r1, r2;"), .threads = 64},
        16, 17, T4_EMU_RACE, "", false},
    {"spare threads in a loop", {"mov.u32 r5, 0; top:" SPARE("add.u32 r1, r1, r5;") "add.u32 r5, r5, 1; add.u64 out, out, 512;"
        "add.u64 own, own, 512; setp.lt.u32 p1, r5, 20; @p1 bra top;", .threads = 64}, 16, 17, T4_EMU_RACE, "", true},
    {"spare threads that carry it round a loop", {SPARE("mov.u32 r5, t; top: mad.lo.u32 r1, r1, r1, 3; add.u32 r5, r5, 1;"
        "setp.lt.u32 p1, r5, 90; @p1 bra top;"), .threads = 64}, 16, 17, T4_EMU_RACE, "", false},
    {"spare threads that divide and branch", {SPARE("setp.eq.u32 p1, r1, 5; mov.u32 r2, r1; mov.u32 r1, 7; @p1 bra past;"
        "div.rn.f32 r1, t, r2; ex2.approx.f32 r1, r1; past:"), .threads = 64}, 16, 17, T4_EMU_RACE, "", false},
    {"a value that only picks a branch", {SPARE("setp.eq.u32 p1, r1, 5; mov.u32 r1, 7; @p1 bra past; mov.u32 r1, 8; past:"),
        .threads = 64}, 16, 17, T4_EMU_RACE, "", false},
    {"a value that keeps a thread from acting", {"setp.eq.u32 p0, b, 1; @p0 st.u32 [out+N], 1; @p0 exit; ld.u32 r1, [out];"
        "setp.ne.u32 p1, r1, 9; @p1 bra past; st.u32 [out+64], 1; past:", 1, .blocks = 2}, 4, 0, T4_EMU_RACE, "", false},
    {"a value that reaches another lane", {"setp.eq.u32 p0, t, 32; @p0 st.u32 [out+N], 1; @p0 exit; ld.u32 r1, [own];"
        "shfl.sync.idx.b32 r1, r1, 5, 31, -1; setp.eq.u32 p0, t, 0; @p0 st.u32 [out+512], r1;", .threads = 33},
        128, 20, T4_EMU_RACE, "thread (5,0,0)", false},
    {"a load ahead of selp", {AHEAD("selp.u32 r2, r1, 0, p0;"), .threads = 64}, 32, 31, T4_EMU_RACE, "thread (31,0,0)", false},
    {"a load ahead of a branch", {AHEAD("@!p0 bra past; add.u32 r2, r1, 1; past:"), .threads = 64}, 32, 31, T4_EMU_RACE, "", false},
    {"a value that is used after a barrier", {"st.shared.u32 [slot], t; ld.shared.u32 r1, [slot+N]; bar.sync 0;"
        "setp.eq.u32 p0, t, 0; @p0 st.u32 [out], r1;", .threads = 64}, 0, 128, T4_EMU_RACE, "", false},
    {"more loads than can wait", {"setp.eq.u32 p0, t, 32; @p0 st.u32 [out+N], 1; @p0 exit; mov.u32 r1, 0;"
#define FOUR(at) "ld.u32 r2, [out+" #at "00]; ld.u32 r3, [out+" #at "04]; ld.u32 r4, [out+" #at "08]; ld.u32 r5, [out+" #at "12];" \
    "mad.lo.u32 r1, r2, r3, r1; mad.lo.u32 r1, r4, r5, r1;"
        FOUR(1) FOUR(2) FOUR(3) FOUR(4) FOUR(5) "setp.eq.u32 p0, t, 0; @p0 st.u32 [out], r1;", .threads = 33},
        96, 104, T4_EMU_RACE, "offset 104", false},
    {"part of a vector", {"setp.eq.u32 p0, b, 1; @p0 st.u32 [out+N], 1; @p0 exit; ld.v4.u32 {r0, r1, r2, r3}, [out];"
        "mad.lo.u32 r0, r0, r1, r2; st.u32 [out+64], r0;", 1, .blocks = 2}, 12, 8, T4_EMU_RACE, "offset 8", false},

    {"a ticket for what the block has read", {TICKETS("N", ""), 1, .blocks = 3}, 8, 0, T4_EMU_RACE, "before it drew its ticket", false},
    {"the same with a fence", {TICKETS("0", "setp.eq.u32 p0, b, N; @p0 membar.gl;"), 1, .blocks = 3}, 2, 0, T4_EMU_RACE, "ticket", false},
    {"a lock that counts", {"again: atom.add.u32 r0, [out+4], 1; setp.eq.u32 p0, r0, 0; @p0 bra inside; red.add.u32 [out+4], -1;"
        "bra again; inside: setp.lt.u32 p0, b, N; @p0 membar.gl; ld.u32 r1, [out]; add.u32 r1, r1, 1; st.u32 [out], r1; membar.gl;"
        "red.add.u32 [out+4], -1;", 1, .blocks = 2}, 2, 0, T4_EMU_RACE, "__threadfence() too", true},

    {"volatile stores", {"mad.wide.u32 d0, b, N, out; st.volatile.u32 [d0], b;", 1, .blocks = 2}, 4, 0,
        T4_EMU_RACE, "earlier volatile write", true},
    {"volatile stores of one warp", {"setp.lt.u32 p0, t, N; selp.u32 r0, 1, 2, p0; st.volatile.u32 [out], r0;", .threads = 32},
        32, 31, T4_EMU_RACE, "__syncwarp", true},
    {"a volatile store and an atomic", {"setp.eq.u32 p0, t, 0; @p0 atom.exch.b32 r0, [out], 1; setp.eq.u32 p0, t, 32;"
        "@p0 st.volatile.u32 [out+N], 2;", .threads = 33}, 4, 0, T4_EMU_RACE, "atomic by", true},
    {"a flag that many set", {"st.volatile.shared.u32 [tile+8], 1; st.volatile.shared.u32 [slot+16], 1; bar.sync 0;"
        "ld.volatile.shared.u32 r0, [tile+N]; setp.eq.u32 p0, r0, 0; @p0 trap;", .threads = 64}, 8, 16, T4_EMU_RACE, "offset 8", true},
    {"a volatile maximum", {"mad.wide.u32 d0, b, N, out; ld.volatile.u32 r0, [d0]; add.u32 r1, b, 1; setp.gt.u32 p0, r1, r0;"
        "@p0 st.volatile.u32 [d0], r1;", 1, .blocks = 2}, 4, 0, T4_EMU_RACE, "volatile", true},
    {"a look before an atomic", {"ld.volatile.u32 r0, [out]; add.u32 r1, b, 1; setp.gt.u32 p0, r1, r0; @p0 red.max.u32 [out], r1;"
        "setp.eq.u32 p0, b, N; @p0 st.volatile.u32 [out], 0;", 1, .blocks = 3}, 3, 0, T4_EMU_RACE, "volatile", true},
    {"waiting for progress", {"setp.eq.u32 p0, b, 0; @p0 bra wait; st.volatile.u32 [out], b;\n st.volatile.u32 [out+N], 1; exit;"
        "wait: ld.volatile.u32 r0, [out]; setp.le.u32 p0, r0, t; @p0 bra wait;", 1, .blocks = 3}, 0, 4, T4_EMU_RACE, "offset 4", true},

    {"a generic store to shared memory", {PADDED(8) "cvt.u64.u32 d0, slot; cvta.shared.u64 d0, d0; st.u32 [d0+256], r0; bar.warp.sync -1;"
        "ld.shared.u32 r3, [slot+256];" KEEP("mov.u32 r7, t", "r3"), .threads = 32}, 8, 9, T4_EMU_UNWRITTEN, "", true},
    {"rows of A", {PADDED(20) F32_MMA "{r0, r1}, {r1}, {r2, r2, r2, r2}; st.u32 [own+512], r5;" KEEP(BY_ROW, "r4"), .threads = 32},
        5, 6, T4_EMU_UNWRITTEN, "offset 80 in", false},
    {"columns of B", {PADDED(12) F32_MMA "{r1, r1}, {r0}, {r2, r2, r2, r2};" KEEP(BY_PAIR, "r5"), .threads = 32},
        2, 3, T4_EMU_UNWRITTEN, "", false},
    {"an odd column of halves", {PADDED(12) "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r3, r4}, {r1, r1}, {r0}, {r2, r2};"
        "add.rn.f16x2 r3, r3, r4; mov.b32 {h0, h1}, r3; cvt.u32.u16 r3, h0;" KEEP(BY_PAIR, "r3"), .threads = 32},
        2, 3, T4_EMU_UNWRITTEN, "", true},
    {"the addend", {PADDED(9) F32_MMA "{r1, r1}, {r1}, {r0, r2, r2, r2}; st.u32 [own+512], r4;" KEEP("mov.u32 r7, t", "r3"), .threads = 32},
        9, 10, T4_EMU_UNWRITTEN, "", false},
    {"a real times zero", {TILE(N) "ld.shared.u32 r0, [slot]; mov.u32 r2, 0;" F32_MMA "{r0, r0}, {r2}, {r2, r2, r2, r2}; st.u32 [own], r3;",
        .threads = 32}, 32, 31, T4_EMU_UNWRITTEN, "", false},
    {"an integer times zero", {PADDED(31) BY_PAIR "; setp.lt.u32 p0, r7, N; selp.u32 r1, r1, 0, p0;" S8_MMA "{r0}, {r1}, {r2, r2};"
        "st.u32 [own], r3;", .threads = 32}, 3, 4, T4_EMU_UNWRITTEN, "", false},
    {"bits", {PADDED(8) "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {r3, r4}, {r0}, {r0}, {r2, r2};"
        "and.b32 r7, t, 27; setp.lt.u32 p0, r7, N; @p0 st.u32 [own], r4;", .threads = 32}, 1, 2, T4_EMU_UNWRITTEN, "", false},
    {"ldmatrix", {TILE(12) "mov.u32 r0, tile; mad.lo.u32 r0, t, 16, r0; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r3}, [r0];"
        KEEP(BY_ROW, "r3"), .threads = 32}, 3, 4, T4_EMU_UNWRITTEN, "", false},
    {"ldmatrix, transposed", {TILE(16) "mov.u32 r0, tile; mad.lo.u32 r0, t, 16, r0; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {r3}, [r0];"
        KEEP(BY_PAIR, "r3"), .threads = 32}, 2, 3, T4_EMU_UNWRITTEN, "", false},
    {"movmatrix", {PADDED(8) "movmatrix.sync.aligned.m8n8.trans.b16 r3, r0;" KEEP(BY_PAIR, "r3"), .threads = 32},
        1, 2, T4_EMU_UNWRITTEN, "", false},
    {"wmma, through shared memory", {".reg .b32 a<8>, c<8>; .shared .align 32 .b32 sums[256];" TILE(24) "mov.u32 r1, 0x3c00; mov.u32 r2, 0;"
        "wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 " EIGHT("a") ", [tile], 16;"
        "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 " EIGHT("c") ", " EIGHT("a") ", " ONES "{r2, r2, r2, r2, r2, r2, r2, r2};"
        "wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [sums], " EIGHT("c") ", 16; bar.warp.sync -1;"
        "mov.u32 r3, sums; mad.lo.u32 r3, t, 32, r3; ld.shared.u32 r3, [r3];" KEEP("mov.u32 r7, t", "r3"), .threads = 32},
        6, 7, T4_EMU_UNWRITTEN, "", false},
    {"wmma, to global memory", {".reg .b32 c<8>;" TILE(N) "ld.shared.u32 r0, [slot];"
        "wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [out], {t, t, t, r0, t, t, t, t}, 16;", .threads = 32},
        32, 31, T4_EMU_UNWRITTEN, "", false},
};
/* clang-format on */

static const snippet_run *run_with(const struct border *b, int n, bool as_machine_code,
                                   uint64_t seed)
{
    snippet code = b->code;
    for (const char *at; (at = strchr(code.body, 'N'));)
        code.body = test_format("%.*s%d%s", (int)(at - code.body), code.body, n, at + 1);
    code.as_machine_code = as_machine_code;
    return run_snippet(code, (t4_emu_options){.schedule_seed = seed, .portable = seed == 2});
}

TEST_EACH(only_the_faulty_one_of_each_pair_is_reported, 0, 4)
{
    bool as_machine_code = _i == 3;
    if (as_machine_code && !have_assembler()) {
        test_skip("no ptxas to assemble the kernels with");
        return;
    }
    for (const struct border *b = borders; b < borders + T4_COUNT(borders); b++) {
        if (as_machine_code && b->is_lost_in_machine_code)
            continue;
        const snippet_run *run = run_with(b, b->passes, as_machine_code, _i);
        ck_assert_msg(run->status == T4_OK, "%s: %s", b->name, run->error.message);
        run = run_with(b, b->fails, as_machine_code, _i);
        ck_assert_msg(run->fault == b->fault &&
                          (as_machine_code || strstr(run->error.message, b->says)),
                      "%s is not found: %s", b->name, run->error.message);
    }
}
