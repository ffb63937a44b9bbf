/* The fat-binary reader, on nvcc's own bundles of one small kernel, and the linker of PTX. */
#include <stdlib.h>

#include "base/file.h"
#include "emu/driver/fatbin.h"
#include "t4twin/emu.h"
#include "tests/support/test.h"

static t4_span bundle(const char *name)
{
    t4_file file;
    t4_error error;
    ASSERT_OK(t4_file_open(test_format("fuzz/seeds/fatbin/%s.fatbin", name), &file, &error));
    ck_assert_uint_eq(t4_fatbin_at(file.bytes).size, file.size);
    return (t4_span){file.bytes, file.size};
}

TEST_EACH(each_packing_gives_the_same_code, 0, 3)
{
    static const char *const packings[] = {"plain", "zstd", "lz4"};
    t4_error error;
    t4_image plain, ptx, cubin;
    ASSERT_OK(t4_fatbin_extract(bundle("plain"), T4_IMAGE_PTX, &plain, &error));
    ASSERT_OK(t4_fatbin_extract(bundle(packings[_i]), T4_IMAGE_PTX, &ptx, &error));
    ASSERT_CONTAINS(ptx.bytes, ".entry scale(");
    ck_assert_str_eq(ptx.bytes, plain.bytes);
    ASSERT_OK(t4_fatbin_extract(bundle(packings[_i]), T4_IMAGE_CUBIN, &cubin, &error));
    t4_span code = {(const uint8_t *)cubin.bytes, cubin.size};
    ck_assert_uint_eq(t4_cubin_registers(code, "scale"), 8); /* as cuobjdump -res-usage says */
    ck_assert_uint_eq(t4_cubin_registers(code, "scal"), 0);
}

TEST(the_newest_ptx_that_a_t4_runs_is_chosen)
{
    t4_error error;
    t4_image ptx;
    ASSERT_OK(t4_fatbin_extract(bundle("cuda12"), T4_IMAGE_PTX, &ptx, &error));
    ASSERT_CONTAINS(ptx.bytes, ".target sm_70");
    ASSERT_FAILS(t4_fatbin_extract(bundle("no-ptx"), T4_IMAGE_PTX, &ptx, &error), T4_ERR_INPUT,
                 "PTX for compute_80");
    ASSERT_CONTAINS(error.message, "machine code for sm_75");
}

TEST(a_bundle_cut_anywhere_is_refused)
{
    t4_error error;
    t4_image ptx;
    for (t4_span cut = bundle("lz4"); cut.size--;)
        ASSERT_FAILS(t4_fatbin_extract(cut, T4_IMAGE_PTX, &ptx, &error), T4_ERR_INPUT,
                     "fat binary");
}

#define UNIT_START                                                                                 \
    ".version 7.8\n.target sm_75\n.address_size 64\n.file 1 \"a;b{.cu\"\n"                         \
    ".weak .func shared_by_both() { ret; } // }\n"

TEST(linking_keeps_private_names_apart)
{
    char first[] = UNIT_START ".global .u32 own[1] = {3};\n"
                              ".extern .func (.reg .u32 r) other();\n"
                              ".visible .global .u32 sum;\n"
                              ".visible .entry k() { .reg .u32 a, b; call (a), other, ();\n"
                              "ld.global.u32 b, [own]; add.u32 a, a, b; st.global.u32 [sum], a; }";
    char second[] = UNIT_START ".global .u32 own[1] = {40};\n"
                               ".visible .func (.reg .u32 r) other() {\n"
                               ".loc 1 2 3\nld.global.u32 r, [own]; ret; }";
    t4_error error;
    t4_image linked;
    ASSERT_OK(
        t4_link_ptx((t4_image[]){{first, .size = sizeof first}, {second, .size = sizeof second}}, 2,
                    &linked, &error));
    ASSERT_CONTAINS(linked.bytes, ".loc 100001 2 3");
    t4_emu *emu;
    t4_emu_module *module;
    uint64_t address;
    uint32_t sum;
    ASSERT_OK(t4_emu_create(NULL, &emu, &error));
    ASSERT_OK(t4_emu_load(emu, "linked", linked.bytes, linked.size, &module, &error));
    t4_emu_launch launch = {.kernel = "k", .grid = {1, 1, 1}, .block = {1, 1, 1}};
    ASSERT_OK(t4_emu_run(emu, module, &launch, &error));
    ASSERT_OK(t4_emu_symbol(module, "sum", &address, NULL, &error));
    ASSERT_OK(t4_emu_read(emu, address, &sum, sizeof sum, &error));
    ck_assert_uint_eq(sum, 43);
}
