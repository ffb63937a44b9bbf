/* The cases of attention. M is the queries, N the batch and K the keys. */
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "base/util.h"
#include "harness/bench/built.h"
#include "ref/element.h"
#include "t4twin/attention.h"

/* Heads are Llama-3-8B's, or in a prefill Llama-2-7B's, which share no keys. */
static const t4_linear_shape shapes[] = {{1, 1, 128},     {1, 1, 4096},    {1, 8, 4096},
                                         {2048, 1, 2048}, {4096, 1, 4096}, {0}};

/* A known answer that lacks the key means `usual`. */
static int64_t pick_number(t4_builder *builder, const char *key, int64_t usual, int64_t drawn)
{
    int64_t number = builder->kat || builder->usual.k ? usual : drawn;
    if (builder->kat && t4_kat_has(builder->kat, key))
        t4_builder_note(builder,
                        t4_kat_number(builder->kat, key, 1 << 10, &number, builder->error));
    if (number)
        t4_label(builder->test, "%s=%" PRId64, key, number);
    return number;
}

/* Every eighth round has the keys for a batch-invariant call to merge its chains twice. */
static bool merges_chains(const t4_builder *builder)
{
    return builder->request.size == T4_CASES_FULL && builder->request.index / 12 % 8 == 7;
}

/* Cases take the kernels in turn: few rows or many, at each head size. */
static void pick_shape(t4_builder *builder, t4_attention_args *args)
{
    static const int64_t groups[] = {1, 2, 3, 4, 7, 8, 16};
    t4_draws *draws = builder->request.draws;
    int64_t index = builder->request.index, group = groups[t4_draw_range(draws, 0, 6)];
    bool is_many = index % 2, is_tiny = builder->request.size == T4_CASES_TINY;
    int64_t size = 64 << index / 2 % 3;
    int64_t rows = is_many ? 64 + t4_builder_size(builder, is_tiny ? 80 : 200, 64)
                   : t4_draw_one_in(draws, 3) ? t4_draw_range(draws, 1, 24)
                                              : 1;
    int64_t most_keys = (is_many ? (is_tiny ? 100 : 200) : 1600) * 64 / size * (index / 6 % 2 + 1);
    args->queries = t4_pick_size(builder, "m", t4_ceil_div(rows, group));
    args->batch = t4_pick_size(builder, "n", t4_draw_one_in(draws, 3) ? 2 : 1);
    args->keys = t4_pick_size(
        builder, "k", t4_builder_size(builder, most_keys, 32) + (merges_chains(builder) ? 512 : 0));
    args->kv_heads = pick_number(builder, "kv_heads", args->queries == args->keys ? 32 : 8,
                                 t4_draw_one_in(draws, 3) ? 2 : 1);
    args->heads = pick_number(builder, "heads", 32, group * args->kv_heads);
    args->head_size = pick_number(builder, "head_size", 128, size);
}

/* Rows of very different sizes, and logits that keep rising, make a chain rescale. */
static void vary_rows(t4_builder *builder, const t4_attention_args *args, void *values,
                      int64_t count, int spread)
{
    for (int64_t first = 0; first + args->head_size <= count; first += args->head_size) {
        int exponent = (int)t4_draw_range(builder->request.draws, -spread, spread);
        for (int64_t i = first; i < first + args->head_size; i++)
            t4_ref_store(values, args->dtype, i,
                         ldexpf(t4_ref_load(values, args->dtype, i), exponent));
    }
}

static void pick_heads(t4_builder *builder, t4_attention_args *args, t4_heads *array,
                       const char *name, int64_t heads, int64_t tokens)
{
    t4_draws *draws = builder->request.draws;
    bool is_drawn = !builder->kat && !builder->usual.k;
    int64_t row = args->head_size + (is_drawn && t4_draw_one_in(draws, 4) ? 8 : 0);
    bool tokens_outside = is_drawn && t4_draw_one_in(draws, 2);
    *array = (t4_heads){0, heads * tokens * row, tokens_outside ? row : tokens * row,
                        tokens_outside ? heads * row : row};
    int64_t count = args->batch * array->batch_stride;
    void *values = t4_pick_array(builder, &array->values, name, T4_INPUT, args->dtype, count);
    if (values && is_drawn && t4_draw_one_in(draws, 2))
        vary_rows(builder, args, values, count, *name == 'v' && args->dtype != T4_F16 ? 60 : 3);
}

/* Returns the array if it is still to be drawn. */
static void *pick_integers(t4_builder *builder, t4_address *field, const char *name, size_t size,
                           int64_t count)
{
    t4_case *test = builder->test;
    if (!t4_pick_option(builder, name, false, t4_draw_one_in(builder->request.draws, 3)) ||
        builder->status != T4_OK)
        return NULL;
    void *data = t4_case_add_integers(test, field, name, T4_INPUT, size, count);
    if (t4_builder_note(builder, T4_OK) && builder->kat)
        t4_builder_note(builder, t4_case_read_known(builder->kat, test, test->buffer_count - 1,
                                                    builder->error));
    return builder->kat ? NULL : data;
}

static void pick_masks(t4_builder *builder, t4_attention_args *args)
{
    t4_draws *draws = builder->request.draws;
    args->causal = pick_number(builder, "causal", !builder->kat, !t4_draw_one_in(draws, 4));
    bool has_window = args->causal && t4_draw_one_in(draws, 3);
    args->window =
        pick_number(builder, "window", 0, has_window ? t4_draw_size(draws, args->keys + 1, 32) : 0);
    int32_t *length = pick_integers(builder, &args->length, "length", sizeof *length, 1);
    if (length)
        *length = (int32_t)t4_draw_range(draws, -1, args->keys + 1);
    int32_t *starts = pick_integers(builder, &args->starts, "starts", sizeof *starts, args->batch);
    for (int64_t i = 0; starts && i < args->batch; i++)
        starts[i] = (int32_t)t4_draw_range(draws, -1, args->keys / 2);
    args->key_mask_stride = args->keys;
    uint8_t *mask =
        pick_integers(builder, &args->key_mask, "key_mask", 1, args->batch * args->keys);
    int odds = t4_draw_one_in(draws, 2) ? 2 : 50;
    for (int64_t i = 0, value = 1; mask && i < args->batch * args->keys; i++) {
        value = !t4_draw_one_in(draws, odds) ? value : value ? 0 : t4_draw_range(draws, 1, 255);
        mask[i] = (uint8_t)value;
    }
}

static void build(t4_builder *builder)
{
    t4_attention_args *args = builder->test->state;
    t4_draws *draws = builder->request.draws;
    if (builder->request.size == T4_CASES_MODEL)
        builder->usual = shapes[builder->request.index % 4];
    args->dtype = (t4_dtype)builder->request.format;
    pick_shape(builder, args);
    double usual_scale = 1 / sqrt((double)t4_max(1, args->head_size));
    args->scale = (float)t4_pick_real(builder, "scale", usual_scale,
                                      t4_draw_one_in(draws, 3) ? 1 : usual_scale);
    args->batch_invariant = pick_number(builder, "batch_invariant", 0,
                                        t4_draw_one_in(draws, 3) || merges_chains(builder));
    if (builder->kat && builder->status == T4_OK &&
        args->batch * t4_max(args->queries, args->keys) > 1 << 20)
        builder->status =
            T4_BAD_INPUT(builder->error, "a known answer may have 2^20 tokens at most");
    if (builder->status != T4_OK)
        return;
    pick_heads(builder, args, &args->q, "q", args->heads, args->queries);
    pick_heads(builder, args, &args->k, "keys", args->kv_heads, args->keys);
    pick_heads(builder, args, &args->v, "values", args->kv_heads, args->keys);
    pick_masks(builder, args);
    if (t4_pick_option(builder, "sinks", false, t4_draw_one_in(draws, 3)))
        t4_pick_array(builder, &args->sinks, "sinks", T4_INPUT, T4_F32, args->heads);
    int64_t rows = args->batch * args->heads * args->queries;
    t4_pick_array(builder, &args->y, "y", T4_OUTPUT, args->dtype, rows * args->head_size);
    if (t4_pick_option(builder, "lse", false, !t4_draw_one_in(draws, 3)))
        t4_pick_array(builder, &args->lse, "lse", T4_OUTPUT, T4_F32, rows);
    t4_pick_flags(builder, &args->flags);
    builder->test->flops = 4.0 * (double)(rows * args->head_size) *
                           ((double)args->keys - (double)(args->queries - 1) / 2);
}

static t4_status bench(t4_bench *bench, t4_error *error)
{
    return t4_bench_built(
        bench, &(t4_built_bench){&t4_op_attention, shapes, .skipped_formats = 1 << T4_F32}, error);
}

const t4_cases t4_cases_attention = {{12, 200, 4}, build, .bench = bench};
