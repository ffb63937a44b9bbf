/* t4 matmul, dequant, verify and bench, as a user runs them. */
#include <unistd.h>

#include "tests/matmul/layers.h"

#define REAL_LAYER "model.layers.0.mlp.down_proj"

static const char *write_array(const char *name, t4_dtype dtype, int64_t rows, int64_t columns,
                               void *data)
{
    t4_array array = {dtype, 2, rows, columns,
                      data ? data : drawn_values(T4_VALUES_NORMAL, dtype, rows * columns, 1)};
    return sample_write_array(name, array);
}

/* Runs in the scratch folder, beside m.safetensors (layer "layer", 64 x 256) and x.npy (3 rows). */
static test_output run_on_sample(const char *command)
{
    write_array("w.npy", T4_F32, 64, 256, NULL);
    write_array("x.npy", T4_F16, 3, 256, NULL);
    return IN_SCRATCH("{ test -e m.safetensors || t4 quantize w.npy -o m.safetensors "
                      "--format u4 >/dev/null; } && %s",
                      command);
}

TEST_EACH(real_layers_give_their_producers_weights_and_the_same_product_everywhere, 0, 8)
{
    static const char *const folders[] = {"gptq_falcon3_1b_int4",        "awq_falcon3_1b_awq",
                                          "bnb_qwen2_5_1_5b_nf4_dq",     "bnb_qwen3_mcqa_fp4",
                                          "fp8_qwen3_1_7b_fine_grained", "gguf_smollm2_q4_0",
                                          "gguf_smollm2_q4_k",           "gguf_smollm2_q6_k"};
    const char *folder = test_outside(test_format("checkpoints/%s", folders[_i]));
    if (!folder)
        return;
    bool gguf = strncmp(folders[_i], "gguf", 4) == 0;
    const char *layer = gguf ? test_format("%s/model.gguf blk.0.ffn_down", folder)
                             : test_format("%s " REAL_LAYER, folder);
    const char *w = test_scratch("w"), *x = write_array("x.npy", T4_F16, 5, 256, NULL);
    test_output run = test_run("t4 dequant %s -o %s.ref --dtype bf16 --on ref && t4 dequant %s -o "
                               "%s.emu --dtype bf16 --on emu && cmp %s.ref %s.emu",
                               layer, w, layer, w, w, w);
    ASSERT_EXIT(run, 0);
    /* That file's FP4 code 8 is +0, where the CUDA kernel that we follow gives -0. */
    const char *same_zeros = strstr(folder, "fp4") ? "| sed s/8000/0000/" : "";
    ck_assert_str_eq(
        test_run("od -An -v -w2 -tx2 %s.emu %s | cksum", w, same_zeros).out,
        test_run("od -An -v -w2 -tx2 %s/expected.bf16 %s | cksum", folder, same_zeros).out);
    for (int path = T4_PATH_AUTO; path <= T4_PATH_MMA; path++) {
        run = test_run("for on in ref emu; do t4 matmul %s %s -o %s.$on.npy --on $on --path %s || "
                       "exit; done; cmp %s.ref.npy %s.emu.npy",
                       layer, x, w, t4_matmul_path_name((t4_path)path), w, w);
        ASSERT_EXIT(run, 0);
        ck_assert_str_eq(run.err, "");
    }
}

TEST(the_output_has_the_librarys_values)
{
    t4_error error;
    ASSERT_EXIT(
        run_on_sample(
            "t4 matmul m.safetensors layer x.npy -o y.npy --dtype f32 --on emu --arch hopper"),
        0);
    t4_array x, y;
    ASSERT_OK(t4_array_read(test_scratch("x.npy"), &x, &error));
    ASSERT_OK(t4_array_read(test_scratch("y.npy"), &y, &error));
    ck_assert(y.dtype == T4_F32 && y.rows == 3 && y.columns == 64);
    const void *wanted = product_of(device_with((t4_device_options){.arch = T4_ARCH_HOPPER}),
                                    sample_load(test_scratch("m.safetensors"), "layer"),
                                    (t4_matmul_options){.m = 3, .y_dtype = T4_F32}, x.data, NULL);
    ck_assert_mem_eq(y.data, wanted, sizeof(float) * 3 * 64);
}

TEST_EACH(an_empty_batch_gives_an_empty_result, 0, 2)
{
    t4_error error;
    write_array("none.npy", T4_F16, 0, 256, NULL);
    ASSERT_EXIT(run_on_sample(test_format("t4 matmul m.safetensors layer none.npy -o y.npy --on %s",
                                          _i ? "emu" : "ref")),
                0);
    t4_array y;
    ASSERT_OK(t4_array_read(test_scratch("y.npy"), &y, &error));
    ck_assert(y.rows == 0 && y.columns == 64);
}

static const char *const refusals[][2] = {
    {"t4 matmul m.safetensors layer w.npy", "-o FILE"},
    {"t4 matmul m.safetensors layer -o y", "too few arguments"},
    {"t4 matmul m.safetensors layer tall.npy -o y", "K = 256 inputs a row; is it transposed?"},
    {"t4 matmul m.safetensors layer double.npy -o y", "float64"},
    {"head -c 300 x.npy >cut.npy; t4 matmul m.safetensors layer cut.npy -o y", "cut.npy"},
    {"head -c 2000 m.safetensors >cut.safetensors; t4 dequant cut.safetensors layer -o y",
     "cut.safetensors"},
    {"t4 matmul m.safetensors layr x.npy -o y", "layr"},
    {"t4 matmul m.safetensors layer x.npy -o y --dtype f64", "use one of f16, bf16, f32"},
    {"t4 matmul m.safetensors layer x.npy -o y --path fast", "auto, simt, mma"},
    {"t4 matmul m.safetensors layer x.npy -o y --activations int4", "exact, int8"},
    {"t4 matmul m.safetensors layer x.npy -o y --on tpu", "ref, emu, cuda"},
    {"t4 matmul m.safetensors layer x.npy -o y --occupancy 0", "from 1 to 100"},
    {"t4 matmul m.safetensors layer x.npy -o y --dispatch x.npy", "x.npy"},
    {"t4 matmul m.safetensors layer x.npy -o absent/y", "cannot write absent/y"},
    {"CUDA_VISIBLE_DEVICES= t4 matmul m.safetensors layer x.npy -o y --on cuda", "no NVIDIA GPU"},
    {"CUDA_VISIBLE_DEVICES= t4 bench --jsonl y", "no NVIDIA GPU"},
    {"CUDA_VISIBLE_DEVICES= t4 probe -o y", "no NVIDIA GPU"},
    {"t4 bench --on emu --jsonl y", "timings need a GPU"},
    {"t4 verify --op matmool", "use one of"},
    {"t4 verify --op matmul --format u5", "u4, s4"},
    {"t4 verify --seed -1", "--seed must be a whole number"},
    {"t4 verify --on ref --case 1", "compare the twins with themselves"},
    {"echo t4twin-kat 2 >new.kat; t4 verify --known new.kat", "version is 2"},
    {"t4 multiply", "unknown command"},
};

TEST_EACH(bad_input_is_named_and_writes_nothing, 0, T4_COUNT(refusals))
{
    write_array("tall.npy", T4_F16, 256, 3, NULL);
    write_array("double.npy", T4_F64, 1, 256, sample_memory(256, 8));
    test_output run = run_on_sample(refusals[_i][0]);
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, refusals[_i][1]);
    ck_assert_int_ne(access(test_scratch("y"), F_OK), 0);
}

TEST(overflow_gets_a_warning)
{
    float *large = sample_memory(256, sizeof *large);
    large[0] = 1e30f;
    write_array("large.npy", T4_F32, 1, 256, large);
    test_output run = run_on_sample("t4 matmul m.safetensors layer large.npy -o y --on emu");
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.err, "warning: some outputs are Inf or NaN");
    ck_assert_str_eq(
        run_on_sample("t4 matmul m.safetensors layer large.npy -o y --dtype bf16 --on emu").err,
        "");
}

TEST(auto_says_why_and_follows_a_loaded_table)
{
    const char *explain = "t4 matmul m.safetensors layer x.npy -o y --on emu --explain";
    ASSERT_CONTAINS(run_on_sample(explain).out,
                    "mma: M is 3, and for u4 weights, f16 x and 0.05 waves (2 tiles on 40 SMs)");
    ASSERT_EXIT(test_run("cp fuzz/seeds/dispatch/table.json %s", test_scratch("")), 0);
    const char *loaded = run_on_sample(test_format("%s --dispatch table.json", explain)).out;
    ASSERT_CONTAINS(loaded, "the loaded table takes simt up to M = 3");
    ASSERT_CONTAINS(loaded, "matmul_simt_4");
    ASSERT_CONTAINS(run_on_sample(test_format("%s --dispatch table.json --sms 1", explain)).out,
                    "mma: M is 3");
}

TEST(a_wrong_known_answer_is_a_mismatch)
{
    const char *known = "fuzz/seeds/known_answers/matmul.kat";
    ASSERT_CONTAINS(test_run("t4 verify --on emu --known %s", known).out, "1 passed, 0 failed");
    test_output run =
        test_run("sed s/5b00/5b01/ %s | t4 verify --on emu --known /dev/stdin", known);
    ASSERT_EXIT(run, 1);
    ASSERT_CONTAINS(run.err, "y[0]  known 0x5b01 (224.125)  emu 0x5b00 (224)");
}

TEST(an_answer_of_an_older_contract_is_no_fault)
{
    const char *known = "tests/matmul/contract_1.kat";
    test_output run = test_run("t4 verify --on emu --known %s", known);
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.out, "turing: its answer is of an older contract");
    ASSERT_CONTAINS(run.out, "1 passed, 0 failed, 2 skipped");
    const char *relabel = "sed '1a contract %d' %s | t4 verify --on ref --known /dev/stdin";
    ASSERT_EXIT(test_run("%s", test_format(relabel, 2, known)), 1);
    run = test_run("%s", test_format(relabel, 3, known));
    ASSERT_EXIT(run, 2);
    ASSERT_CONTAINS(run.err, "matmul has no contract 3");
}

TEST(every_command_has_help)
{
    test_output run = test_run("for c in $(t4 --help | sed -n 's/^  \\([a-z]*\\) .*/\\1/p'); do t4 "
                               "$c --help | grep \"^usage: t4 $c\" || exit; done");
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.out, "usage: t4 matmul MODEL LAYER");
    ck_assert_str_eq(test_run("t4 --version").out, "t4twin " T4_VERSION "\n");
}
