/* Instructions against answers worked out from the PTX manual, and AVX2 against the portable path.
 */
#include <fenv.h>

#include "base/random.h"
#include "base/util.h"
#include "fuzz/support/ptx_writer.h"
#include "ref/isa/float.h"
#include "ref/isa/fragment.h"
#include "ref/isa/mma.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

/* Each leaves its result in one of h0, r0, d0 and p0. */
static const struct answer {
    const char *code;
    uint64_t bits;
} answers[] = {
    {"add.sat.s32 r0, 0x7fffffff, 1", 0x7fffffff},
    {"sub.s16 h0, 0, 1", 0xffff},
    {"mul.hi.s64 d0, -2, 0x7fffffffffffffff", UINT64_MAX},
    {"mul.wide.s16 r0, -2, 3", 0xfffffffa},
    {"mad.wide.u32 d0, 0xffffffff, 0xffffffff, 0x1ffffffff", 0},
    {"mul24.hi.s32 r0, 0x800000, 0x10000", 0xff800000},
    {"add.cc.u32 r1, -1, 1; addc.cc.u32 r1, -1, 0; addc.u32 r0, 4, 0", 5},
    {"sub.cc.u64 d1, 0, 1; subc.u64 d0, 5, 1", 3},
    {"mad.lo.cc.u32 r1, -1, -1, -1; madc.hi.u32 r0, -1, -1, 0", 0xffffffff},
    {"div.s32 r0, 0x80000000, -1", 0x80000000},
    {"rem.s32 r0, -7, 2", 0xffffffff},
    {"sad.s32 r0, -3, 4, 10", 17},
    {"min.u16 h0, -1, 2", 2},
    {"dp4a.u32.s32 r0, 0x010203ff, 0x010101ff, 1000", 751},
    {"dp2a.hi.s32.u32 r0, 0xffff0002, 0x03040000, 0", 5},
    {"shl.b32 r0, 1, 32", 0},
    {"shr.s16 h0, 0x8000, 200", 0xffff},
    {"shf.l.clamp.b32 r0, 5, 6, 40", 5},
    {"shf.r.wrap.b32 r0, 0x10, 1, 36", 0x10000001},
    {"bfe.s32 r0, 0xf0, 4, 4", 0xffffffff},
    {"bfe.s32 r0, 0x80000000, 40, 0", 0},
    {"bfi.b64 d0, -1, 0, 60, 8", 0xf000000000000000},
    {"bfind.s32 r0, -1", 0xffffffff},
    {"bfind.shiftamt.u64 r0, 1", 63},
    {"fns.b32 r0, 0xaaaaaaaa, 2, -1", 1},
    {"brev.b32 r0, 6", 0x60000000},
    {"clz.b64 r0, 0", 64},
    {"szext.wrap.s32 r0, 0x80, 40", 0xffffff80},
    {"bmsk.clamp.b32 r0, 28, 40", 0xf0000000},
    {"lop3.b32 r0, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a},
    {"prmt.b32 r0, 0x33221180, 0x77665544, 0x7480", 0x7744ff80},
    {"prmt.b32.b4e r0, 0x33221100, 0x77665544, 1", 0x66770011},
    {"add.rp.f32 r0, 1.0, 0f00000001", 0x3f800001},
    {"add.rp.ftz.f32 r0, 1.0, 0f00000001", 0x3f800000},
    {"sub.rm.f32 r0, 1.0, 1.0", 0x80000000},
    {"mul.rz.f32 r0, 0f7f000000, 4.0", 0x7f7fffff},
    {"mul.sat.f32 r0, 0f7f800000, 0.0", 0},
    {"add.f32 r0, 0fffc12345, 1.0", 0x7fffffff},
    /* Rounded through a double, this would land on a tie and go down. */
    {"fma.rn.f32 r0, 0f3f800800, 0f3f800800, 0f00000001", 0x3f801001},
    {"div.rm.f64 d0, -1.0, 3.0", 0xbfd5555555555556},
    {"sqrt.rz.f64 d0, 2.0", 0x3ff6a09e667f3bcc},
    {"rcp.rz.f32 r0, 3.0", 0x3eaaaaaa},
    {"div.approx.f32 r0, 1.0, 0f7f000000", 0},
    {"ex2.approx.f32 r0, 3.0", 0x41000000},
    {"min.f32 r0, 0.0, -0.0", 0x80000000},
    {"max.f32 r0, 0f7fc00000, -1.0", 0xbf800000},
    {"copysign.f32 r0, -1.0, 2.0", 0xc0000000},
    {"testp.subnormal.f64 p0, 0d0000000000000001", 1},
    {"mov.b32 r1, 0x3c007bff; add.f16x2 r0, r1, r1", 0x40007c00},
    {"mov.b16 h1, 0x3e00; mov.b16 h2, 0x3c01; mov.b16 h3, 0x8001; fma.rn.f16 h0, h1, h2, h3",
     0x3e01},
    {"mov.b32 r1, 0x3c007e00; set.eq.f16x2.f16x2 r0, r1, r1", 0x3c000000},
    {"setp.neu.f32 p0, 0f7fc00000, 0f7fc00000", 1},
    {"setp.ne.f32 p0, 0f7fc00000, 0f7fc00000", 0},
    {"setp.lt.or.s64 p1|p0, -1, 0, p2", 0},
    {"set.hi.f32.u32 r0, -1, 0", 0x3f800000},
    {"slct.u32.f32 r0, 1, 2, -0.0", 1},
    {"cvt.sat.u8.s32 r0, -5", 0},
    {"cvt.s8.u32 d0, 0x180", 0xffffffffffffff80},
    {"cvt.rni.s32.f32 r0, 2.5", 2},
    {"cvt.rzi.u64.f64 d0, 1e30", UINT64_MAX},
    {"cvt.rmi.s16.f32 h0, -1e9", 0x8000},
    {"cvt.rzi.s32.f32 r0, 0f7fc00000", 0},
    {"cvt.rpi.f32.f32 r0, -0.5", 0x80000000},
    {"cvt.rz.f32.u64 r0, -1", 0x5f7fffff},
    {"cvt.rn.f32.u64 r0, 0x8000008000000001", 0x5f000001},
    {"cvt.rz.f16.f32 h0, 1e9", 0x7bff},
    {"mov.f64 d0, 0f7fc00001", 0x7ff8000020000000},
    /* 2^-126 - 2^-150 rounds up to the least normal number, but .ftz flushes it first. */
    {"mul.rn.f32 r0, 0f00800000, 0f3f7fffff", 0x00800000},
    {"mul.rn.ftz.f32 r0, 0f00800000, 0f3f7fffff", 0},
    {"mul.rn.ftz.f32 r0, 0f00800000, 0f3f800000", 0x00800000},
    {"cvt.rm.f16.f64 h0, -1e-30", 0x8001},
    {"cvt.pack.sat.s8.s32.b32 r0, 300, -300, 0x1234", 0x12347f80},
    {"cvt.rn.satfinite.f16.f32 h0, -1e9", 0xfbff},
    {"lop3.or.b32 _|p0, 1, 2, 0, 0xc0, p2", 0},
    {"mov.v4.u32 {r1, r2, r0, r3}, %ntid", 1},
    {"mov.b64 {h1, h2, h0, h3}, 0x4444333322221111", 0x3333},
    {"mov.b16 h1, -1; mov.b32 r0, {h1, 1}", 0x1ffff},
    {"st.u8 [raw], 0x80; ld.s8 d0, [raw]", 0xffffffffffffff80},
    {"st.u32 [raw], 0; red.dec.u32 [raw], 9; atom.inc.u32 r0, [raw], 9", 9},
    {"st.u64 [raw], 5; red.min.s64 [raw], -1; ld.u64 d0, [raw]", UINT64_MAX},
    {".local .u32 a[4]; mov.u32 r1, 1; st.local.u32 a[r1 + 2], 6; ld.local.u32 r0, [a + 12]", 6},
    {"cvta.shared.u64 d1, tile; isspacep.shared p0, d1", 1},
};

TEST_EACH(known_answers, 0, 2)
{
    /* The host's rounding mode must not leak in. */
    fesetround(FE_UPWARD);
    for (const struct answer *a = answers; a < answers + T4_COUNT(answers); a++) {
        const char *body = test_format(
            "mov.b16 h0, 0; mov.b32 r0, 0; mov.b64 d0, 0; mov.pred p0, 0; mov.pred p2, 0; %s;"
            "st.b16 [out], h0; red.or.b32 [out], r0; red.or.b64 [out], d0; @p0 st.b32 [out], 1;",
            a->code);
        const snippet_run *run =
            run_snippet((snippet){.body = body}, (t4_emu_options){.portable = _i});
        unsigned long long bits = (uint64_t)run->out[1] << 32 | run->out[0];
        ck_assert_msg(run->status == T4_OK, "%s", run->error.message);
        ck_assert_msg(bits == a->bits, "%s gives 0x%llx", a->code, bits);
    }
    ck_assert_int_eq(fegetround(), FE_UPWARD);
}

TEST(warp_wide_answers)
{
    static const struct {
        const char *code;
        uint32_t in_lane_9;
    } cases[] = {
        {"shfl.sync.up.b32 r0, t, 2, 0, -1", 7},
        {"shfl.sync.up.b32 r0, t, 2, 0x1800, -1", 9},
        {"shfl.sync.down.b32 r1|p0, t, 7, 0x181f, -1; selp.u32 r0, 99, r1, p0", 9},
        {"shfl.sync.idx.b32 r0, t, 35, 0x181f, -1", 11},
        {"setp.lt.u32 p0, t, 3; vote.sync.ballot.b32 r0, !p0, -1", 0xfffffff8},
        {"setp.gt.u32 p0, t, 40; vote.sync.uni.pred p0, p0, -1; selp.u32 r0, 1, 0, p0", 1},
        {"and.b32 r1, t, 7; match.any.sync.b32 r0, r1, -1", 0x02020202},
        {"match.all.sync.b64 r0|p0, out, -1", UINT32_MAX},
        {"mov.u32 r0, %lanemask_ge", 0xfffffe00},
        /* Lane 9 gets units (2, 2) and (3, 2): the lower halves in lanes 9 and 13. */
        {"movmatrix.sync.aligned.m8n8.trans.b16 r0, t", 13 << 16 | 9},
        {"st.shared.u32 [slot], t; bar.warp.sync -1; xor.b32 r1, t, 7; mad.lo.u32 r1, r1, 16, tile;"
         "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [r1]",
         4 * 5 + 1},
        {"mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {r0, r1}, {t}, {-1}, {100, 0}",
         100 - (8 + 9 + 10 + 11)},
        {"mma.sync.aligned.m8n8k32.row.col.satfinite.s32.s4.u4.s32 {r0, r1}, {t}, {1}, "
         "{0x80000001, 0}",
         0x80000000},
        {"mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {r1, r0}, {0}, {t}, {0, 0}",
         2 + 3 + 3 + 4},
    };
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        const snippet code = {test_format("%s; st.u32 [own], r0;", cases[i].code), .threads = 32};
        const snippet_run *run = run_snippet(code, (t4_emu_options){0});
        ck_assert_msg(run->status == T4_OK, "%s", run->error.message);
        ck_assert_msg(run->out[9] == cases[i].in_lane_9, "%s gives 0x%x", cases[i].code,
                      run->out[9]);
    }
}

/* Register `index` of a lane: two f16 values of mixed sizes. */
static uint32_t mma_input(uint32_t lane, uint32_t index)
{
    return (lane + 32 * index + 1) * 0x9e3779b9 & 0xbfffbfff;
}

TEST_EACH(m16n8k8_follows_its_definition, T4_ARCH_TURING, T4_ARCH_HOPPER + 1)
{
    const snippet code = {
        "mad.lo.u32 r0, t, 0x9e3779b9, 0x9e3779b9; add.u32 r1, r0, 32 * 0x9e3779b9;"
        "add.u32 r2, r0, 64 * 0x9e3779b9; and.b32 r0, r0, 0xbfffbfff; and.b32 r1, r1, 0xbfffbfff;"
        "and.b32 r2, r2, 0xbfffbfff; mad.wide.u32 d0, t, 16, out;"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {r4, r5, r6, r7}, {r0, r1}, {r2},"
        "{0.5, 0.5, 0.5, 0.5}; st.v4.u32 [d0], {r4, r5, r6, r7};",
        .threads = 32};
    uint16_t a[16][8], b[8][8];
    for (int i = 0; i < 128; i++) {
        t4_place in_a = t4_m16n8k8_a_place(i / 4, i % 4), in_b = t4_m16n8k8_b_place(i / 4, i % 2);
        a[in_a.row][in_a.column] = mma_input(i / 4, i % 4 / 2) >> 16 * (i % 2);
        b[in_b.column][in_b.row] = mma_input(i / 4, 2) >> 16 * (i % 2);
    }
    const snippet_run *run = run_snippet(code, (t4_emu_options){.arch = _i});
    for (int i = 0; i < 128; i++) {
        t4_place in_c = t4_m16n8k8_c_place(i / 4, i % 4);
        ck_assert_uint_eq(run->out[i],
                          t4_mma_dot_f32(_i, a[in_c.row], b[in_c.column], t4_f32_bits(0.5f)));
    }
}

/* 2^24 + 1 + 1, with a 1 in each half of k. Two steps cut off each of them. */
TEST(only_hopper_adds_wmma_in_one_step)
{
    const snippet code = {
        "mov.b32 r1, 0x3c003c00; and.b32 r2, t, 3; setp.eq.u32 p0, r2, 0;"
        "selp.b32 r2, 0x3c00, 0, p0; mov.b32 r3, 0x4b800000;"
        "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {_, _, _, _, _, _, _, r0},"
        "{r1, r1, r1, r1, r1, r1, r1, r1}, {r2, r2, r2, r2, r2, r2, r2, r2},"
        "{r3, r3, r3, r3, r3, r3, r3, r3}; st.u32 [own], r0;",
        .threads = 32};
    ck_assert_uint_eq(run_snippet(code, (t4_emu_options){0})->out[5], 0x4b800000);
    ck_assert_uint_eq(run_snippet(code, (t4_emu_options){.arch = T4_ARCH_HOPPER})->out[5],
                      0x4b800001);
}

TEST(inexact_kernels_say_so)
{
    static const char *const cases[][2] = {
        {"sin.approx.f32 r2, 1.0;", "snippet.ptx:2: sin.approx.f32"},
        {"sin.approx.f32 r2, t;", NULL},
        {"div.full.f32 r2, t, t;", NULL},
        {"div.full.f32 r2, t, 0f00000001;", ".full"},
        {"mul.f32 r0, t, t; neg.f32 r1, r0; add.f32 r2, r1, t;", NULL},
        {"mul.f16x2 r0, t, t; @p0 exit; sub.f16x2 r2, t, r0;", "snippet.ptx:2: mul.f16x2"},
        {"mul.f32 r0, t, 3.0; @p0 exit; add.f32 r2, r0, t;", NULL},
        {"mul.rn.f32 r0, t, t; @p0 exit; add.f32 r2, r0, t;", NULL},
    };
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        snippet code = {.body = test_format("%s st.u32 [out], r2;", cases[i][0])};
        const snippet_run *run = run_snippet(code, (t4_emu_options){0});
        if (cases[i][1])
            ASSERT_CONTAINS(run->said, cases[i][1]);
        else
            ck_assert_str_eq(run->said, "");
    }
}

/* The last two families, mma and wmma, have one path. */
TEST_EACH(avx2_has_the_portable_bits, 0, PTX_FAMILIES - 2)
{
    if (!t4_avx2_forms()) {
        test_skip("this processor has no AVX2");
        return;
    }
    t4_random random = {_i};
    int finished = 0;
    for (const ptx_form *form = t4_form_families[_i]; form->spelling; form++) {
        for (int round = 0; round < (test_is_full() ? 1000 : 40) && !form->flow; round++) {
            uint64_t choices[8];
            for (size_t i = 0; i < T4_COUNT(choices); i++)
                choices[i] = t4_random_bits(&random);
            ptx_writer writer = {.choices = (uint8_t *)choices, .choices_left = sizeof choices};
            ptx_writer_begin(&writer);
            ptx_writer_instruction(&writer, form);
            ptx_writer_end(&writer);
            t4_error error;
            ck_assert_msg(ptx_writer_paths_agree(&writer, (t4_emu_options){.unchecked = true},
                                                 choices[0], &error),
                          "%s", strstr(writer.text, "%w32_7, 0x3f8"));
            ck_assert_msg(!form->lane || error.status == T4_OK, "%s", error.message);
            finished += error.status == T4_OK;
        }
    }
    ck_assert_int_gt(finished, 0);
}
