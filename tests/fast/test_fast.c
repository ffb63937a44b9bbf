/* The twins' vector path against the plain twins, with each instruction set that is here. */
#include <stdlib.h>

#include "base/random.h"
#include "harness/case.h"
#include "lib/device/device.h"
#include "ref/element.h"
#include "ref/fast/attention.h"
#include "ref/fast/tiles.h"
#include "ref/weights.h"
#include "tests/matmul/layers.h"

enum {
    ARCHS = T4_ARCH_HOPPER + 1
};

static void choose(int twins)
{
    setenv("T4_TWINS", t4_fast_names[twins], true);
}

TEST(this_processor_runs_every_instruction_set)
{
    if (t4_fast_count() < 4)
        test_skip(test_format("it has nothing beyond %s", t4_fast_names[t4_fast_count() - 1]));
    const t4_fast_loops *before = NULL;
    for (int twins = 0; twins < t4_fast_count(); twins++) {
        choose(twins);
        ck_assert(twins ? t4_fast_choose() != before : !t4_fast_choose());
        before = t4_fast_choose();
    }
    unsetenv("T4_TWINS");
    ck_assert_ptr_eq(t4_fast_choose(), before);
}

TEST(an_unknown_choice_is_refused)
{
    test_output output = test_run("T4_TWINS=fast t4 verify --op saxpy");
    ASSERT_EXIT(output, 2);
    ASSERT_CONTAINS(output.err, "unknown T4_TWINS 'fast'; use one of plain, portable");
}

static const t4_op *const vectorised[] = {&t4_op_matmul,       &t4_op_matmul_backward_input,
                                          &t4_op_norm_gate_up, &t4_op_dense_matmul,
                                          &t4_op_linear,       &t4_op_attention};

TEST_EACH(generated_cases_have_the_plain_bits, 0, (int)T4_COUNT(vectorised))
{
    t4_error error;
    const t4_op *op = vectorised[_i];
    int64_t count = t4_case_count(op, T4_CASES_TINY) + (test_is_full() ? 150 : 0);
    for (int64_t number = 0; number < count; number++) {
        t4_target target = {.arch = (t4_arch)(number / 2 % ARCHS), .sms = T4_SMS};
        t4_case test;
        t4_results wanted, got;
        ASSERT_OK(t4_case_generate(op, &target, T4_CASES_TINY, 7, number, &test, &error));
        for (int twins = 0; twins < t4_fast_count(); twins++) {
            choose(twins);
            ASSERT_OK(t4_case_run_twin(op, &test, &target, twins ? &got : &wanted, &error));
            ck_assert_msg(!twins || t4_results_compare(&test, "plain", &wanted,
                                                       t4_fast_names[twins], &got, &error) == T4_OK,
                          "%s %s: %s", op->name, test.label, error.message);
        }
        t4_case_free(&test);
    }
}

/* So that the plain twin cannot have stood in. */
static void assert_served(const t4_ref_matmul_call *call)
{
    t4_error error;
    t4_ref_columns columns;
    ASSERT_OK(t4_ref_list_columns(call->weights, &columns, &error));
    size_t size = (size_t)(call->m * call->weights->n) * t4_dtype_size(call->y_dtype);
    void *wanted = sample_memory((int64_t)size, 1);
    uint32_t wanted_flags = 0;
    choose(0);
    ASSERT_OK(t4_ref_matmul(call, &wanted_flags, &error));
    memcpy(wanted, call->y, size);
    for (int twins = 1; twins < t4_fast_count(); twins++) {
        uint32_t flags = 0;
        choose(twins);
        memset(call->y, 0xff, size);
        ck_assert(t4_fast_matmul(call, &columns, &flags));
        ck_assert_msg(memcmp(wanted, call->y, size) == 0 && flags == wanted_flags,
                      "%s differs for %s, M = %d", t4_fast_names[twins],
                      t4_format_name(call->weights->format), (int)call->m);
    }
    free(columns.inputs);
}

TEST_EACH(a_model_s_layers_are_served, 0, T4_FORMAT_COUNT)
{
    static const int64_t rows[] = {1, 2, 17, T4_FAST_ROWS + 1};
    t4_weights weights = generated_layer((t4_layer_recipe){_i, 40, 576, .typical = true}, 1);
    for (int i = 0; i < (_i == T4_FORMAT_U4 || _i == T4_FORMAT_NF4 ? 8 : 4); i++) {
        t4_path path = i % 2 ? T4_PATH_SIMT : T4_PATH_MMA;
        t4_dtype dtype = (t4_dtype)((i / 2 + _i) % 3);
        int64_t m = rows[i / 2], steps = 2 * t4_ceil_div(weights.k, 128);
        assert_served(&(t4_ref_matmul_call){
            &weights, t4_ref_matmul_order(path, false, m, weights.n, steps), (t4_arch)(_i % ARCHS),
            m, dtype, T4_F32, drawn_values(T4_VALUES_NORMAL, dtype, m * weights.k, i),
            .y = sample_memory(m * weights.n, sizeof(float))});
    }
}

/* Finite, of any size, with many zeros and subnormals. */
static uint16_t drawn_f16(t4_random *random, int spread)
{
    uint64_t bits = t4_random_bits(random);
    uint16_t magnitude = bits % 7 ? (bits >> 8) % (spread << 10) : 0;
    return (bits >> 48 & 0x8000) | magnitude >> (bits % 5 ? 0 : bits >> 60);
}

TEST_EACH(the_mma_is_the_definition_s, 0, ARCHS)
{
    t4_random random = {(uint64_t)_i};
    uint8_t places[T4_FAST_STEP];
    for (int i = 0; i < T4_FAST_STEP; i++)
        places[i] = i;
    for (int round = 0; round < 300; round++) {
        uint16_t w[T4_FAST_OUTPUTS][T4_FAST_STEP], x[T4_FAST_STEP];
        t4_fast_input inputs[T4_FAST_STEP / 8];
        t4_fast_line start, wanted, got;
        int columns = 8 + round % 3 * 8;
        for (int k = 0; k < T4_FAST_STEP; k++) {
            x[k] = drawn_f16(&random, 1 + round % 31);
            for (int i = 0; i < T4_FAST_OUTPUTS; i++)
                w[i][k] = drawn_f16(&random, 1 + i % 31);
        }
        for (int i = 0; i < T4_FAST_OUTPUTS; i++) {
            uint64_t bits = t4_random_bits(&random);
            uint32_t c = bits % 3 ? (bits >> 8 & 0x807fffff) | (31 + (bits >> 40) % 150) << 23 : 0;
            start[i] = t4_f32_from_bits(c);
            for (int k = 0; k < columns; k += 8)
                c = t4_mma_dot_f32(_i, w[i] + k, x + k, c);
            wanted[i] = t4_f32_from_bits(c);
        }
        for (int twins = 1; twins < t4_fast_count(); twins++) {
            t4_fast_weights step;
            choose(twins);
            ck_assert(t4_fast_choose()->arrange(*w, sizeof *w, places, &step));
            float row[T4_FAST_STEP];
            t4_fast_choose()->widen(x, T4_F16, T4_FAST_STEP, row);
            ck_assert(!t4_fast_choose()->take_plane(row, T4_FAST_STEP, 1, inputs, 1));
            memcpy(got, start, sizeof got);
            t4_fast_choose()->mma(t4_mma_rules_of(_i), &step, columns, inputs, 1, &got);
            ck_assert_mem_eq(got, wanted, sizeof got);
        }
    }
}

/* Each f16, its neighbours, and the tie above it with its own. */
TEST(weights_round_as_the_definition_does)
{
    static const int32_t offsets[] = {-1, 0, 1, 0xfff, 0x1000, 0x1001, 0x2000, 0x3fff};
    for (int twins = 1; twins < t4_fast_count(); twins++) {
        choose(twins);
        const t4_fast_loops *loops = t4_fast_choose();
        int wrong = 0;
        for (int bits = 1; bits < 0x7c00; bits++) {
            float row[T4_FAST_LANES], value = t4_f16_to_f32(bits);
            uint16_t halves[T4_FAST_LANES];
            for (int i = 0; i < 8; i++) {
                row[i] = t4_f32_from_bits(t4_f32_bits(value) + offsets[i]);
                row[8 + i] = -t4_f32_from_bits(t4_f32_bits(value + 0x1p-25f) + offsets[i]);
            }
            wrong += loops->narrow(row, T4_FAST_LANES, 0, halves) != (bits <= 0x400);
            for (int i = 0; i < T4_FAST_LANES; i++)
                wrong += halves[i] != t4_f32_to_f16(row[i]);
        }
        ck_assert_msg(!wrong, "%s is wrong %d times", t4_fast_names[twins], wrong);
    }
}

TEST_EACH(rows_are_the_plain_ones, 0, T4_FORMAT_COUNT)
{
    for (int seed = 0; seed < 24; seed++) {
        t4_layer_recipe recipe = {_i, 3, seed ? 16 * seed : 4160, .unusual = seed % 2,
                                  .whole_vec8s = true};
        t4_weights weights = generated_layer(recipe, seed);
        float *wanted = sample_memory(weights.k, sizeof *wanted),
              *got = sample_memory(weights.k, sizeof *got);
        for (int twins = 1; twins < t4_fast_count(); twins++)
            for (int64_t n = 0; n < weights.n; n++) {
                choose(twins);
                t4_fast_weight_row(t4_fast_choose(), &weights, n, got);
                t4_ref_weight_row(&weights, n, wanted);
                ck_assert_mem_eq(got, wanted, (size_t)weights.k * sizeof *got);
            }
    }
}

TEST(nvfp4_s_operands_are_the_plain_ones)
{
    for (int seed = 0; seed < 12; seed++) {
        t4_weights weights =
            generated_layer((t4_layer_recipe){T4_FORMAT_NVFP4, 40, .k = 1100}, seed);
        float *wanted = sample_memory(2 * weights.k, sizeof *wanted), *got = wanted + weights.k;
        for (int64_t n = 0; n < weights.n; n++) {
            int exponent = t4_ref_read_block_row(&weights, n, wanted).exponent;
            choose(1 + (int)n % (t4_fast_count() - 1));
            t4_fast_nvfp4_row(t4_fast_choose(), &weights, n, exponent, got);
            ck_assert_mem_eq(got, wanted, (size_t)weights.k * sizeof *got);
        }
    }
}

TEST_EACH(a_step_of_attention_is_served_unless_a_value_is_not_finite, 0, 3)
{
    enum {
        SIZE = 64
    };
    t4_dtype dtype = (t4_dtype)_i;
    void *values = drawn_values(T4_VALUES_NORMAL, dtype, KEYS * SIZE, 1);
    t4_heads heads = {t4_host_address(values), .token_stride = SIZE};
    t4_attention_args args = {
        .head_size = SIZE, .dtype = dtype, .scale = 1, .k = heads, .v = heads};
    tile t = {&args,
              .count = KEYS,
              .rows = 1,
              .high = {KEYS},
              .q = {{sample_memory(SIZE, sizeof(float)), .factor = 1, .is_finite = true}},
              .fast = sample_memory(1, sizeof *t.fast)};
    for (int is_spoilt = 0; is_spoilt < 2; is_spoilt++) {
        chain chains[ROWS] = {{.top = -1, .unit = LEAST_UNIT}};
        t4_ref_store(values, dtype, 70, is_spoilt ? INFINITY : 1);
        t4_fast_begin_tile(&t4_portable_loops, &t);
        ck_assert_int_eq(t4_fast_take_step(&t, 0, chains), !is_spoilt);
        ck_assert_float_eq(chains[0].top, is_spoilt ? -1 : 3);
    }
}
