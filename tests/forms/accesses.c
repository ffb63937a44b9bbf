#include "tests/forms/accesses.h"

#include <stdio.h>

#include "t4twin/emu_stats.h"
#include "tests/support/test.h"

enum {
    BUFFER_BYTES = 16384
};

int access_read_patterns(access_pattern patterns[MAX_ACCESS_PATTERNS])
{
    FILE *in = fopen("kat/counters.txt", "r");
    ck_assert_ptr_nonnull(in);
    char line[256];
    ck_assert_str_eq(fgets(line, sizeof line, in), "t4twin-counters 1\n");
    int count = 0;
    while (fgets(line, sizeof line, in)) {
        if (*line == '#')
            continue;
        ck_assert_int_lt(count, MAX_ACCESS_PATTERNS);
        access_pattern *p = &patterns[count++];
        unsigned *f = p->figures;
        ck_assert_int_eq(sscanf(line, "%u %u %u %u %u : %u %u %u %u %u %u", &p->width, &p->start,
                                &p->divisor, &p->modulus, &p->stride, f, f + 1, f + 2, f + 3, f + 4,
                                f + 5),
                         5 + ACCESS_FIGURES);
    }
    fclose(in);
    return count;
}

static const char *kernel_for(const access_pattern *p)
{
    const char *type = p->width == 16  ? "v4.b32"
                       : p->width == 8 ? "v2.b32"
                                       : test_format("u%u", 8 * p->width);
    const char *value = p->width == 16 ? "{a, b, c, d}" : p->width == 8 ? "{a, b}" : "a";
    return test_format(".version 7.8\n.target sm_75\n.address_size 64\n"
                       ".visible .entry touch(.param .u64 buffer) {\n"
                       ".reg .b32 a, b, c, d, at, cell; .reg .b64 p;\n"
                       ".shared .align 128 .b8 tile[%1$d];\n"
                       "mov.u32 at, %%tid.x; div.u32 at, at, %2$u; rem.u32 at, at, %3$u;\n"
                       "mad.lo.u32 at, at, %4$u, %5$u;\n"
                       "ld.param.u64 p, [buffer]; mad.wide.u32 p, at, 1, p;\n"
                       "mov.u32 cell, tile; add.u32 cell, cell, at;\n"
                       "ld.global.%6$s %7$s, [p]; st.volatile.shared.%6$s [cell], %7$s;\n"
                       "bar.sync 0;\n"
                       "ld.volatile.shared.%6$s %7$s, [cell]; st.global.%6$s [p], %7$s;\n"
                       "ret;\n}\n",
                       BUFFER_BYTES, p->divisor, p->modulus, p->stride, p->start, type, value);
}

void access_run(t4_device *device, const access_pattern *pattern)
{
    t4_error error;
    t4_address buffer;
    ASSERT_OK(t4_device_alloc(device, BUFFER_BYTES, &buffer, &error));
    const char *ptx = kernel_for(pattern);
    t4_ptx_launch launch = {.file_name = "touch.ptx",
                            .ptx = ptx,
                            .ptx_size = strlen(ptx),
                            .kernel = "touch",
                            .grid = {1, 1, 1},
                            .block = {32, 1, 1},
                            .args = (const void *[]){&buffer},
                            .arg_count = 1};
    ASSERT_OK(t4_device_run_ptx(device, &launch, &error));
    t4_device_free(device, buffer);
}

void access_check_emulator(const access_pattern *p)
{
    t4_error error;
    t4_emu *emu;
    t4_emu_module *module;
    uint64_t buffer;
    const char *ptx = kernel_for(p);
    ASSERT_OK(t4_emu_create(&(t4_emu_options){.count = true, .unchecked = true}, &emu, &error));
    ASSERT_OK(t4_emu_load(emu, "touch.ptx", ptx, strlen(ptx), &module, &error));
    ASSERT_OK(t4_emu_alloc(emu, BUFFER_BYTES, &buffer, &error));
    t4_emu_launch launch = {.kernel = "touch",
                            .grid = {1, 1, 1},
                            .block = {32, 1, 1},
                            .args = (const void *[]){&buffer},
                            .arg_count = 1};
    ASSERT_OK(t4_emu_run(emu, module, &launch, &error));
    const t4_emu_stats *stats = t4_emu_last_stats(emu);
    unsigned counted[ACCESS_FIGURES] = {0};
    for (size_t i = 0; i < stats->instruction_count; i++) {
        const t4_emu_instruction_stats *in = &stats->instructions[i];
        int stores = !strncmp(in->spelling, "st.", 3);
        counted[LOAD_SECTORS + stores] += in->counters.global_sectors;
        counted[LOAD_WAVEFRONTS + stores] += in->counters.shared_wavefronts;
        counted[LOAD_CONFLICTS + stores] += in->counters.bank_conflicts;
    }
    t4_emu_destroy(emu);
    ck_assert_msg(!memcmp(counted, p->figures, sizeof counted),
                  "for %u %u %u %u %u the emulator counts %u %u %u %u %u %u", p->width, p->start,
                  p->divisor, p->modulus, p->stride, counted[0], counted[1], counted[2], counted[3],
                  counted[4], counted[5]);
}
