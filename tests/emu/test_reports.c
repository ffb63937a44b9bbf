/* What a kernel's author is told: each fault once, names as in the source, traces, and what other
 * schedules find. */
#include "base/demangle.h"
#include "base/file.h"
#include "base/util.h"
#include "fuzz/support/assembler.h"
#include "tests/emu/snippet.h"
#include "tests/support/test.h"

#define FILES ".file 1 \"src/user.cu\" .file 2 \"helper.h\" "

/* Line 11 is there twice, as if a loop were unrolled. */
static const snippet many_faults = {
    ".loc 1 10 1 ld.u32 r0, [raw]; .loc 1 100 1 st.u32 [own+512], r0;"
    ".loc 1 11 1 st.u32 [out], t;\n st.u32 [out+4], t;"
    ".loc 1 12 1 .loc 2 7 1, function_name f, inlined_at 1 12 1 st.u32 [out+8], t;"
    ".loc 1 13 1 ld.u32 r1, [own+16384]; .loc 1 14 1 st.u32 [out+1], r1;"
    ".loc 1 15 1 shfl.sync.idx.b32 r2, t, 0, 31, 1; add.u32 r1, r1, 5; st.u32 [own+1024], r1;",
    .threads = 2, .blocks = 1, .module = FILES};

/* A letter for each report. */
static const char *faults_of(const snippet_run *run)
{
    static const char letters[] = {
        [T4_EMU_OUT_OF_BOUNDS] = 'b', [T4_EMU_MISALIGNED] = 'a', [T4_EMU_UNWRITTEN] = 'u',
        [T4_EMU_RACE] = 'r',          [T4_EMU_WARP_MASK] = 'm',  [T4_EMU_TRAP] = 't'};
    const char *found = "";
    for (const t4_emu_report *report; (report = t4_emu_last_report(run->emu, strlen(found)));)
        found = test_format("%s%c", found, letters[report->fault]);
    return found;
}

TEST(each_distinct_fault_is_reported_once_and_can_be_allowed_alone)
{
    static const char *const cases[][2] = {
        {NULL, "rrubam"},
        {"user.cu:11", "rubam"},
        {"src/user.cu:12,user.cu:15", "ruba"},
        {"helper.h:7", "rubam"},
        {"unwritten:user.cu:10", "rrbam"},
        {"user.cu:100", "rrbam"},
        {"bounds:user.cu:13", "rruam"},
        {"user.cu:13,user.cu:14,bounds:user.cu:14,mask:user.cu:11,user.cu:1,ser.cu:11", "rrubam"},
        {"race:snippet.ptx:2", "rrubam"}, /* the copy on the next line of PTX is left */
    };
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        const snippet_run *run =
            run_snippet(many_faults, (t4_emu_options){.allowed_sites = cases[i][0]});
        ck_assert_msg(strcmp(faults_of(run), cases[i][1]) == 0, "%s leaves %s", cases[i][0],
                      faults_of(run));
    }
}

TEST(an_allowed_overrun_reads_zeros_and_the_launch_ends)
{
    const snippet code = {"ld.u32 r1, [out+16384]; add.u32 r1, r1, 5; st.u32 [out], r1;",
                          .threads = 1};
    const snippet_run *run =
        run_snippet(code, (t4_emu_options){.allowed_sites = "bounds:snippet.ptx:2"});
    ck_assert(run->status == T4_OK && run->out[0] == 5);
}

TEST(what_stops_a_launch_is_reported_last)
{
    const snippet_run *run =
        run_snippet((snippet){"st.u32 [out], t; trap;", .threads = 2}, (t4_emu_options){0});
    ck_assert_str_eq(faults_of(run), "rt");
    ASSERT_CONTAINS(run->error.message, "also: trap");

    const snippet search = {
        "top: add.u64 own, own, 4; ld.u32 r0, [own]; setp.eq.u32 p0, r0, 0; @p0 bra top;",
        .threads = 32};
    ASSERT_CONTAINS(run_snippet(search, (t4_emu_options){0})->error.message, "stopped after");

    const char *body = "";
    for (int i = 0; i < 120; i++)
        body = test_format("%sst.u32 [out+%d], t;\n", body, 4 * i);
    run = run_snippet((snippet){body, .threads = 2}, (t4_emu_options){0});
    ck_assert_uint_eq(strlen(faults_of(run)), 100);
    ASSERT_CONTAINS(run->error.message, " more");
    ASSERT_CONTAINS(run->said, "more faults than are reported");
}

TEST(names_are_shown_and_typed_as_in_the_source)
{
    const char *name = "_ZN2ns5scaleILi64EN2ns3TagEEEvPf";
    ck_assert_str_eq(T4_SHOWN(name), "ns::scale<64, ns::Tag>(float*)");
    ck_assert_str_eq(T4_SHOWN("_ZZ4foldPiE4part"), "fold(int*)::part");
    ck_assert_str_eq(T4_SHOWN("_ZN4main1kB2v1B3xyzEi"), "main::k(int)");
    ck_assert_str_eq(T4_SHOWN("_Z"), "_Z");
    ck_assert_str_eq(T4_SHOWN("f"), "f");
    ck_assert_str_eq(t4_demangle((char[10]){0}, 10, name), "ns::sc...");
    static const struct {
        const char *typed;
        t4_name_match match;
    } cases[] = {{"void ns::scale<64, ns::Tag>(float *)", T4_QUALIFIED_NAME},
                 {"ns::scale<64,ns::Tag>", T4_QUALIFIED_NAME},
                 {"ns::scale", T4_QUALIFIED_NAME},
                 {"scale", T4_UNQUALIFIED_NAME},
                 {"scale<64", T4_OTHER_NAME},
                 {"scal", T4_OTHER_NAME},
                 {"Tag", T4_OTHER_NAME},
                 {"ns", T4_OTHER_NAME},
                 {"", T4_OTHER_NAME}};
    for (size_t i = 0; i < T4_COUNT(cases); i++)
        ck_assert_msg(t4_match_name(name, cases[i].typed) == cases[i].match, "%s", cases[i].typed);
}

#define HEAD ".version 7.0\n.target sm_75\n.address_size 64\n"
#define START "(.param .u64 x) { .reg .b32 r, t; .reg .b64 p; .reg .pred q; ld.param.u64 p, [x];\n"

static void write_ptx(const char *text)
{
    t4_error error;
    ASSERT_OK(t4_write_file(test_scratch("k.ptx"), text, strlen(text), &error));
}

TEST(run_picks_a_template_by_its_arguments)
{
    write_ptx(HEAD ".shared .b32 _ZZ3putILi1EEvPiE4tile;\n"
                   ".entry _Z3putILi1EEvPi" START "st.shared.u32 [_ZZ3putILi1EEvPiE4tile+4], 1; }\n"
                   ".entry _Z3putILi2EEvPi" START "}\n");
    test_output run = IN_SCRATCH("t4 run k.ptx put --on emu scratch=4");
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, "it has put<1>(int*), put<2>(int*)");
    run = IN_SCRATCH("t4 run k.ptx 'put<2>' --on emu scratch=4");
    ASSERT_EXIT(run, 0);
    run = IN_SCRATCH("t4 run k.ptx 'put<1>' --on emu scratch=4");
    ASSERT_CONTAINS(run.err, "in kernel put<1>(int*): write");
    ASSERT_CONTAINS(run.err, "put<1>(int*)::tile");
}

/* In order, block 0 draws ticket 0. If it does not, it writes where the input says. */
TEST(other_schedules_start_from_the_same_input)
{
    write_ptx(
        HEAD
        ".global .u32 count;\n.entry k" START
        "atom.add.u32 r, [count], 1; mov.u32 t, %ctaid.x; setp.ne.u32 q, t, 0; @q exit;\n"
        "setp.eq.u32 q, r, 0; @q exit; ld.u8 r, [p]; mad.wide.u32 p, r, 1, p; st.u8 [p], 7; }\n");
    const char *command = "t4 run k.ptx k --grid 8 in=/dev/stdin";
    test_output run = IN_SCRATCH("printf z | %s --schedules 1", command);
    ASSERT_EXIT(run, 0);
    run = IN_SCRATCH("printf z | %s --schedules 9", command);
    ASSERT_EXIT(run, 1);
    ASSERT_CONTAINS(run.err, "offset 122, past the end");
    ASSERT_CONTAINS(run.err, "replay it with --schedule 1 ");
    run = IN_SCRATCH("printf z | %s --schedule 1", command);
    ASSERT_EXIT(run, 1);

    run = IN_SCRATCH("printf '\\1a' >x && t4 run k.ptx k --grid 8 --schedules 9 inout=x && cat x");
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.err, "byte 1 of inout=x differs between --schedule 0 and --schedule 1");
    ck_assert_str_eq(run.out, "\1a");
    ck_assert_str_eq(IN_SCRATCH("t4 run k.ptx k --schedules 9 inout=x").err, "");
}

TEST(a_trace_has_one_threads_values_by_source_line)
{
    write_ptx(HEAD FILES "\n.entry k" START ".loc 1 5 1\nmov.u32 t, %tid.x;\n"
                         "shfl.sync.bfly.b32 r,\t t, 1, 31, -1;\n.loc 1 6 1\ncvt.rn.f32.u32 r, r;\n"
                         "setp.lt.u32 q, t, 9;\n@q st.u32 [p+400], r;\n}\n");
    test_output run = IN_SCRATCH("t4 run k.ptx k --grid 2 --block 64 --trace 34@1 scratch=4 2>&1 | "
                                 "tr -s ' ' | sed -n '1p; 3,/st.u32/p'");
    ck_assert_str_eq(run.out, "kernel k, thread (34,0,0) of block (1,0,0)\n"
                              "src/user.cu:5\n"
                              " 7: mov.u32 t, %tid.x 34 -> 34\n"
                              " 8: shfl.sync.bfly.b32 r, t, 1, 31, -1 0x22 -> 0x23\n"
                              "src/user.cu:6\n"
                              " 10: cvt.rn.f32.u32 r, r 35 -> 35\n"
                              " 11: setp.lt.u32 q, t, 9 34 -> false\n"
                              " 12: @q st.u32 [p+400], r (skipped)\n");
    if (!have_assembler()) {
        test_skip("no ptxas to assemble the kernel with");
        return;
    }
    run = IN_SCRATCH("$T4_PTXAS -arch=sm_75 k.ptx -o k.cubin && "
                     "t4 run k.cubin k --block 64 --trace 34 scratch=4");
    ASSERT_CONTAINS(run.err, ": SHFL.BFLY");
    ASSERT_CONTAINS(run.err, "=0x23");
}
