/* `t4 model` on checkpoints: their quantization_config, and their tensors. */
#include "t4twin/model.h"
#include "tests/checkpoint/sample.h"

/* One layer with four matrices of 128 x 128 and three of 256 x 128, and tables of 512 x 128. */
#define SIZES                                                                                      \
    "'num_hidden_layers': 1, 'hidden_size': 128, 'num_attention_heads': 2, "                       \
    "'intermediate_size': 256, 'vocab_size': 512"
#define MATRICES (4 * 128 * 128 + 3 * 256 * 128.0)
#define TABLE (512 * 128.0)
#define NORM_BYTES (2 * 3 * 128)
#define GPTQ "'quant_method': 'gptq', 'bits': 4, "
#define PACKED "'quant_method': 'compressed-tensors', 'config_groups': {'a': "

static t4_error error;

static const char *folder_with(const char *type, const char *more)
{
    sample_write_json("config.json", test_format("{'model_type': '%s', " SIZES "%s}", type, more));
    return test_scratch("");
}

static const char *quantised_by(const char *settings)
{
    return folder_with("llama", test_format(", 'quantization_config': {%s}", settings));
}

static t4_vram_budget budget_of(const t4_llm *llm, const char *format)
{
    t4_vram_budget budget;
    ASSERT_OK(t4_model_vram(llm, &(t4_vram_options){.weights = format}, 1e9, &budget, &error));
    return budget;
}

TEST(the_config_gives_the_format_and_the_bytes)
{
    static const struct {
        const char *settings, *format;
        double bytes;
    } cases[] = {
        {GPTQ "'group_size': 128, 'sym': true, 'lm_head': false", "s4", 0.5 + 2 / 128.0},
        {"'bits': 3, 'group_size': 32, 'sym': false", "u3", 0.375 + 3 / 32.0},
        {"'quant_method': 'gptq', 'bits': 8, 'group_size': -1", "s8", 1},
        {"'quant_method': 'awq', 'bits': 4, 'group_size': 64", "u4", 0.5 + 3 / 64.0},
        {"'quant_method': 'fp8', 'modules_to_not_convert': ['lm_head']", "fp8", 1 + 2 / 128.0},
        {"'quant_method': 'bitsandbytes', 'load_in_4bit': true", "fp4", 0.5 + 4 / 64.0},
        {"'load_in_4bit': true, 'bnb_4bit_quant_type': 'nf4', 'bnb_4bit_use_double_quant': true",
         "nf4-nested", 0.5 + (1 + 4 / 256.0) / 64},
        {PACKED "{'targets': ['Linear'], 'weights': {'num_bits': 8, 'type': 'float', "
                "'strategy': 'channel'}}}, 'ignore': ['lm_head', 're:.*mlp.gate$']",
         "fp8", 1},
        {"'quant_method': 't4twin', 'format': 'u8', 'group_size': 32", "u8", 1 + 3 / 32.0},
        {"'quant_method': 't4twin', 'format': 'nf4', 'nested': true", "nf4", 0.5 + 4 / 64.0},
    };
    for (size_t i = 0; i < T4_COUNT(cases); i++) {
        t4_llm llm;
        ASSERT_OK(t4_llm_load(quantised_by(cases[i].settings), &llm, &error));
        ck_assert_str_eq(llm.format, cases[i].format);
        ck_assert_double_eq(budget_of(&llm, NULL).items[T4_VRAM_WEIGHTS],
                            MATRICES * cases[i].bytes + NORM_BYTES);
        ck_assert_double_eq(budget_of(&llm, "f16").items[T4_VRAM_WEIGHTS],
                            MATRICES * 2 + NORM_BYTES);
    }
}

TEST(a_config_that_does_not_tell_is_refused)
{
    static const char *const cases[][2] = {
        {"'quant_method': 'hqq'", "'hqq' is not supported"},
        {"'quant_method': 'bitsandbytes', 'load_in_8bit': true", "load_in_8bit"},
        {"'quant_method': 'gptq', 'bits': 2", "gptq with 2 bits"},
        {"'quant_method': 'gptq'", "no bits"},
        {"'quant_method': 't4twin'", "no `format`"},
        {GPTQ "'modules_to_not_convert': ['lm_head', 'mlp.gate_proj']", "modules_to_not_convert"},
        {GPTQ "'dynamic': {'-:.*mlp.*': {}}", "`dynamic`"},
        {GPTQ "'lm_head': true", "`lm_head`"},
        {PACKED "{'targets': ['re:.*q_proj'], 'weights': {'num_bits': 4}}}", "`targets`"},
        {PACKED "{'weights': {'num_bits': 4, 'type': 'float'}}}", "with 4 bits"},
    };
    t4_llm llm;
    for (size_t i = 0; i < T4_COUNT(cases); i++)
        ASSERT_FAILS(t4_llm_load(quantised_by(cases[i][0]), &llm, &error), T4_ERR_INPUT,
                     cases[i][1]);
}

TEST(the_commands_take_the_checkpoints_format)
{
    sample_write_json("quantize_config.json", "{'bits': 8, 'group_size': 128}");
    const char *folder = folder_with("llama", "");
    ASSERT_CONTAINS(test_run("t4 model vram %s --task qlora", folder).out, "with s8 weights");
    ASSERT_CONTAINS(test_run("t4 model vram %s --format u3", folder).out, "with u3 weights");
    ASSERT_CONTAINS(test_run("t4 model vram %s --task full", folder).err, "not s8");
    const char *own = test_run("t4 model time %s --json", folder).out;
    ASSERT_CONTAINS(own, "\"format\": \"s8\"");
    ck_assert_str_eq(own, test_run("t4 model time %s --json --format s8", folder).out);
}

static sample llama_tensors(void)
{
    sample model = {0};
    sample_set(&model, "model.embed_tokens.weight", "BF16", 512, 128, NULL);
    sample_set(&model, "lm_head.weight", "BF16", 512, 128, NULL);
    sample_set(&model, "model.layers.0.self_attn.qkvo_proj.weight", "BF16", 512, 128, NULL);
    sample_set(&model, "model.layers.0.mlp.all_proj.weight", "BF16", 768, 128, NULL);
    sample_set(&model, "model.norm.weight", "BF16", 3 * 128, 0, NULL);
    return model;
}

TEST(an_unknown_architecture_is_counted_from_its_tensors)
{
    t4_llm llm;
    t4_profile card;
    t4_estimate estimate;
    const t4_llm_step step = {NULL, 1, 1, .prefill = false};
    sample model = llama_tensors();
    sample_set(&model, "model.layers.0.attn.bias", "F32", 64, 64, NULL);
    sample_write(&model, "model.safetensors");
    ASSERT_OK(t4_profile_load("t4", &card, &error));
    ASSERT_OK(t4_llm_load(folder_with("novel", ", 'tie_word_embeddings': true"), &llm, &error));
    ck_assert_double_eq(t4_llm_parameters(&llm), MATRICES + TABLE + 3 * 128);
    ASSERT_OK(t4_model_step(&card, &llm, &step, &estimate, &error));

    sample_set(&model, "model.embed_tokens_per_layer.weight", "BF16", 512, 1024, NULL);
    sample_set(&model, "model.layers.0.extra_proj.weight", "F32", 256, 128, NULL);
    sample_set(&model, "model.layers.0.extra_proj.bias", "F32", 256, 0, NULL);
    sample_write(&model, "model.safetensors");
    ASSERT_OK(t4_llm_load(folder_with("novel", ""), &llm, &error));
    t4_vram_budget budget = budget_of(&llm, "nf4");
    ck_assert_double_eq(budget.items[T4_VRAM_EMBEDDINGS], 2 * 10 * TABLE);
    ck_assert_double_eq_tol(budget.items[T4_VRAM_WEIGHTS],
                            (MATRICES + 256 * 128) * 0.5625 + NORM_BYTES + 2 * 256, 0.01);
    ASSERT_FAILS(t4_model_step(&card, &llm, &step, &estimate, &error), T4_ERR_INPUT,
                 "unknown architecture");
    ASSERT_FAILS(t4_llm_load(test_scratch("config.json"), &llm, &error), T4_ERR_INPUT,
                 "'novel' is not known");

    sample_set(&model, "model.layers.0.experts.up", "BF16", 2048, 128, NULL);
    sample_write(&model, "model.safetensors");
    ASSERT_OK(t4_llm_load(test_scratch(""), &llm, &error));
    ck_assert_double_eq_tol(budget_of(&llm, "nf4").items[T4_VRAM_WEIGHTS],
                            budget.items[T4_VRAM_WEIGHTS] + 2 * 2048 * 128, 0.01);

    sample_set(&model, "model.layers.0.extra_proj.blocks", "U8", 256, 64, NULL);
    sample_write(&model, "model.safetensors");
    ASSERT_FAILS(t4_llm_load(test_scratch(""), &llm, &error), T4_ERR_INPUT, "blocks is U8");
}

TEST(a_partly_quantised_model_is_counted_layer_by_layer)
{
    t4_llm llm;
    sample model = llama_tensors();
    sample_write(&model, "model.safetensors");
    const char *folder = folder_with("llama", ""), *out = test_scratch("out");
    ASSERT_EXIT(
        test_run("t4 quantize %s -o %s --format u4 --group-size 32 --only '*.all_proj,lm_head'",
                 folder, out),
        0);
    ASSERT_OK(t4_llm_load(out, &llm, &error));
    ck_assert_str_eq(llm.format, "u4");
    ck_assert_double_eq(t4_llm_parameters(&llm), MATRICES + 2 * TABLE + 3 * 128);
    t4_vram_budget budget = budget_of(&llm, NULL);
    const double u4 = 0.5 + 3 / 32.0;
    ck_assert_double_eq_tol(budget.items[T4_VRAM_WEIGHTS],
                            768 * 128 * u4 + 512 * 128 * 2 + NORM_BYTES, 0.01);
    ck_assert_double_eq_tol(budget.items[T4_VRAM_EMBEDDINGS], TABLE * (2 + u4), 0.01);
}
