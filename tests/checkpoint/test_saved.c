/* Layers as the Python package saves them. */
#include "tests/checkpoint/sample.h"

static const char settings[] = "'quant_method':'t4twin','version':1,'format':'nf4','group_size':0,"
                               "'nested':false,'keep':['a'],'fused':true";

/* 1 x 3 codes 1, 2 and 7, in groups 1, 0 and 1. */
static sample act_order_u3(void)
{
    static const int64_t layout[] = {1, 2, 1, 3, 2};
    static const float scales[] = {0.5f, 4};
    static const int32_t groups[] = {1, 0, 1};
    return (sample){{{"a.t4twin_layout", "I64", 5, 0, layout},
                     {"a.weight", "U8", 2, 0, "\x21\x07"},
                     {"a.scale_offset", "F32", 1, 0, NULL},
                     {"a.scales", "F32", 2, 0, scales},
                     {"a.zeros", "U8", 2, 0, "\1\3"},
                     {"a.group_index", "I32", 3, 0, groups},
                     {"a.bias", "BF16", 1, 0, "\x40\xc0"}}};
}

TEST_EACH(integers_load_with_or_without_a_config, 0, 2)
{
    sample model = act_order_u3();
    const char *folder = sample_save(&model, _i ? settings : NULL);
    t4_weights *w = sample_load(folder, "a");
    ck_assert_int_eq(w->format, T4_FORMAT_U3);
    for (int k = 0; k < 3; k++)
        ck_assert_float_eq(sample_weight(w, 0, k), ((float[]){-8, 0.5f, 16})[k]);
    ck_assert_float_eq(w->bias[0], -3);
    test_output listed = test_run("t4 inspect '%s'", folder);
    ASSERT_EXIT(listed, 0);
    ASSERT_CONTAINS(listed.out, "t4twin          u3");
    ck_assert_str_eq(listed.err, "");
}

TEST_EACH(a_second_set_of_codes_is_refused, 0, 3)
{
    static const char *const names[] = {"a.qweight", "a.weight_packed", "a_blocks"};
    sample model = act_order_u3();
    sample_set(&model, names[_i], "U8", 1, 1, NULL);
    ASSERT_REFUSED(sample_save(&model, settings), "a", names[_i], "a second set of codes");
}

TEST(nested_scales_and_small_groups_load)
{
    float map[256] = {[5] = 0.25f};
    sample nested = {{{"a.t4twin_layout", "I64", 5, 0, (int64_t[]){1, 7, 2, 1, 32}},
                      {"a.weight", "U8", 1, 0, "\x0f"},
                      {"a.scale_offset", "F32", 1, 0, (float[]){1}},
                      {"a.scales", "F32", 1, 0, (float[]){8}},
                      {"a.scale_codes", "U8", 1, 0, "\5"},
                      {"a.scale_map", "F32", 256, 0, map}}};
    t4_weights *w = sample_load(sample_save(&nested, settings), "a");
    ck_assert_float_eq(sample_weight(w, 0, 0), 3);
    ck_assert_float_eq(sample_weight(w, 1, 0), -3);

    sample q6_k = {{{"a.t4twin_layout", "I64", 5, 0, (int64_t[]){1, 10, 1, 256, 256}},
                    {"a.weight", "U8", 256, 0, (uint8_t[256]){[255] = 63}},
                    {"a.scale_offset", "F32", 1, 0, NULL},
                    {"a.scales", "F32", 1, 0, (float[]){0.5f}},
                    {"a.scale_codes", "U8", 16, 0, (int8_t[16]){[15] = -4}}}};
    ck_assert_float_eq(sample_weight(sample_load(sample_save(&q6_k, settings), "a"), 0, 255), -62);
}

TEST(formats_keep_the_numbers_that_files_hold)
{
    static const char *const names[] = {
        "u4",   "s4",   "u3",   "s3",   "u8",   "s8",   "fp8",    "nf4",    "fp4",   "q4_k", "q6_k",
        "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q5_k", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4"};
    for (size_t i = 0; i < T4_COUNT(names); i++)
        ck_assert_str_eq(t4_format_name((t4_format)i), names[i]);
}

TEST(the_lengths_of_arrays_are_public)
{
    t4_error error;
    size_t count;
    t4_weights shape = {T4_FORMAT_NF4, .n = 3, .k = 5000, .group_size = 32};
    for (int nested = 0; nested < 2; nested++) {
        ASSERT_OK(t4_weights_count(&shape, nested, "scales", &count, &error));
        ck_assert_uint_eq(count, nested ? 2 : 469);
    }
    ASSERT_OK(t4_weights_count(&shape, false, "zeros", &count, &error));
    ck_assert_uint_eq(count, 0);
    ASSERT_FAILS(t4_weights_count(&shape, false, "zero", &count, &error), T4_ERR_INPUT, "`zero`");
    shape.group_size = 0;
    ASSERT_FAILS(t4_weights_count(&shape, false, "codes", &count, &error), T4_ERR_INPUT, "not 0");
}

TEST(damage_is_named)
{
    const struct {
        struct sample_tensor tensor;
        const char *cause;
    } rows[] = {
        {{"a.t4twin_layout", "I64", 6, 0, (int64_t[6]){2}}, "format version 2"},
        {{"a.t4twin_layout", "I32", 5, 0, NULL}, "of type I64"},
        {{"a.t4twin_layout", "I64", 5, 0, (int64_t[]){1, 99, 1, 3, 2}}, "no format number 99"},
        {{"a.t4twin_layout", "I64", 5, 0, (int64_t[]){1, 2, 1, 3, 0}}, "group size is 0"},
        {{"a.t4twin_layout", NULL, 0, 0, NULL}, "is missing"},
        {{"a.zeros", NULL, 0, 0, NULL}, "is missing"},
        {{"a.weight", "U8", 3, 0, NULL}, "calls for 2 of type U8"},
        {{"a.weight", "U8", 2, 0, "\x08\x00"}, "does not fit 3 bits"},
        {{"a.scales", "F16", 2, 0, NULL}, "of type F32"},
        {{"a.mins", "F32", 2, 0, NULL}, "no use for"},
        {{"a.bias", "F16", 2, 0, NULL}, "1 outputs"},
    };
    for (size_t i = 0; i < T4_COUNT(rows); i++) {
        sample model = act_order_u3();
        const struct sample_tensor *t = &rows[i].tensor;
        sample_set(&model, t->name, t->type, t->rows, t->columns, t->data);
        ASSERT_REFUSED(sample_save(&model, settings), "a", t->name, rows[i].cause);
    }
    sample model = act_order_u3();
    ASSERT_REFUSED(sample_save(&model, "'quant_method':'t4twin','version':2"), "a", "\"version\"",
                   "is not 1");
}
