/* The emulator's public functions, and `t4 run` on top of them. */
#include <jansson.h>

#include "base/file.h"
#include "t4twin/emu_stats.h"
#include "tests/support/test.h"

/* to[t] = from[t] * scale + bias[0], for t below count. */
static const char text[] =
    ".version 7.8\n.target sm_75\n.address_size 64\n.const .u32 bias[2] = {100};\n"
    ".entry _Z5scalePjS_4Step(.param .u64 to, .param .u64 from, .param .align 4 .b8 step[8])\n"
    ".maxntid 128 .minnctapersm 2 {\n"
    ".reg .pred p; .reg .b32 r<3>; .reg .b64 d; .shared .b8 pad[24]; .local .b8 frame[40];\n"
    "mov.u32 r0, pad; ld.param.u8 r0, [step]; setp.ge.u32 p, %tid.x, r0; @p bra end;\n"
    "ld.param.u64 d, [from]; mad.wide.u32 d, %tid.x, 4, d; ld.global.u32 r0, [d];\n"
    "ld.param.u32 r1, [step+4]; ld.const.u32 r2, [bias]; mad.lo.u32 r0, r0, r1, r2;\n"
    "ld.param.u64 d, [to]; mad.wide.u32 d, %tid.x, 4, d; st.global.u32 [d], r0;\nend:\n}\n";

static t4_error error;
static t4_emu *emu;
static t4_emu_module *module;

static void load(t4_emu_options options)
{
    ASSERT_OK(t4_emu_create(&options, &emu, &error));
    ASSERT_OK(t4_emu_load(emu, "scale.ptx", text, sizeof text, &module, &error));
}

static t4_status scale(uint64_t to, uint64_t from, uint32_t count)
{
    const void *args[] = {&to, &from, (uint32_t[]){count, 3}};
    t4_emu_launch launch = {"scale", {1, 1, 1}, {4, 1, 1}, .args = args, .arg_count = 3};
    return t4_emu_run(emu, module, &launch, &error);
}

TEST(kernels_describe_themselves)
{
    load((t4_emu_options){0});
    t4_emu_kernel kernel;
    ASSERT_OK(t4_emu_describe(emu, module, "scale", &kernel, &error));
    ck_assert_str_eq(kernel.name, t4_emu_kernel_name(module, 0));
    ck_assert_ptr_null(t4_emu_kernel_name(module, 1));
    ck_assert(kernel.param_count == 3 && kernel.params[2].offset == 16 &&
              kernel.params[2].size == 8);
    ck_assert(kernel.shared_bytes == 24 && kernel.local_bytes == 40 && kernel.constant_bytes == 8);
    ck_assert(kernel.max_threads == 128 && kernel.min_blocks_per_sm == 2);
    ASSERT_FAILS(t4_emu_describe(emu, module, "scal", &kernel, &error), T4_ERR_INPUT,
                 "it has scale(unsigned int*, unsigned int*, Step)");
}

TEST(launches_keep_to_a_t4s_limits)
{
    load((t4_emu_options){0});
    const void *args[] = {&(uint64_t){0}, &(uint64_t){0}, &(uint64_t){0}};
    const struct {
        t4_emu_launch launch;
        const char *says;
    } cases[] = {
        {{"scale", {1, 65536, 1}, {1, 1, 1}, 0, args, 3, false}, "grid's y extent is 65536"},
        {{"scale", {0, 1, 1}, {1, 1, 1}, 0, args, 3, false}, "grid's x extent is 0"},
        {{"scale", {1, 1, 1}, {1, 1, 65}, 0, args, 3, false}, "block's z extent"},
        {{"scale", {1, 1, 1}, {33, 32, 1}, 0, args, 3, false}, "a T4 takes at most 1024"},
        {{"scale", {1, 1, 1}, {129, 1, 1}, 0, args, 3, false}, "launch bounds allow at most 128"},
        {{"scale", {1, 1, 1}, {1, 1, 1}, 65536 - 23, args, 3, false}, "shared memory"},
        {{"scale", {1, 1, 1}, {1, 1, 1}, 0, args, 2, false}, "takes 3 arguments, not 2"},
        {{"scale", {321, 1, 1}, {128, 1, 1}, 0, args, 3, true}, "a T4 holds 320"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ASSERT_FAILS(t4_emu_run(emu, module, &cases[i].launch, &error), T4_ERR_INPUT,
                     cases[i].says);
}

TEST(host_memory_and_symbols_reach_the_kernel)
{
    load((t4_emu_options){0});
    uint32_t words[5] = {1, 2, 3, 4, 5};
    uint64_t bias, at = (uintptr_t)words;
    ASSERT_OK(t4_emu_symbol(module, "bias", &bias, NULL, &error));
    ASSERT_OK(t4_emu_write(emu, bias, &(uint32_t){1000}, 4, &error));
    ASSERT_OK(t4_emu_map_host(emu, words + 1, 12, &error));
    ASSERT_FAILS(t4_emu_map_host(emu, words, 5, &error), T4_ERR_INPUT, "already mapped");
    ASSERT_OK(scale(at + 4, at + 4, 3));
    ck_assert(memcmp(words, (uint32_t[]){1, 1006, 1009, 1012, 5}, sizeof words) == 0);
    ASSERT_FAILS(scale(at + 4, at + 4, 4), T4_ERR_FAULT, "past the end");
    ck_assert_uint_eq(words[4], 5);
    ASSERT_OK(t4_emu_free(emu, at + 4, &error));
    ASSERT_FAILS(scale(at + 4, at + 4, 1), T4_ERR_FAULT, "in no live allocation");
    ASSERT_FAILS(t4_emu_free(emu, bias, &error), T4_ERR_INPUT, "not the start of an allocation");
}

TEST(writtenness_follows_copies_and_launches)
{
    load((t4_emu_options){.memory_bytes = 100});
    uint64_t a, b, start;
    ASSERT_OK(t4_emu_alloc(emu, 16, &a, &error));
    ASSERT_OK(t4_emu_alloc(emu, 16, &b, &error));
    ASSERT_FAILS(t4_emu_alloc(emu, 64, &start, &error), T4_ERR_MEMORY, "60 of 100 free");
    ASSERT_FAILS(t4_emu_fill(emu, a + 1, 0, 16, &error), T4_ERR_INPUT, "overrun");
    ck_assert(t4_emu_find(emu, b + 15, &start, NULL) && start == b);
    ASSERT_OK(t4_emu_fill(emu, a, 0, 11, &error));
    ASSERT_OK(t4_emu_fill(emu, b, 0, 16, &error));
    ASSERT_OK(t4_emu_copy(emu, b, a, 16, &error));
    ASSERT_OK(scale(b, b, 2));
    ASSERT_FAILS(scale(a, b, 3), T4_ERR_FAULT, "offset 11");
    ck_assert_int_eq(t4_emu_last_fault(emu), T4_EMU_UNWRITTEN);
    ASSERT_OK(scale(b, a, 3));
    ck_assert_int_eq(t4_emu_last_fault(emu), T4_EMU_NO_FAULT);
}

TEST(coverage_shows_each_direction)
{
    uint8_t map[4096] = {0};
    uint32_t words[4] = {0};
    load((t4_emu_options){.coverage = map, .coverage_size = sizeof map});
    ASSERT_OK(t4_emu_map_host(emu, words, sizeof words, &error));
    for (uint32_t count = 0; count < 2; count++) {
        ASSERT_OK(scale((uintptr_t)words, (uintptr_t)words, count));
        uint32_t directions = 0;
        for (size_t i = 0; i < sizeof map; i++)
            directions += map[i] != 0;
        ck_assert_uint_eq(directions, count + 1);
    }
}

static test_output t4_run(const char *arguments)
{
    ASSERT_OK(t4_write_file(test_scratch("k.ptx"), text, strlen(text), &error));
    ASSERT_OK(t4_write_file(test_scratch("x"), (uint32_t[]){1, 2}, 8, &error));
    return test_run("cd %s && t4 run k.ptx scale --on emu --block 4 %s", test_scratch(""),
                    arguments);
}

static void assert_words(const char *name, uint32_t first, uint32_t second)
{
    t4_file file;
    ASSERT_OK(t4_file_open(test_scratch(name), &file, &error));
    ck_assert_uint_eq(file.size, strstr(name, ".npy") ? 136 : 8);
    ck_assert(memcmp(file.bytes + file.size - 8, (uint32_t[]){first, second}, 8) == 0);
    t4_file_close(&file);
}

TEST(run_writes_its_buffers_and_counters)
{
    test_output run = t4_run("--stats s.json out=y:8 in=x { u8=2 s32=-1 }");
    ASSERT_EXIT(run, 0);
    assert_words("y", 99, 98);
    run = t4_run("inout=y in=x { u8=1 f32=0 }");
    ASSERT_EXIT(run, 0);
    assert_words("y", 100, 98);
    run = t4_run("out=y.npy:8 in=x { u8=2 u32=0x10 }");
    ASSERT_EXIT(run, 0);
    assert_words("y.npy", 116, 132);

    int version, bytes, stores;
    const char *label, *file;
    json_t *stats = json_load_file(test_scratch("s.json"), 0, NULL);
    ck_assert_int_eq(json_unpack(stats, "{s:i, s:{s:i}, s:{s:{s:i}}, s:[{s:s}], s:[{s:s}]}",
                                 "version", &version, "total", "global_bytes", &bytes, "kinds",
                                 "st", "thread_instructions", &stores, "buffers", "label", &label,
                                 "lines", "file", &file),
                     0);
    ck_assert(version == 1 && bytes == 16 && stores == 2);
    ck_assert(!strcmp(label, "in=x") && !strcmp(file, "k.ptx"));
}

TEST(run_fails_clearly_and_writes_nothing)
{
    static const struct {
        const char *arguments;
        int status;
        const char *says;
    } cases[] = {
        {"out=y:16 in=x { u8=3 u32=1 }", 1, "past the end of in=x (8 bytes)"},
        {"out=y:8 scratch=8 { u8=2 u32=1 } --stats s.json", 1, "uninitialised"},
        {"out=y:8 in=x { u8=2 u32=1 } --grid 2", 1, "data race"},
        {"out=y:8 in=x { u8=2 u32=1 } --budget 3", 1, "budget"},
        {"out=y:8 in=x", 2, "takes 3 arguments, not 2"},
        {"out=y:8 u32=1 u64=0", 2, "argument 2 (u32=1) has 4 bytes, but parameter from takes 8"},
        {"out=y in=x u64=0", 2, "out=FILE:BYTES"},
        {"out=y:8 out=y:8 u64=0", 2, "two arguments would write y"},
        {"out=y:8 in=absent u64=0", 2, "absent"},
        {"out=y:8 out=absent/z:8 u64=0", 2, "absent/z"},
        {"out=y:99999999999999 in=x u64=0", 2, "do not fit"},
        {"out=y:8 in=x 7", 2, "'7' is not an argument"},
        {"out=y:8 in=x { u8=256 }", 2, "from 0 to 255"},
        {"out=y:8 in=x { s32=-2147483649 }", 2, "from -2147483648"},
        {"out=y:8 in=x { f32=1e39 }", 2, "that f32 can hold"},
        {"out=y:8 in=x { u8=1", 2, "no closing }"},
        {"out=y:8 in=x u64=0 --grid 1,2,3,4", 2, "X,Y,Z"},
        {"out=y:8 in=x u64=0 --grid 0", 2, "--grid"},
        {"out=y:8 in=x u64=0 --allow k.ptx", 2, "FILE:LINE"},
        {"out=y:8 in=x u64=0 --allow races:k.ptx:3", 2, "race:, unwritten:"},
        {"out=y:8 in=x u64=0 --schedules 0", 2, "--schedules"},
        {"out=y:8 in=x u64=0 --schedules 2 --trace 0", 2, "one schedule"},
        {"out=y:8 in=x u64=0 --trace 4", 2, "outside the launch"},
        {"out=y:8 in=x u64=0 --trace 0@x", 2, "--trace's block"},
        {"out=y:8 in=x u64=0 --on ref", 2, "emu"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_output run = t4_run(cases[i].arguments);
        ASSERT_EXIT(run, cases[i].status);
        ASSERT_CONTAINS(run.err, cases[i].says);
        ck_assert_str_eq(test_run("ls -A %s | grep -v ^.std", test_scratch("")).out, "k.ptx\nx\n");
    }
}

TEST_EACH(exacting_modules_have_no_shared_address_0, 0, 2)
{
    static const char where[] =
        ".version 7.8\n.target sm_75\n.address_size 64\n.global .u32 at;\n"
        ".entry k() { .shared .u32 s; .reg .b32 r; mov.u32 r, s; st.u32 [at], r; }";
    load((t4_emu_options){0});
    ASSERT_OK(t4_emu_load(emu, "where.ptx", where, sizeof where, &module, &error));
    if (_i)
        t4_emu_make_exacting(module);
    ASSERT_OK(
        t4_emu_run(emu, module, &(t4_emu_launch){"k", {1, 1, 1}, .block = {1, 1, 1}}, &error));
    uint64_t at;
    uint32_t address;
    ASSERT_OK(t4_emu_symbol(module, "at", &at, NULL, &error));
    ASSERT_OK(t4_emu_read(emu, at, &address, sizeof address, &error));
    ck_assert_int_eq(address != 0, _i);
}
