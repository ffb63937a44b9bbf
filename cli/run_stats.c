#include "cli/run_stats.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"
#include "base/error.h"
#include "base/text.h"

enum {
    STATS_VERSION = 1,
    TEXT_BYTES = 4096
};

/* Adding to a document fails only for want of memory, which `whole` remembers. */
typedef struct builder {
    bool whole;
} builder;

static json_t *put(builder *b, json_t *object, const char *key, json_t *value)
{
    bool added = json_object_set_new(object, key, value) == 0;
    b->whole &= added;
    return added ? value : NULL;
}

static json_t *append_object(builder *b, json_t *array)
{
    json_t *object = json_object();
    bool added = json_array_append_new(array, object) == 0;
    b->whole &= added;
    return added ? object : NULL;
}

static json_t *text(const char *raw)
{
    char safe[TEXT_BYTES];
    return json_string(t4_escape(safe, sizeof safe, raw));
}

static json_int_t add(builder *b, json_t *object, const char *key, uint64_t amount)
{
    json_int_t sum = json_integer_value(json_object_get(object, key)) + (json_int_t)amount;
    put(b, object, key, json_integer(sum));
    return sum;
}

static void add_counters(builder *b, json_t *object, const t4_emu_counters *counters)
{
#define ADD(name) add(b, object, #name, counters->name);
    T4_EMU_COUNTERS(ADD)
#undef ADD
    double sectors = (double)add(b, object, "global_sectors", 0);
    double used = (double)add(b, object, "global_distinct_bytes", 0);
    put(b, object, "coalescing", sectors ? json_real(used / (32 * sectors)) : json_null());
}

static void add_real(builder *b, json_t *object, const char *key, double amount)
{
    put(b, object, key, json_real(json_real_value(json_object_get(object, key)) + amount));
}

/* `pipes` has the share of the launch's cycles for which each is busy. */
static void add_cycles(builder *b, json_t *object, const t4_emu_cycles *own,
                       const t4_emu_timing *timing)
{
    if (!timing)
        return;
    add_real(b, object, "cycles", own->cycles);
    json_t *pipes = json_object_get(object, "pipes");
    pipes = pipes ? pipes : put(b, object, "pipes", json_object());
    t4_emu_cycles sum = {0};
    for (t4_emu_pipe pipe = 0; pipe < T4_PIPES; pipe++) {
        const char *name = t4_emu_pipe_name(pipe);
        if (own->busy[pipe] > 0 || own == &timing->total)
            add_real(b, pipes, name, own->busy[pipe] / timing->total.cycles);
        sum.busy[pipe] = json_real_value(json_object_get(pipes, name)) * timing->total.cycles;
    }
    sum.cycles = json_real_value(json_object_get(object, "cycles"));
    put(b, object, "limit", json_string(t4_emu_pipe_name(t4_emu_limit(&sum))));
}

static void add_timing(builder *b, json_t *total, const t4_emu_timing *timing)
{
    add_cycles(b, total, &timing->total, timing);
    put(b, total, "cycles", json_integer(llround(timing->total.cycles)));
    add_real(b, total, "clock_mhz", timing->mhz);
    add_real(b, total, "time_us", timing->total.cycles / timing->mhz);
    json_t *sustained = put(b, total, "sustained", json_object());
    double us = timing->sustained_cycles / timing->sustained_mhz;
    add(b, sustained, "cycles", (uint64_t)llround(timing->sustained_cycles));
    add_real(b, sustained, "clock_mhz", timing->sustained_mhz);
    add_real(b, sustained, "time_us", us);
    add_real(b, sustained, "power_w", timing->sustained_watts);
    add_real(b, sustained, "joules", timing->sustained_watts * us / 1e6);
    add(b, total, "blocks_replayed", timing->blocks_replayed);
    put(b, total, "note",
        json_string("cycles, pipes, limits, clocks, times and energy are modelled for a T4"));
}

static void add_traffic(builder *b, json_t *object, const t4_emu_traffic *traffic)
{
#define ADD(name) add(b, object, #name, traffic->name);
    T4_EMU_TRAFFIC(ADD)
#undef ADD
}

static void add_kinds(builder *b, json_t *kinds, const t4_emu_stats *stats)
{
    for (size_t i = 0; i < stats->instruction_count; i++) {
        const t4_emu_instruction_stats *in = &stats->instructions[i];
        char kind[32];
        snprintf(kind, sizeof kind, "%.*s", (int)strcspn(in->spelling, ". \t\r\n"), in->spelling);
        json_t *entry = json_object_get(kinds, kind);
        entry = entry ? entry : put(b, kinds, kind, json_object());
        add(b, entry, "warp_instructions", in->counters.warp_instructions);
        add(b, entry, "thread_instructions", in->counters.thread_instructions);
    }
}

static int by_place(const void *left, const void *right)
{
    const t4_emu_instruction_stats *a = left, *b = right;
    int order = strcmp(a->file, b->file);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

/* An instruction without line info is its own line of the PTX. */
static void add_lines(builder *b, json_t *lines, const t4_emu_stats *stats, const char *ptx_path)
{
    t4_emu_instruction_stats *sorted = calloc(stats->instruction_count + 1, sizeof *sorted);
    b->whole &= sorted != NULL;
    if (!sorted)
        return;
    for (size_t i = 0; i < stats->instruction_count; i++) {
        sorted[i] = stats->instructions[i];
        sorted[i].line = sorted[i].file ? sorted[i].line : sorted[i].ptx_line;
        sorted[i].file = sorted[i].file ? sorted[i].file : ptx_path;
    }
    qsort(sorted, stats->instruction_count, sizeof *sorted, by_place);
    json_t *entry = NULL;
    for (size_t i = 0; i < stats->instruction_count; i++) {
        if (!i || by_place(&sorted[i - 1], &sorted[i])) {
            entry = append_object(b, lines);
            put(b, entry, "file", text(sorted[i].file));
            add(b, entry, "line", sorted[i].line);
        }
        add_counters(b, entry, &sorted[i].counters);
        add_cycles(b, entry, &sorted[i].modelled, stats->timing);
    }
    free(sorted);
}

static void add_lists(builder *b, json_t *root, const t4_emu_stats *stats)
{
    json_t *buffers = put(b, root, "buffers", json_array());
    for (size_t i = 0; i < stats->buffer_count; i++) {
        json_t *entry = append_object(b, buffers);
        put(b, entry, "label", text(stats->buffers[i].label));
        add(b, entry, "bytes", stats->buffers[i].size);
        add_traffic(b, entry, &stats->buffers[i].traffic);
    }
    json_t *instructions = put(b, root, "instructions", json_array());
    for (size_t i = 0; i < stats->instruction_count; i++) {
        json_t *entry = append_object(b, instructions);
        add(b, entry, "ptx_line", stats->instructions[i].ptx_line);
        put(b, entry, "instruction", text(stats->instructions[i].spelling));
        add_counters(b, entry, &stats->instructions[i].counters);
        add_cycles(b, entry, &stats->instructions[i].modelled, stats->timing);
    }
}

t4_status cli_write_stats(t4_output *output, const t4_emu_stats *stats, const char *ptx_path,
                          const t4_emu_launch *launch, t4_error *error)
{
    builder b = {.whole = true};
    json_t *root = json_object();
    add(&b, root, "version", STATS_VERSION);
    put(&b, root, "kernel", text(stats->kernel));
    char name[4096];
    put(&b, root, "demangled", text(t4_demangle(name, sizeof name, stats->kernel)));
    const uint32_t *grid = launch->grid, *block = launch->block;
    put(&b, root, "grid", json_pack("[iii]", (int)grid[0], (int)grid[1], (int)grid[2]));
    put(&b, root, "block", json_pack("[iii]", (int)block[0], (int)block[1], (int)block[2]));
    json_t *total = put(&b, root, "total", json_object());
    add_counters(&b, total, &stats->total);
    add_traffic(&b, total, &stats->traffic);
    add(&b, total, "blocks", stats->blocks);
    if (stats->timing)
        add_timing(&b, total, stats->timing);
    add_kinds(&b, put(&b, root, "kinds", json_object()), stats);
    add_lines(&b, put(&b, root, "lines", json_array()), stats, ptx_path);
    add_lists(&b, root, stats);

    char *json = b.whole ? json_dumps(root, JSON_INDENT(1) | JSON_REAL_PRECISION(6)) : NULL;
    json_decref(root);
    if (!json)
        return T4_NO_MEMORY(error, "the counters' JSON");
    size_t length = strlen(json);
    json[length] = '\n';
    t4_status status = t4_output_write(output, json, length + 1, error);
    free(json);
    return status;
}
