/* Faulty kernels are reported and correct ones are not, under every kind of schedule. */
#include "base/util.h"
#include "fuzz/support/assembler.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

static const t4_emu_options schedules[] = {
    {.threads = 1},       {.threads = 3},       {.threads = 1, .portable = true},
    {.schedule_seed = 1}, {.schedule_seed = 2}, {.count = true},
};

/* clang-format off */
#define SWAP_WITH(distance, between) \
    "st.shared.u32 [slot], t;" between "xor.b32 r0, t, " #distance "; mov.u32 r2, tile; mad.lo.u32 r0, r0, 4, r2;\n" \
    "ld.shared.u32 r0, [r0]; st.global.u32 [own], r0;"

/* Every thread adds one to out[0] under the lock out[1]. */
#define LOCKED(after_lock, before_unlock) \
    "spin: atom.global.cas.b32 r0, [out+4], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra spin;" after_lock \
    "ld.global.u32 r1, [out]; add.u32 r1, r1, 1; st.global.u32 [out], r1;" before_unlock \
    "atom.global.exch.b32 r0, [out+4], 0;"

/* Each thread writes a 1. The last of the 5 blocks to arrive adds up its column of them. */
#define LAST_BLOCK(before_barrier, before_ticket, after_ticket) \
    "st.global.u32 [own+8], 1;" before_barrier "bar.sync 0; setp.ne.u32 p0, t, 0; @p0 bra wait;" \
    before_ticket "atom.global.inc.u32 r0, [out+4], 4; st.shared.u32 [tile], r0;" after_ticket \
    "wait: bar.sync 0; ld.shared.u32 r0, [tile]; setp.ne.u32 p0, r0, 4; @p0 exit;" \
    "mad.wide.u32 d0, t, 4, out; sum: ld.global.u32 r1, [d0+8]; red.global.add.u32 [out], r1;" \
    "add.u64 d0, d0, 256; sub.u32 r0, r0, 1; setp.ge.s32 p0, r0, 0; @p0 bra sum;"

/* The same with one thread to a block, and so with no barrier. */
#define LAST_THREAD(before_ticket, ticket, after_ticket) \
    "mov.u32 r2, 0; st.global.u32 [own+8], 1;" before_ticket ticket " r0, [out+4], 1; setp.ne.u32 p0, r0, 4; @p0 exit;" \
    after_ticket "sum: mad.wide.u32 d0, r0, 4, out; ld.global.u32 r1, [d0+8]; add.u32 r2, r2, r1;" \
    "sub.u32 r0, r0, 1; setp.ge.s32 p0, r0, 0; @p0 bra sum; st.global.u32 [out], r2;"

/* The last block sends 7 to block 0 behind the flag out[1]. */
#define MESSAGE(send, poll, after_poll) \
    "setp.eq.u32 p0, b, 0; @p0 bra take; add.u32 r0, b, 1; mov.u32 r1, %nctaid.x; setp.ne.u32 p0, r0, r1; @p0 exit;" \
    "st.global.u32 [out+8], 7;" send " [out+4], 1; exit;" \
    "take: " poll " r0, [out+4]; setp.eq.u32 p0, r0, 0; @p0 bra take;" after_poll \
    "ld.global.u32 r0, [out+8]; st.global.u32 [out], r0;"

/* Block 1 sends 7 to block 0, which polls with an atomic. */
#define POLLED(atomic, after_poll) \
    "setp.eq.u32 p0, b, 0; @p0 bra take; st.global.u32 [out+8], 7; membar.gl; red.add.u32 [out+4], 1; exit;" \
    "take: " atomic " r0, [out+4], 0; setp.eq.u32 p0, r0, 0; @p0 bra take;" after_poll \
    "ld.global.u32 r0, [out+8]; st.global.u32 [out], r0;"

/* Sums the threads' numbers through volatile shared memory. */
#define VOLATILE_SUM(first_step, between) \
    "st.volatile.shared.u32 [slot], t; bar.sync 0; mov.u32 r3, " #first_step ";" \
    "step: setp.ge.u32 p0, t, r3; @p0 bra idle; mad.lo.u32 r2, r3, 4, slot; ld.volatile.shared.u32 r0, [slot];" \
    "ld.volatile.shared.u32 r1, [r2]; add.u32 r1, r0, r1; st.volatile.shared.u32 [slot], r1;" \
    "idle:" between "shr.u32 r3, r3, 1; setp.ne.u32 p0, r3, 0; @p0 bra step; st.global.u32 [own], r1;"

static const struct correct {
    const char *name;
    snippet code;
    uint32_t first_word;
} correct[] = {
    {"barrier", {SWAP_WITH(32, "bar.sync 0;"), .threads = 64}, 32},
    {"syncwarp", {SWAP_WITH(1, "bar.warp.sync -1;"), .threads = 48}, 1},
    {"syncwarp by halves", {SWAP_WITH(5, "and.b32 r1, t, 16; shl.b32 r1, 0xffff, r1; bar.warp.sync r1;"),
        .threads = 32}, 5},
    {"syncwarp from two branches", {SWAP_WITH(16, "setp.lt.u32 p0, t, 16; @p0 bra low; bar.warp.sync -1;"
        "bra on; low: bar.warp.sync -1; on:"), .threads = 32}, 16},
    {"early exits", {SWAP_WITH(64, "setp.ge.u32 p0, t, 20; @p0 exit; bar.sync 0;"), .threads = 96}, 64},
    {"barrier from two branches", {SWAP_WITH(33, "setp.lt.u32 p0, t, 9; @p0 bra low; barrier.sync 0;"
        "bra on; low: barrier.sync 0; on:"), .threads = 64}, 33},
    {"named barriers", {SWAP_WITH(32, "shr.u32 r1, t, 6; bar.sync r1, 64;"), .threads = 128}, 32},
    {"producer and consumer", {SWAP_WITH(32, "setp.ge.u32 p0, t, 32; @p0 bar.arrive 3, 64; @p0 exit;"
        "bar.sync 3, 64;"), .threads = 64}, 32},
    {"barrier count", {"setp.lt.u32 p0, t, 70; bar.red.popc.u32 r0, 0, !p0; st.u32 [own], r0;",
        .threads = 100}, 30},
    {"spin lock", {LOCKED("membar.gl;", "membar.gl;"), 70, .blocks = 3}, 210},
    {"spin lock in a block", {LOCKED("membar.cta;", "membar.cta;"), .threads = 70}, 70},
    {"last block", {LAST_BLOCK("", "membar.gl;", "membar.gl;"), 64, .blocks = 5}, 320},
    {"last block, all fence", {LAST_BLOCK("membar.gl;", "", ""), 64, .blocks = 5}, 320},
    {"last block, no reader's fence", {LAST_BLOCK("", "membar.gl;", ""), 64, .blocks = 5}, 320},
    {"last thread", {LAST_THREAD("membar.gl;", "atom.add.u32", ""), 1, .blocks = 5}, 5},
    {"last thread, strictly", {LAST_THREAD("membar.gl;", "atom.add.u32", "membar.gl;"), 1, .blocks = 5,
        .strict_fences = true}, 5},
    {"last block, strictly", {LAST_BLOCK("", "membar.gl;", "membar.gl;"), 64, .blocks = 5,
        .strict_fences = true}, 320},
    {"flag with fences", {MESSAGE("membar.gl; st.volatile.u32", "ld.volatile.u32", "membar.gl;"), 1, .blocks = 300}, 7},
    {"polling by an atomic", {POLLED("atom.add.u32", "membar.gl;"), 1, .blocks = 2}, 7},
    {"a volatile sum with barriers", {"mov.u32 r1, 0;" VOLATILE_SUM(32, "bar.sync 0;"), .threads = 64}, 2016},
    {"one thread polls for its block", {"setp.eq.u32 p0, b, 1; @p0 st.volatile.u32 [out+4], 1; @p0 exit;"
        "setp.eq.u32 p0, t, 0; poll: @p0 ld.volatile.u32 r0, [out+4]; @p0 st.shared.u32 [tile], r0; bar.sync 0;"
        "ld.shared.u32 r1, [tile]; bar.sync 0; setp.eq.u32 p1, r1, 0; @p1 bra poll; @p0 st.u32 [out], r1;",
        64, .blocks = 2}, 1},
    {"a read-only load before the write", {"ld.global.nc.u32 r0, [own]; add.u32 r0, r0, 3; st.global.u32 [own], r0;",
        .threads = 40}, 3},
    {"release and acquire", {MESSAGE("st.release.gpu.u32", "ld.acquire.gpu.u32", ""), 1, .blocks = 2}, 7},
    {"atomics", {"red.global.add.u32 [out], 2;", 100, .blocks = 7}, 1400},
    {"a loop of compare and swap", {"ld.u32 r0, [out]; retry: mov.u32 r1, r0; add.u32 r2, r0, 1;"
        "atom.cas.b32 r0, [out], r1, r2; setp.ne.u32 p0, r0, r1; @p0 bra retry;", 40, .blocks = 2}, 80},
    {"vector registers as parameters", {".reg .v2 .u32 v; mov.u32 v.x, 2; mov.u32 v.y, 7; call (v), f, (v, 10);"
        "mad.lo.u32 r0, v.x, 100, v.y; st.u32 [out], r0;", .module = ".func (.reg .v2 .u32 r) f(.reg .v2 .u32 a,"
        ".reg .u32 c) { add.u32 r.x, a.y, c; mov.u32 r.y, a.x; ret; }"}, 1702},
    {"adjacent bytes", {"cvt.u64.u32 d0, b; add.u64 d0, d0, out; st.u8 [d0], b;", 1, .blocks = 4}, 0x03020100},
    {"one value from a whole warp", {"st.global.u32 [out], 9;", .threads = 32}, 9},
    {"an unwritten value that is dropped", {"ld.shared.u32 r0, [slot]; setp.eq.u32 p0, t, 99;"
        "setp.eq.u32 p1, r0, 0; and.pred p1, p0, p1; @p1 trap; selp.u32 r0, r0, 5, p0; st.u32 [own], r0;",
        .threads = 8}, 5},
    {"an unwritten value that is left in shared memory", {"ld.u32 r0, [raw]; st.shared.v2.u32 [tile], {r0, 4};"
        "st.shared.u32 [tile+8], r0; st.shared.u32 [tile+8], 2; ld.shared.v4.u32 {r0, r1, r2, r3}, [tile];"
        "add.u32 r1, r1, r2; st.u32 [out], r1;", .threads = 1}, 6},
    {"the last ticket resets its counter", {"atom.add.u32 r0, [out], 1; setp.eq.u32 p0, r0, 349;"
        "@p0 st.u32 [out], 9;", 70, .blocks = 5, .strict_fences = true}, 9},
    {"the reader of a flag resets it", {"setp.eq.u32 p0, b, 1; @p0 st.volatile.u32 [out], 1; @p0 exit;"
        "poll: ld.volatile.u32 r0, [out]; setp.eq.u32 p0, r0, 0; @p0 bra poll; st.u32 [out], 9;", 1, .blocks = 2}, 9},
    {"a load that the compiler widened", {"st.u8 [raw], 3; .pragma \"used_bytes_mask 1\"; ld.u32 r0, [raw];"
        "st.u8 [out], r0;", .threads = 1}, 3},
    {"fields picked out of their padding", {"st.u8 [raw], 3; st.u16 [raw+4], 0x400; ld.u64 d0, [raw];"
        "st.shared.u64 [tile], d0; cvt.u16.u64 h0, d0; st.u8 [out], h0; mov.b64 {r0, r1}, d0;"
        "and.b32 r2, r0, 255; bfe.u32 r3, r1, 8, 8; prmt.b32 r4, r0, r1, 0x4450; shl.b32 r5, r1, 16;"
        "st.v4.u32 [out+16], {r2, r3, r4, r5};", .threads = 1}, 3},
    {"a stray shuffle that is dropped", {"shfl.sync.down.b32 r0, t, 4, 31, 0xff; setp.lt.u32 p0, t, 4;"
        "@p0 st.u32 [own], r0;", .threads = 8}, 4},
    {"shuffles in two branches", {"setp.lt.u32 p0, t, 16; @p0 bra low; shfl.sync.bfly.b32 r0, 77, 16, 31, -1;"
        "exit; low: shfl.sync.bfly.b32 r1, t, 16, 31, -1; st.u32 [own], r1;", .threads = 32}, 77},
    {"lanes join after code laid out last", {"setp.lt.u32 p0, t, 5; @p0 bra cold; back: activemask.b32 r0;"
        "st.u32 [own], r0; exit; cold: add.u32 r1, t, 1; bra back;", .threads = 32}, UINT32_MAX},
    {"lanes join after a loop", {"bra top; done: activemask.b32 r0; st.u32 [own], r0; exit;"
        "top: add.u32 r1, r1, 1; setp.gt.u32 p0, r1, t; @p0 bra done; bra top;", .threads = 32}, UINT32_MAX},
    {"one path's predicates leave another's registers alone", {"setp.eq.u32 p0, t, 0; @p0 bra zero;"
        "bar.warp.sync 3; setp.eq.u32 p1, t, 0; setp.eq.u32 p2, t, 0; setp.eq.u32 p3, t, 0; @p1 trap; @p2 trap;"
        "@p3 trap; bar.warp.sync 3; exit; zero: mov.u32 r1, 7; mov.u32 r2, 7; mov.u32 r3, 7; bar.warp.sync 3;"
        "bar.warp.sync 3; and.b32 r1, r1, r2; and.b32 r1, r1, r3; st.u32 [out], r1;", .threads = 2}, 7},
    {"lanes wait for one that polls", {"setp.eq.u32 p0, t, 32; @p0 st.volatile.u32 [out+4], 1;"
        "setp.ne.u32 p0, t, 0; @p0 bra on; poll: ld.volatile.u32 r0, [out+4]; setp.eq.u32 p1, r0, 0; @p1 bra poll;"
        "on: activemask.b32 r0; @!p0 st.u32 [out], r0;", .threads = 64}, UINT32_MAX},
    {"lanes wait for one another in turn", {"sub.u32 r1, 31, t; poll: ld.volatile.u32 r0, [out];"
        "setp.ne.u32 p0, r0, r1; @p0 bra poll; red.add.u32 [out], 1;", .threads = 32}, 32},
    {"waiting for the clock", {"top: mov.u64 d0, %clock64; setp.lt.u64 p0, d0, 100000000; mov.u64 d0, 0;"
        "@p0 bra top; st.u32 [out], 1;", .threads = 1}, 1},
};

static const struct faulty {
    snippet code;
    t4_emu_fault fault;
    const char *says;
} faulty[] = {
    {{"st.global.u32 [own+16380], t;", .threads = 2}, T4_EMU_OUT_OF_BOUNDS,
        "offset 16384, past the end of out (16384 bytes)\n  by thread (1,0,0) of block (0,0,0)\n"
        "    at snippet.ptx:2: st.global.u32"},
    {{"ld.u8 r0, [out-1];", .threads = 1}, T4_EMU_OUT_OF_BOUNDS, "1 bytes before out"},
    {{"ld.u32 r0, [0];", .threads = 1}, T4_EMU_OUT_OF_BOUNDS, "a null pointer"},
    {{".shared .b32 next[8]; mov.u32 r0, next; st.shared.u32 [slot], t;", .threads = 257},
        T4_EMU_OUT_OF_BOUNDS, "past the end of tile"},
    {{"ld.shared.u32 r0, [slot+900];", .threads = 32}, T4_EMU_OUT_OF_BOUNDS, "thread (31,0,0)"},
    {{"add.u32 r0, slot, t; ld.shared.u32 r0, [r0];", .threads = 32}, T4_EMU_MISALIGNED, "thread (1,0,0)"},
    {{"st.shared.u32 [more], t;", .module = ".extern .shared .b32 more[];"}, T4_EMU_OUT_OF_BOUNDS, "shared"},
    {{".local .b32 s[4]; st.local.u32 [s+16], t;", .threads = 1}, T4_EMU_OUT_OF_BOUNDS, "stack of 16 bytes"},
    {{"ld.const.u32 r0, [c+8];", .module = ".const .b32 c[2], e[2];"}, T4_EMU_OUT_OF_BOUNDS, "end of c"},
    {{"cvta.const.u64 d0, c; st.u32 [d0], t;", .module = ".const .b32 c;"}, T4_EMU_OUT_OF_BOUNDS, "read-only"},
    {{"ld.param.u32 r0, [second+8];", .threads = 1}, T4_EMU_OUT_OF_BOUNDS, "the kernel's parameters"},
    {{"cvta.shared.u64 d0, tile; ld.global.u32 r0, [d0];", .threads = 1}, T4_EMU_OUT_OF_BOUNDS, "not in global"},
    {{"ld.global.v4.u32 {r0, r1, r2, r3}, [own];", .threads = 2}, T4_EMU_MISALIGNED, "read of 16 bytes"},
    {{"st.shared.u16 [slot+1], h0;", .threads = 1}, T4_EMU_MISALIGNED, "write of 2 bytes"},
    {{".local .b32 s[4]; ld.local.u32 r0, [s+2];", .threads = 1}, T4_EMU_MISALIGNED, "local"},
    {{"atom.add.u64 d0, [out+4], 1;", .threads = 1}, T4_EMU_MISALIGNED, "atomic"},
    {{"ldmatrix.sync.aligned.m8n8.x1.shared.b16 r0, [slot];", .threads = 32}, T4_EMU_MISALIGNED, "(1,0,0)"},

    {{"ld.shared.u32 r0, [slot];\nadd.u32 r1, r0, 1;\nst.u32 [own], r1;", .threads = 1}, T4_EMU_UNWRITTEN,
        "snippet.ptx:2: ld.shared.u32\n  the value is used\n    at snippet.ptx:4"},
    {{"st.u8 [raw], t; ld.u16 r0, [raw]; st.u32 [own], r0;", .threads = 1}, T4_EMU_UNWRITTEN, "offset 1 in raw"},
    {{"ld.u32 r0, [raw]; setp.eq.u32 p0, r0, 1; @p0 exit;", .threads = 1}, T4_EMU_UNWRITTEN, "raw"},
    {{"ld.u64 d0, [raw]; ld.u32 r0, [d0];", .threads = 1}, T4_EMU_UNWRITTEN, "also: out-of-bounds"},
    {{"st.u8 [raw], 3; ld.u64 d0, [raw]; shr.u64 d0, d0, 4; st.u8 [out], d0;", .threads = 1}, T4_EMU_UNWRITTEN, "raw"},
    {{"st.u32 [raw], 3; ld.u64 d0, [raw]; mov.b64 {r0, r1}, d0; st.u8 [out], r1;", .threads = 1}, T4_EMU_UNWRITTEN, "raw"},
    {{"ld.u32 r0, [raw]; st.shared.u32 [slot], r0; bar.sync 0; setp.eq.u32 p0, t, 0;\n"
        "@p0 ld.shared.u32 r1, [tile+160]; @p0 st.u32 [out], r1;", .threads = 64}, T4_EMU_UNWRITTEN,
        "snippet.ptx:2: ld.u32\n  the value is used\n    at snippet.ptx:3: st.u32"},
    {{"ld.u32 r0, [raw]; st.shared.v2.u32 [tile], {t, r0}; red.shared.add.u32 [tile+4], 1;", .threads = 1},
        T4_EMU_UNWRITTEN, "raw"},
    {{"red.shared.add.u32 [tile], 1;", .threads = 1}, T4_EMU_UNWRITTEN, "tile"},
    {{"ld.volatile.u32 r0, [raw];", .threads = 1}, T4_EMU_UNWRITTEN, "raw"},
    {{"ld.u32 r0, [raw];", .threads = 1}, T4_EMU_UNWRITTEN, "raw"},
    {{"setp.eq.u32 p0, t, 1; @p0 ld.u32 r0, [raw]; shfl.sync.idx.b32 r0, r0, 1, 31, -1; @!p0 st.u32 [own], r0;",
        .threads = 32}, T4_EMU_UNWRITTEN, "thread (1,0,0)"},

    {{SWAP_WITH(32, ""), .threads = 64}, T4_EMU_RACE, "snippet.ptx:3: ld.shared.u32"},
    {{SWAP_WITH(32, "bar.warp.sync -1;"), .threads = 64}, T4_EMU_RACE, "snippet.ptx:2: st.shared.u32"},
    {{SWAP_WITH(1, ""), .threads = 2}, T4_EMU_RACE, "__syncwarp"},
    {{SWAP_WITH(1, "shfl.sync.idx.b32 r1, t, 0, 31, -1;"), .threads = 32}, T4_EMU_RACE, "__syncwarp"},
    {{SWAP_WITH(16, "and.b32 r1, t, 16; shl.b32 r1, 0xffff, r1; bar.warp.sync r1;"), .threads = 32},
        T4_EMU_RACE, "__syncwarp"},
    {{SWAP_WITH(64, "shr.u32 r1, t, 6; bar.sync r1, 64;"), .threads = 128}, T4_EMU_RACE, "__syncthreads"},
    {{SWAP_WITH(32, "bar.sync 0;") "st.shared.u32 [slot], 0;", .threads = 64}, T4_EMU_RACE, "shared"},
    {{"st.shared.u32 [slot], t; bar.sync 0; ld.shared.u32 r0, [tile]; bar.warp.sync -1; setp.eq.u32 p0, t, 95;"
        "@p0 st.shared.u8 [tile+3], r0;", .threads = 96}, T4_EMU_RACE, "by thread (95,0,0)"},
    {{"st.global.u32 [out], t;", .threads = 2}, T4_EMU_RACE, "earlier write by thread (0,0,0)"},
    {{"st.global.u32 [out], 1;", 1, .blocks = 2}, T4_EMU_RACE, "of block (1,0,0)"},
    {{"ld.u32 r0, [out]; bar.sync 0; add.u32 r1, b, t; setp.eq.u32 p0, r1, 0; @p0 st.u32 [out], r0;", 64, .blocks = 2},
        T4_EMU_RACE, "__threadfence"},
    {{"setp.eq.u32 p0, t, 40; @p0 ld.u32 r0, [out]; red.add.u32 [out], 1; @p0 st.u32 [own], r0;", .threads = 64}, T4_EMU_RACE, "atomic by"},
    {{"atom.add.u32 r0, [out], 1; setp.eq.u32 p0, r0, 348; @p0 st.u32 [out], 9;", 70, .blocks = 5}, T4_EMU_RACE, "atomic by"},
    {{"atom.add.u32 r0, [out], 1; setp.eq.u32 p0, t, 31; @p0 st.u32 [out], 9;", .threads = 32}, T4_EMU_RACE, "atomic by"},
    {{"setp.eq.u32 p0, b, 0; @p0 st.volatile.u32 [out], 1; @!p0 st.u32 [out], 9;", 1, .blocks = 2}, T4_EMU_RACE, "volatile"},
    {{"red.cta.add.u32 [out], 1;", 1, .blocks = 2}, T4_EMU_RACE, "block-scoped atomic"},
    {{"mov.u32 r1, 0;" VOLATILE_SUM(32, ""), .threads = 64}, T4_EMU_RACE, "volatile read by"},
    {{"mov.u32 r1, 0;" VOLATILE_SUM(16, ""), .threads = 32}, T4_EMU_RACE, "__syncwarp"},
    {{"ld.volatile.u32 r0, [out]; add.u32 r0, r0, 1; st.volatile.u32 [out], r0;", 1, .blocks = 2},
        T4_EMU_RACE, "volatile read by"},
    {{"st.global.u32 [own], 1; bar.sync 0; ld.global.nc.u32 r0, [out]; st.u32 [own+512], r0;", .threads = 64},
        T4_EMU_RACE, "__ldg"},
    {{"red.global.add.u32 [out], 1; membar.gl; ld.global.nc.u8 r0, [out+1]; st.u32 [out+4], r0;", .threads = 1},
        T4_EMU_RACE, "__ldg"},
    {{POLLED("atom.add.u32", ""), 1, .blocks = 2}, T4_EMU_RACE, "__threadfence() too"},
    {{POLLED("atom.or.b32", ""), 1, .blocks = 2}, T4_EMU_RACE, "__threadfence() too"},
    {{POLLED("atom.add.u32", "bar.sync 0;"), 1, .blocks = 2}, T4_EMU_RACE, "__threadfence() too"},
    {{LOCKED("bar.sync 0;", "membar.gl;"), 1, .blocks = 2}, T4_EMU_RACE, "__threadfence() too"},
    {{"atom.add.u32 r2, [out+4], 1; turn: atom.add.u32 r0, [out+8], 0; setp.ne.u32 p0, r0, r2; @p0 bra turn;"
        "ld.u32 r1, [out]; add.u32 r1, r1, 1; st.u32 [out], r1; membar.gl; red.add.u32 [out+8], 1;", 1, .blocks = 2},
        T4_EMU_RACE, "__threadfence() too"},
    {{LOCKED("", ""), 2, .blocks = 1}, T4_EMU_RACE, "offset 0 in out"},
    {{LOCKED("membar.gl;", ""), 1, .blocks = 2}, T4_EMU_RACE, "offset 0 in out"},
    {{LOCKED("", "membar.gl;"), 1, .blocks = 2}, T4_EMU_RACE, "needs a __threadfence() too"},
    {{LAST_THREAD("", "atom.add.u32", ""), 1, .blocks = 5}, T4_EMU_RACE, "blocks hand over by"},
    {{LAST_THREAD("membar.cta;", "atom.add.u32", ""), 1, .blocks = 5}, T4_EMU_RACE, "blocks hand over by"},
    {{LAST_THREAD("membar.gl;", "atom.relaxed.gpu.add.u32", ""), 1, .blocks = 5}, T4_EMU_RACE, "__threadfence() too"},
    {{LAST_THREAD("membar.gl;", "atom.add.u32", ""), 1, .blocks = 5, .strict_fences = true},
        T4_EMU_RACE, "__threadfence() too"},
    {{LAST_BLOCK("", "membar.gl;", ""), 64, .blocks = 5, .strict_fences = true}, T4_EMU_RACE, "__threadfence() too"},
    {{MESSAGE("membar.gl; st.volatile.u32", "ld.volatile.u32", ""), 1, .blocks = 2}, T4_EMU_RACE, "__threadfence() too"},
    {{LOCKED("membar.cta;", "membar.cta;"), 1, .blocks = 2}, T4_EMU_RACE, "offset 0 in out"},
    {{LAST_BLOCK("", "", "membar.gl;"), 64, .blocks = 5}, T4_EMU_RACE, "earlier write"},
    {{MESSAGE("st.volatile.u32", "ld.volatile.u32", "membar.gl;"), 1, .blocks = 2}, T4_EMU_RACE, "offset 8 in out"},
    {{MESSAGE("st.release.gpu.u32", "ld.relaxed.gpu.u32", ""), 1, .blocks = 2}, T4_EMU_RACE, "offset 8 in out"},
    {{MESSAGE("membar.gl; st.u32 [out+8], 8; st.volatile.u32", "ld.acquire.gpu.u32", ""), 1, .blocks = 2},
        T4_EMU_RACE, "offset 8 in out"},

    {{"shfl.sync.idx.b32 r0, t, 0, 31, 0xffff;", .threads = 32}, T4_EMU_WARP_MASK, "lane 16 is outside its own mask"},
    {{"setp.ge.u32 p0, t, 16; @p0 exit; shfl.sync.idx.b32 r0, t, 20, 31, 0xffff; st.u32 [own], r0;",
        .threads = 32}, T4_EMU_WARP_MASK, "from lane 20, which is outside its mask 0x0000ffff"},
    {{"movmatrix.sync.aligned.m8n8.trans.b16 r0, t;", .threads = 16}, T4_EMU_WARP_MASK, "all 32 lanes"},

    {{"shr.u32 r0, t, 5; bar.sync r0;", .threads = 64}, T4_EMU_DEADLOCK, "waits at barrier 1"},
    {{"bar.sync 0, 128;", .threads = 64}, T4_EMU_DEADLOCK, "waits at barrier 0"},
    {{"setp.lt.u32 p0, t, 4; @p0 bar.warp.sync -1; bar.sync 0;", .threads = 32}, T4_EMU_DEADLOCK, "mask 0xffffffff"},
    {{"setp.lt.u32 p0, t, 4; @p0 bar.sync 0; bar.sync 0;", .threads = 32}, T4_EMU_DEADLOCK, "diverge"},
    {{"spin: atom.cas.b32 r0, [out], 0, 1; setp.ne.u32 p0, r0, 0; @p0 bra spin;", 33, .blocks = 4}, T4_EMU_DEADLOCK, "spin"},
    {{"red.add.u32 [out], 1; spin: ld.volatile.u32 r0, [out]; setp.lt.u32 p0, r0, 41984; @p0 bra spin;",
        1024, .blocks = 41}, T4_EMU_DEADLOCK, "no room to start the remaining blocks"},
    {{"again: bra again;", .threads = 1}, T4_EMU_BUDGET, "endless loop"},

    {{"trap;", .threads = 1}, T4_EMU_TRAP, "snippet.ptx:2"},
    {{"call f;", .module = ".func f { call f; }"}, T4_EMU_STACK_OVERFLOW, "called from snippet.ptx:2"},
    {{"alloca.u64 d0, 600000;", .threads = 1}, T4_EMU_STACK_OVERFLOW, "local memory"},
    {{"s: .callprototype _ (); call out, s;", .threads = 1}, T4_EMU_BAD_OPERAND, "no function"},
    {{"bar.sync 16;", .threads = 1}, T4_EMU_BAD_OPERAND, "0 to 15"},
    {{"l: .branchtargets e; brx.idx t, l; e:", .threads = 2}, T4_EMU_BAD_OPERAND, "branch index 1"},
};
/* clang-format on */

/* Other host threads only join a launch that has run for a while, so the first warp dawdles. */
static const snippet_run *run_scheduled(snippet code, t4_emu_options options)
{
    if (options.threads > 1)
        code.body = test_format("shr.u32 r7, t, 5; or.b32 r7, r7, b; setp.ne.u32 p3, r7, 0;"
                                "@p3 bra start; dawdle: add.u32 r7, r7, 1;"
                                "setp.lt.u32 p3, r7, 15000; @p3 bra dawdle; start: %s",
                                code.body);
    return run_snippet(code, options);
}

TEST_EACH(correct_code_raises_nothing, 0, T4_COUNT(schedules))
{
    for (const struct correct *c = correct; c < correct + T4_COUNT(correct); c++) {
        const snippet_run *run = run_scheduled(c->code, schedules[_i]);
        ck_assert_msg(run->status == T4_OK, "%s: %s", c->name, run->error.message);
        ck_assert_msg(run->out[0] == c->first_word, "%s gives %u", c->name, run->out[0]);
    }
}

TEST_EACH(faults_are_reported, 0, T4_COUNT(schedules))
{
    for (const struct faulty *f = faulty; f < faulty + T4_COUNT(faulty); f++) {
        const snippet_run *run = run_scheduled(f->code, schedules[_i]);
        ck_assert_msg(run->status == T4_ERR_FAULT && run->fault == f->fault &&
                          strstr(run->error.message, f->says),
                      "%s\ngives: %s", f->code.body, run->error.message);
    }
}

TEST_EACH(correct_machine_code_raises_nothing, 0, 2)
{
    if (!have_assembler()) {
        test_skip("no ptxas to assemble the kernels with");
        return;
    }
    for (const struct correct *c = correct; c < correct + T4_COUNT(correct); c++) {
        snippet code = c->code;
        code.as_machine_code = true;
        const snippet_run *run = run_snippet(code, (t4_emu_options){.schedule_seed = _i});
        ck_assert_msg(run->status == T4_OK, "%s: %s", c->name, run->error.message);
        ck_assert_msg(run->out[0] == c->first_word, "%s gives %u", c->name, run->out[0]);
    }
}

TEST(machine_code_shows_a_stale_read_only_load)
{
    if (!have_assembler()) {
        test_skip("no ptxas to assemble the kernel with");
        return;
    }
    /* The address comes from behind the barrier, or ptxas would load first. */
    const snippet stale = {"st.global.u32 [own], 1; st.shared.u32 [slot], t; bar.sync 0;"
                           "ld.shared.u32 r1, [tile]; mad.wide.u32 d0, r1, 4, out;"
                           "ld.global.nc.u32 r0, [d0]; st.global.u32 [own+512], r0;",
                           .threads = 64, .as_machine_code = true};
    const char *message = run_snippet(stale, (t4_emu_options){0})->error.message;
    ck_assert_msg(strstr(message, "__ldg"), "%s", message);
}

TEST(unchecked_leaves_bounds_and_alignment)
{
    for (const struct correct *c = correct; c < correct + T4_COUNT(correct); c++)
        ck_assert_uint_eq(run_snippet(c->code, (t4_emu_options){.unchecked = true})->out[0],
                          c->first_word);
    for (const struct faulty *f = faulty; f < faulty + T4_COUNT(faulty); f++) {
        const snippet_run *run = run_snippet(f->code, (t4_emu_options){.unchecked = true});
        if (f->fault == T4_EMU_OUT_OF_BOUNDS || f->fault == T4_EMU_MISALIGNED)
            ck_assert_int_eq(run->fault, f->fault);
        ck_assert(run->fault != T4_EMU_RACE && run->fault != T4_EMU_UNWRITTEN);
    }
}

TEST(each_check_can_be_switched_off_alone)
{
    const snippet both = {"ld.u32 r0, [raw]; add.u32 r0, r0, t; st.u32 [out], r0;", .threads = 2};
    ck_assert_int_eq(run_snippet(both, (t4_emu_options){.allow_races = true})->fault,
                     T4_EMU_UNWRITTEN);
    ck_assert_int_eq(run_snippet(both, (t4_emu_options){.allow_unwritten = true})->fault,
                     T4_EMU_RACE);
}

TEST(the_budget_stops_a_long_loop)
{
    const snippet loop = {"top: add.u32 r0, r0, 1; setp.lt.u32 p0, r0, 100000; @p0 bra top;",
                          .threads = 1};
    const snippet_run *run = run_snippet(loop, (t4_emu_options){.instruction_budget = 290000});
    ck_assert_int_eq(run->fault, T4_EMU_BUDGET);
    ASSERT_CONTAINS(run->error.message, "more than 290000 warp instructions");
    ck_assert_int_eq(run_snippet(loop, (t4_emu_options){.instruction_budget = 310000})->status,
                     T4_OK);
}

TEST(the_budget_stops_threads_that_count_as_they_spin)
{
    const snippet code = {
        "spin: add.u32 r1, r1, 1; ld.volatile.u32 r0, [out]; setp.eq.u32 p0, r0, 0;"
        "@p0 bra spin; st.u32 [own], r1;",
        32, .blocks = 8};
    t4_emu_options options = {.threads = 3, .instruction_budget = 200000};
    ck_assert_int_eq(run_scheduled(code, options)->fault, T4_EMU_BUDGET);
}

TEST(a_plain_load_can_wait_for_a_later_block)
{
    const snippet code = {MESSAGE("st.u32", "ld.global.cg.u32", ""), 1, .blocks = 3};
    const snippet_run *run = run_snippet(code, (t4_emu_options){.unchecked = true, .threads = 1});
    ck_assert_uint_eq(run->out[0], 7);
}

TEST(a_seed_shuffles_and_replays)
{
    const snippet tickets = {"atom.add.u32 r0, [out], 1; st.u32 [own+4], r0;", 128, .blocks = 20};
    static uint32_t first[SNIPPET_WORDS];
    memcpy(first, run_snippet(tickets, (t4_emu_options){.schedule_seed = 7})->out, sizeof first);
    const snippet_run *again = run_snippet(tickets, (t4_emu_options){.schedule_seed = 7});
    ck_assert_mem_eq(again->out, first, sizeof first);
    ck_assert_mem_ne(run_snippet(tickets, (t4_emu_options){.schedule_seed = 8})->out, first,
                     sizeof first);
    ck_assert_uint_eq(first[0], 128 * 20);
}

#define FILES ".file 1 \"user.cu\" .file 2 \"outer.h\" .file 3 \"inner.h\" "

TEST(reports_name_every_inlined_frame)
{
    const char *body = ".loc 1 12 1 .loc 2 50 1, function_name f, inlined_at 1 12 1 "
                       ".loc 3 7 1, function_name g, inlined_at 2 50 1 trap;";
    const snippet_run *run = run_snippet((snippet){body, .module = FILES}, (t4_emu_options){0});
    ASSERT_CONTAINS(
        run->error.message,
        "at inner.h:7 (snippet.ptx:2: trap), inlined at outer.h:50, inlined at user.cu:12");

    body = ".loc 1 20 1 .loc 2 50 1 trap;";
    run = run_snippet((snippet){body, .module = FILES}, (t4_emu_options){0});
    ASSERT_CONTAINS(run->error.message,
                    "at outer.h:50 (snippet.ptx:2: trap), inlined at user.cu:20");

    const char *helper = FILES ".func put(.reg .b64 to) { .loc 2 5 1 st.u32 [to], %ctaid.x; }";
    run = run_snippet((snippet){".loc 1 30 1 call put, (out);", 1, 2, .module = helper},
                      (t4_emu_options){0});
    ASSERT_CONTAINS(run->error.message, "called from user.cu:30");
    ASSERT_CONTAINS(strstr(run->error.message, "earlier"), "at user.cu:30");
}
