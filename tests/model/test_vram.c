/* Configs, and the memory budget. */
#include <math.h>

#include "base/util.h"
#include "t4twin/model.h"
#include "tests/model/files.h"

#define LLAMA                                                                                      \
    "\"num_hidden_layers\": 32, \"hidden_size\": 4096, \"num_attention_heads\": 32, "              \
    "\"num_key_value_heads\": 8, \"intermediate_size\": 14336"
#define T4_BYTES (14913 * 1048576.0)

/* The counts are those of the published checkpoints, less their biases and extra norms. */
TEST_EACH(configs_give_the_right_number_of_parameters, 0, 6)
{
    static const struct {
        const char *text;
        double parameters;
    } configs[] = {
        {"{\"model_type\": \"llama\", \"vocab_size\": 128256, \"head_dim\": null, " LLAMA "}",
         8030261248},
        {"\xef\xbb\xbf{\"text_config\": {\"vocab_size\": 128256, " LLAMA
         "}, \"tie_word_embeddings\": true, \"hidden_size\": 1}",
         8030261248 - 128256 * 4096},
        {"{\"model_type\": \"mixtral\", \"vocab_size\": 32000, \"num_local_experts\": "
         "8, \"num_experts_per_tok\": 2, " LLAMA "}",
         46702792704},
        {"{\"model_type\": \"gemma\", \"vocab_size\": 256000, \"num_hidden_layers\": "
         "28, \"hidden_size\": 3072, \"num_attention_heads\": 16, \"head_dim\": 256, "
         "\"intermediate_size\": 24576}",
         8537680896},
        {"{\"model_type\": \"gpt2\", \"vocab_size\": 50257, \"n_layer\": 12, "
         "\"n_embd\": 768, \"n_head\": 12, \"n_positions\": 1024}",
         (50257 + 1024) * 768 + 12 * (12 * 768 * 768 + 2 * 768) + 768},
        {"{\"model_type\": \"gemma2\", \"vocab_size\": 256000, \"num_hidden_layers\": 26, "
         "\"hidden_size\": 2304, \"num_attention_heads\": 8, \"intermediate_size\": 9216}",
         2614341888 - 2 * 26 * 2304}};
    t4_error error;
    t4_llm llm;
    file_with("config.json", configs[_i].text);
    ASSERT_OK(t4_llm_load(test_scratch(""), &llm, &error));
    ck_assert_double_eq(t4_llm_parameters(&llm), configs[_i].parameters);
    ck_assert_int_eq(llm.is_text_part, _i == 1);
}

TEST(what_is_missing_or_not_covered_is_named)
{
    static const char *const configs[][2] = {
        {"{" LLAMA "}", "`vocab_size` is missing"},
        {"{\"text_config\": {\"hidden_size\": 2560}}",
         "in text_config: `num_hidden_layers` is missing"},
        {"{\"vocab_size\": 1e30, " LLAMA "}", "`vocab_size` must be a whole number"},
        {"{\"vocab_size\": \"9\", " LLAMA "}", "`vocab_size` must be a whole number"},
        {"{\"vocab_size\": 9, \"model_type\": \"gemma4_text\", " LLAMA "}",
         "'gemma4_text' is not known"},
        {"{\"vocab_size\": 9, \"model_type\": \"mixtral\", " LLAMA "}",
         "`num_local_experts` is missing"},
        {"{\"vocab_size\": 9, \"num_experts\": 8, " LLAMA "}", "`num_experts_per_tok` is missing"},
        {"{\"vocab_size\": 9, \"kv_lora_rank\": 512, " LLAMA "}", "latent attention"},
        {"{\"vocab_size\": 9, \"n_shared_experts\": 2, " LLAMA "}", "shared experts"},
        {"{\"vocab_size\": 9, \"tie_word_embeddings\": \"no\", " LLAMA "}", "true or false"},
        {"[]", "must hold a JSON object"}};
    t4_error error;
    t4_llm llm;
    for (size_t i = 0; i < T4_COUNT(configs); i++)
        ASSERT_FAILS(t4_llm_load(file_with("c.json", configs[i][0]), &llm, &error), T4_ERR_INPUT,
                     configs[i][1]);
    ASSERT_FAILS(t4_llm_load("llama-9", &llm, &error), T4_ERR_INPUT, " gemma-2-9b");
}

static t4_llm model_named(const char *name)
{
    t4_error error;
    t4_llm llm;
    ASSERT_OK(t4_llm_load(name, &llm, &error));
    return llm;
}

static t4_vram_budget budget_for(const char *name, t4_vram_options options)
{
    t4_error error;
    t4_llm llm = model_named(name);
    t4_vram_budget budget;
    ASSERT_OK(t4_model_vram(&llm, &options, T4_BYTES, &budget, &error));
    return budget;
}

static t4_vram_budget budget_of(t4_vram_options options)
{
    return budget_for("llama-3-8b", options);
}

/* The counts are the published ones, of the text models, with their biases and extra norms. */
TEST(presets_have_their_published_size)
{
    static const struct {
        const char *name;
        double billions;
    } presets[] = {{"gpt-oss-20b", 20.91},  {"qwen3-8b", 8.19},     {"qwen3-30b-a3b", 30.53},
                   {"gemma-3-270m", 0.268}, {"gemma-3-1b", 0.9999}, {"gemma-3-4b", 3.880},
                   {"gemma-3-12b", 11.766}, {"gemma-3-27b", 27.01}};
    for (size_t i = 0; i < T4_COUNT(presets); i++) {
        t4_llm llm = model_named(presets[i].name);
        ck_assert_double_eq_tol(t4_llm_parameters(&llm) / 1e9 / presets[i].billions, 1, 0.001);
    }
}

/* Gemma 3 4B's config leaves the heads and the vocabulary to its class. */
TEST_EACH(a_published_config_gives_its_preset, 0, 2)
{
    static const char *const configs[][2] = {
        {"gemma-3-4b", "{\"text_config\": {\"model_type\": \"gemma3_text\", \"hidden_size\": 2560, "
                       "\"intermediate_size\": 10240, \"num_hidden_layers\": 34, "
                       "\"sliding_window\": 1024}, \"torch_dtype\": \"bfloat16\"}"},
        {"gpt-oss-20b",
         "{\"model_type\": \"gpt_oss\", \"hidden_size\": 2880, \"intermediate_size\": 2880, "
         "\"num_hidden_layers\": 24, \"num_attention_heads\": 64, \"num_local_experts\": 32, "
         "\"num_experts_per_tok\": 4, \"sliding_window\": 128, \"vocab_size\": 201088, "
         "\"quantization_config\": {\"quant_method\": \"mxfp4\", "
         "\"modules_to_not_convert\": [\"model.layers.*.self_attn\"]}}"}};
    t4_vram_options options = {.context = 8192, .stack = T4_STACK_T4TWIN};
    ck_assert_double_eq(budget_for(file_with("c.json", configs[_i][1]), options).total,
                        budget_for(configs[_i][0], options).total);
}

/* GiB, from `tools/bench_model.py gpt_oss` on an H100. */
TEST_EACH(a_measured_generation_of_gpt_oss_is_within_a_twentieth, 0, 2)
{
    t4_vram_budget budget =
        budget_for("gpt-oss-20b", (t4_vram_options){.weights = _i ? "mxfp4" : NULL,
                                                    .context = 4096,
                                                    .stack = T4_STACK_T4TWIN});
    const double *items = budget.items, reserved = budget.total - items[T4_VRAM_CONTEXT];
    ck_assert_double_eq_tol((items[T4_VRAM_WEIGHTS] + items[T4_VRAM_EMBEDDINGS]) / 0x1p30, 13.06,
                            0.1);
    ck_assert_double_eq_tol((reserved - items[T4_VRAM_ALLOCATOR]) / 0x1p30, 13.52, 0.1);
    ck_assert_double_eq_tol(reserved / 0x1p30 / 13.58, 1, 0.05);
    ck_assert_double_lt(budget.total, T4_BYTES);
}

TEST(what_would_stay_dense_is_counted_so)
{
    test_output run = test_run("t4 model vram gpt-oss-20b --format nf4-nested");
    ASSERT_CONTAINS(run.out, "97% of its matrices' weights stay floats");
    ASSERT_CONTAINS(run.out, "does not fit");
    ASSERT_CONTAINS(test_run("t4 model vram gpt-oss-20b --format nf4").out, "It fits");
    ASSERT_CONTAINS(test_run("t4 model vram gpt-oss-20b --format q4_k").err,
                    "q4_k needs K to be a multiple of 256, not 2880");
}

TEST(a_model_in_f32_holds_twice_the_floats)
{
    const char *path =
        file_with("c.json", "{\"torch_dtype\": \"float32\", \"vocab_size\": 128256, " LLAMA "}");
    t4_vram_options options = {.weights = "u4"};
    t4_vram_budget wide = budget_for(path, options), narrow = budget_of(options);
    ck_assert_double_eq(wide.items[T4_VRAM_EMBEDDINGS], 2 * narrow.items[T4_VRAM_EMBEDDINGS]);
    ck_assert_double_eq(wide.items[T4_VRAM_KV_CACHE], 2 * narrow.items[T4_VRAM_KV_CACHE]);
    options.weights = NULL;
    ck_assert_double_eq(budget_for(path, options).items[T4_VRAM_WEIGHTS],
                        2 * budget_of(options).items[T4_VRAM_WEIGHTS]);
    options.weights = "f16";
    ck_assert_double_eq(budget_for(path, options).total, budget_of(options).total);
}

TEST(a_token_of_a_mixture_reads_only_its_experts_and_its_window)
{
    t4_error error;
    t4_llm llm = model_named("gpt-oss-20b");
    t4_profile profile;
    t4_estimate step;
    ASSERT_OK(t4_profile_load("t4", &profile, &error));
    ASSERT_OK(t4_model_step(&profile, &llm, &(t4_llm_step){NULL, 1, 32768, .prefill = false}, &step,
                            &error));
    double experts = 4 * 3 * 2880.0 * 2880 * 17 / 32, attention = 2 * 2880.0 * (2 * 4096 + 2 * 512);
    double cache = 12 * (32768 + 128) * 2048.0, head = 2 * 201088 * 2880.0;
    ck_assert_double_eq_tol(step.bytes / (24 * (experts + attention) + cache + head), 1, 0.02);
}

TEST(the_exact_items_are_exact)
{
    const double adapters = 41943040; /* as PEFT counts them at rank 16 */
    t4_vram_budget serving = budget_of((t4_vram_options){.batch = 3, .context = 1000});
    ck_assert_double_eq(serving.items[T4_VRAM_KV_CACHE], 3000 * 131072.0);
    ck_assert_double_eq(serving.items[T4_VRAM_WEIGHTS] + serving.items[T4_VRAM_EMBEDDINGS],
                        2 * 8030261248.0);
    ck_assert_int_eq(serving.largest_batch, 0);
    t4_vram_budget qlora = budget_of((t4_vram_options){T4_TASK_LORA, .weights = "nf4"});
    ck_assert_double_eq(qlora.items[T4_VRAM_ADAPTERS], 4 * adapters);
    ck_assert_double_eq(qlora.items[T4_VRAM_GRADIENTS], 4 * adapters);
    ck_assert_double_eq(qlora.items[T4_VRAM_OPTIMISER], 8 * adapters);
    ck_assert_double_eq(qlora.items[T4_VRAM_KV_CACHE], 0);
    ck_assert_double_eq(budget_of((t4_vram_options){T4_TASK_FULL, .optimiser = T4_OPTIMISER_FUSED})
                            .items[T4_VRAM_GRADIENTS],
                        0);
    ck_assert_double_gt(budget_of((t4_vram_options){T4_TASK_LORA, .no_checkpointing = true})
                            .items[T4_VRAM_ACTIVATIONS],
                        10 * qlora.items[T4_VRAM_ACTIVATIONS]);
}

/* GiB of tensors and reserved, from tools/bench_model.py on an H100. The first run had only its
 * quantised layers on our kernels. */
TEST(a_measured_qlora_step_is_within_a_tenth)
{
    static const struct {
        t4_vram_stack stack;
        int64_t batch, context;
        double tensors, reserved;
    } runs[] = {{T4_STACK_TRANSFORMERS, 4, 512, 9.64, 10.70},
                {T4_STACK_T4TWIN, 4, 512, 7.34, 7.86},
                {T4_STACK_T4TWIN, 1, 8192, 10.70, 12.04}};
    for (size_t i = 0; i < T4_COUNT(runs); i++) {
        t4_vram_budget budget = budget_of((t4_vram_options){
            T4_TASK_LORA, "nf4", runs[i].batch, runs[i].context, .stack = runs[i].stack});
        double reserved = (budget.total - budget.items[T4_VRAM_CONTEXT]) / 0x1p30;
        ck_assert_double_eq_tol(reserved / runs[i].reserved, 1, 0.1);
        ck_assert_double_eq_tol(
            (reserved - budget.items[T4_VRAM_ALLOCATOR] / 0x1p30) / runs[i].tensors, 1, 0.1);
    }
}

TEST(our_own_stack_trains_in_memory_that_is_linear_and_holds_few_logits)
{
    t4_vram_options options = {T4_TASK_LORA, "nf4", .context = 4096, .stack = T4_STACK_T4TWIN};
    t4_vram_budget half = budget_of(options);
    options.context *= 2;
    t4_vram_budget whole = budget_of(options);
    ck_assert_double_eq(whole.items[T4_VRAM_LOGITS], 4 << 26);
    ck_assert_double_eq(whole.items[T4_VRAM_ACTIVATIONS] + whole.items[T4_VRAM_LOGITS],
                        2 * (half.items[T4_VRAM_ACTIVATIONS] + half.items[T4_VRAM_LOGITS]));
    ASSERT_CONTAINS(test_run("t4 model vram llama-3-8b --task qlora").out, ", t4twin, ");
    ASSERT_CONTAINS(test_run("t4 model vram gemma-2-9b --task qlora").out, ", transformers, ");
    ASSERT_CONTAINS(test_run("t4 model vram gemma-2-9b --stack t4twin").err, "only the quantised");
}

TEST(our_own_decode_reads_each_weight_and_each_key_once)
{
    t4_error error;
    t4_llm llm;
    t4_profile profile;
    t4_estimate step;
    ASSERT_OK(t4_llm_load("llama-3-8b", &llm, &error));
    ASSERT_OK(t4_profile_load("t4", &profile, &error));
    ASSERT_OK(t4_model_step(&profile, &llm, &(t4_llm_step){"u4", 1, 4096, .prefill = false}, &step,
                            &error));
    t4_vram_budget held = budget_of((t4_vram_options){.weights = "u4", .context = 4096});
    double bytes = held.items[T4_VRAM_WEIGHTS] + held.items[T4_VRAM_EMBEDDINGS] / 2 +
                   held.items[T4_VRAM_KV_CACHE];
    ck_assert_double_eq_tol(step.bytes / bytes, 1, 0.01);
}

TEST_EACH(the_largest_sizes_fit_and_the_next_do_not, 0, 2)
{
    t4_vram_options options = {(t4_vram_task)_i, "u4", .batch = 2, .context = 256};
    t4_vram_budget budget = budget_of(options);
    for (int extra = 0; extra < 2; extra++) {
        t4_vram_options wider = options, longer = options;
        wider.batch = budget.largest_batch + extra;
        longer.context = budget.largest_context + extra;
        ck_assert_int_eq(budget_of(wider).total > T4_BYTES, extra);
        ck_assert_int_eq(budget_of(longer).total > T4_BYTES, extra);
    }
}

TEST(cards_share_the_layers_and_the_cache)
{
    t4_vram_budget one = budget_of((t4_vram_options){0}),
                   across = budget_of((t4_vram_options){.tensor_parallel = 16}),
                   along = budget_of((t4_vram_options){.pipeline_parallel = 2});
    ck_assert_double_eq(across.items[T4_VRAM_KV_CACHE], one.items[T4_VRAM_KV_CACHE] / 8);
    ck_assert_double_eq(along.items[T4_VRAM_WEIGHTS], one.items[T4_VRAM_WEIGHTS] / 2);
    ck_assert_double_eq(along.items[T4_VRAM_EMBEDDINGS], one.items[T4_VRAM_EMBEDDINGS] / 2);
    test_output run = test_run("t4 model vram llama-3-8b --tensor-parallel 3");
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, "32 heads cannot be shared evenly among 3 cards");
}

TEST(the_largest_sizes_do_not_overflow)
{
    const int64_t most = 1 << 24;
    t4_error error;
    t4_llm llm = {"", most, most, 1, 1, most, most, most, most, most, .gated = true};
    t4_vram_budget budget;
    ASSERT_OK(t4_model_vram(&llm, &(t4_vram_options){T4_TASK_LORA, NULL, most, most, .rank = most},
                            T4_BYTES, &budget, &error));
    ck_assert_double_ge(budget.items[T4_VRAM_WEIGHTS], 6 * pow(2, 96));
    ck_assert(isfinite(budget.total) && budget.largest_batch == 0);
    ASSERT_FAILS(t4_model_vram(&llm, &(t4_vram_options){.batch = INT64_MAX}, 1, &budget, &error),
                 T4_ERR_INPUT, "the batch is");
}
