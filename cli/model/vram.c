#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/model/model.h"

#define GIB 1073741824.0

typedef struct request {
    const char *task, *format, *batch, *context, *rank, *targets, *stack, *optimiser, *tensor,
        *pipeline, *device, *memory, *dtype;
    bool no_checkpointing, json;
} request;

static const char *const items[T4_VRAM_ITEMS][2] = {
    {"weights", "weights"},          {"embeddings", "embeddings and head"},
    {"adapters", "adapters"},        {"gradients", "gradients"},
    {"optimiser", "optimiser"},      {"kv_cache", "KV cache"},
    {"activations", "activations"},  {"logits", "logits"},
    {"workspace", "workspace"},      {"allocator", "allocator's slack"},
    {"cuda_context", "CUDA context"}};

static t4_status read_options(request *r, const t4_llm *llm, t4_vram_options *options,
                              t4_error *error)
{
    enum {
        INFERENCE,
        LORA,
        QLORA,
        FULL
    };
    static const char *const tasks[] = {"inference", "lora", "qlora", "full"},
                             *const targets[] = {"all", "qv"},
                             *const stacks[] = {"transformers", "upcast", "unsloth", "t4twin"},
                             *const optimisers[] = {"adamw", "adamw-8bit", "fused"};
    int task, target, stack, optimiser;
    T4_TRY(t4_parse_choice("task", r->task, tasks, T4_COUNT(tasks), &task, error));
    T4_TRY(
        t4_parse_choice("set of targets", r->targets, targets, T4_COUNT(targets), &target, error));
    if (!r->stack)
        r->stack = stacks[llm->is_foreign ? T4_STACK_TRANSFORMERS : T4_STACK_T4TWIN];
    T4_TRY(t4_parse_choice("stack", r->stack, stacks, T4_COUNT(stacks), &stack, error));
    T4_TRY(t4_parse_choice("optimiser", r->optimiser, optimisers, T4_COUNT(optimisers), &optimiser,
                           error));
    *options = (t4_vram_options){task == INFERENCE ? T4_TASK_INFERENCE
                                 : task == FULL    ? T4_TASK_FULL
                                                   : T4_TASK_LORA,
                                 !r->format && task == QLORA && !*llm->format ? "nf4" : r->format,
                                 1,
                                 2048,
                                 16,
                                 target,
                                 r->no_checkpointing,
                                 (t4_vram_stack)stack,
                                 (t4_vram_optimiser)optimiser,
                                 1,
                                 1};
    T4_TRY(cli_model_size("--batch", r->batch, &options->batch, error));
    T4_TRY(cli_model_size("--context", r->context, &options->context, error));
    T4_TRY(cli_model_size("--rank", r->rank, &options->rank, error));
    T4_TRY(cli_model_size("--tensor-parallel", r->tensor, &options->tensor_parallel, error));
    return cli_model_size("--pipeline-parallel", r->pipeline, &options->pipeline_parallel, error);
}

static t4_status read_card(const request *r, t4_profile *profile, t4_error *error)
{
    T4_TRY(t4_profile_load(r->device, profile, error));
    char *end = NULL;
    if (r->memory)
        profile->memory_bytes = GIB * strtod(r->memory, &end);
    if ((end && *end) || !(profile->memory_bytes > 0 && profile->memory_bytes < 1e18))
        return T4_BAD_INPUT(error, "--memory must give the card's GiB as a plain number");
    return T4_OK;
}

static void print_table(const request *r, const t4_llm *llm, const t4_vram_options *options,
                        const t4_profile *profile, const t4_vram_budget *budget)
{
    printf("%s: %.2f billion parameters%s\n", llm->name, t4_llm_parameters(llm) / 1e9,
           llm->is_text_part           ? " in its text model; the other parts are not counted"
           : llm->counted.matrices > 0 ? ", counted from its tensors"
                                       : "");
    if (llm->is_irregular)
        puts("Its architecture is unknown: all but the weights is that of a Llama of its sizes.");
    printf("%s with %s weights, batch %" PRId64 " of %" PRId64 " tokens", r->task, options->weights,
           options->batch, options->context);
    if (options->task == T4_TASK_LORA)
        printf(", rank %" PRId64, options->rank);
    if (options->task != T4_TASK_INFERENCE)
        printf(", %s, %s, %s checkpointing", r->stack, r->optimiser,
               r->no_checkpointing ? "without" : "with");
    int64_t cards = options->tensor_parallel * options->pipeline_parallel;
    if (cards > 1)
        printf("\non the fullest of %" PRId64 " cards", cards);
    if (budget->dense_share >= 0.005)
        printf("\n%.0f%% of its matrices' weights stay floats", 100 * budget->dense_share);
    if (llm->float_bytes == 4 && strcmp(options->weights, "f16") != 0)
        printf("\nIt loads in f32; --dtype f16 halves what is not quantised");
    printf("\n\n%-22s %10s %10s\n", "modelled", "GiB", "GB");
    for (int i = 0; i <= T4_VRAM_ITEMS; i++) {
        double bytes = i < T4_VRAM_ITEMS ? budget->items[i] : budget->total;
        if (bytes > 0)
            printf("%-22s %10.2f %10.2f\n", i < T4_VRAM_ITEMS ? items[i][1] : "total", bytes / GIB,
                   bytes / 1e9);
    }
    printf("\nIt %s the %.2f GiB that one %s offers.\n",
           budget->total <= profile->memory_bytes ? "fits in" : "does not fit in",
           profile->memory_bytes / GIB, profile->name);
    printf("Largest batch at this context: %" PRId64 ". Largest context at this batch: %" PRId64
           ".\n",
           budget->largest_batch, budget->largest_context);
}

static t4_status run(request *r, const char *model, t4_error *error)
{
    t4_llm llm;
    t4_vram_options options;
    t4_profile profile;
    t4_vram_budget budget;
    T4_TRY(t4_llm_load(model, &llm, error));
    if (r->dtype) {
        t4_dtype dtype;
        T4_TRY(t4_dtype_parse(r->dtype, &dtype, error));
        if (dtype == T4_F64)
            return T4_BAD_INPUT(error, "a model is f16, bf16 or f32, not f64");
        t4_llm_cast(&llm, dtype);
    }
    T4_TRY(read_options(r, &llm, &options, error));
    T4_TRY(read_card(r, &profile, error));
    T4_TRY(t4_model_vram(&llm, &options, profile.memory_bytes, &budget, error));
    options.weights = options.task == T4_TASK_FULL ? "f16" : t4_llm_format(&llm, options.weights);
    if (!r->json) {
        print_table(r, &llm, &options, &profile, &budget);
        return T4_OK;
    }
    json_t *bytes = json_object();
    for (int i = 0; i < T4_VRAM_ITEMS; i++)
        json_object_set_new(bytes, items[i][0], json_real(round(budget.items[i])));
    return cli_model_print_json(
        json_pack("{ss sf sb ss ss ss sI sI so sf sf sb sI sI sf}", "model", llm.name, "parameters",
                  t4_llm_parameters(&llm), "text_part_only", llm.is_text_part, "device",
                  profile.name, "task", r->task, "format", options.weights, "batch",
                  (json_int_t)options.batch, "context", (json_int_t)options.context, "bytes", bytes,
                  "total_bytes", round(budget.total), "offered_bytes", profile.memory_bytes, "fits",
                  budget.total <= profile.memory_bytes, "largest_batch",
                  (json_int_t)budget.largest_batch, "largest_context",
                  (json_int_t)budget.largest_context, "dense_share", budget.dense_share),
        error);
}

int cli_model_vram(int argc, char **argv)
{
    request r = {"inference", .targets = "all", .optimiser = "adamw", .device = "t4"};
    const cli_option options[] = {
        {"--task", "NAME", "inference (the default), lora, qlora or full", .value = &r.task},
        {"--format", "NAME", "f16, u4, ..., nf4-nested (default: the model's own; qlora: nf4)",
         .value = &r.format},
        {"--dtype", "TYPE", "of what is not quantised: f16, bf16 or f32 (default: the model's own)",
         .value = &r.dtype},
        {"--batch", "N", "sequences (default 1)", .value = &r.batch},
        {"--context", "N", "tokens in each (default 2048)", .value = &r.context},
        {"--rank", "N", "of the adapters (default 16)", .value = &r.rank},
        {"--targets", "all|qv", "the projections that have adapters", .value = &r.targets},
        {"--no-checkpointing", .help = "keep every layer's activations",
         .flag = &r.no_checkpointing},
        {"--optimiser", "NAME", "adamw (the default), adamw-8bit or fused", .value = &r.optimiser,
         .alias = "--optimizer"},
        {"--stack", "NAME",
         "t4twin (the default where it runs the whole model), transformers, upcast or unsloth",
         .value = &r.stack},
        {"--tensor-parallel", "N", "cards that share each layer", .value = &r.tensor},
        {"--pipeline-parallel", "N", "cards that share out the layers", .value = &r.pipeline},
        CLI_DEVICE_OPTION(&r.device),
        {"--memory", "GIB", "in place of the device's", .value = &r.memory},
        CLI_JSON_OPTION(&r.json)};
    cli_parse(
        &(cli_syntax){
            "t4 model vram MODEL [OPTION...]",
            "Itemises the GPU memory that a run needs, and says whether it fits a "
            "T4.\nMODEL is a GGUF file, a config.json, its folder, or a preset such as llama-3-8b.",
            options, T4_COUNT(options), .min_operands = 1, .max_operands = 1},
        argc, argv);
    t4_error error;
    return cli_finish(run(&r, argv[0], &error), &error);
}
