#include <inttypes.h>

#include "cli/model/model.h"
#include "t4twin/matmul.h"

typedef struct request {
    const char *op, *format, *m, *n, *k, *batch, *context, *activations, *device;
    bool json;
} request;

static const char *const limits[T4_LIMITS] = {"bandwidth", "issue rate", "waves", "launch cost",
                                              "power cap"};

/* `tokens` is 0 for a lone operation. */
static json_t *report(const request *r, const char *name, const t4_estimate *e, double tokens)
{
    if (!r->json) {
        printf("%-22s %12.2f %10.1f %9.2f %6.0f ", name, e->us, e->bytes / e->us / 1e3,
               e->flops / e->us / 1e6, e->sm_mhz);
        e->watts > 0 ? printf("%5.0f", e->watts) : printf("%5s", "-");
        printf("  %s", limits[e->limit]);
        tokens > 0 ? printf("; %.1f tok/s\n", 1e6 * tokens / e->us) : puts("");
        return NULL;
    }
    json_t *object =
        json_pack("{sf ss sf so sf sf}", "time_us", e->us, "limit", limits[e->limit], "sm_mhz",
                  e->sm_mhz, "power_w", cli_model_real(e->watts > 0 ? e->watts : NAN), "bytes",
                  e->bytes, "flops", e->flops);
    if (tokens > 0)
        json_object_set_new(object, "tokens_per_s", json_real(1e6 * tokens / e->us));
    return object;
}

static void print_heading(const request *r, const t4_profile *profile)
{
    if (!r->json)
        printf("modelled for %s, running without pause\n%-22s %12s %10s %9s %6s %5s  limit\n",
               profile->name, "", "us", "GB/s", "TFLOP/s", "MHz", "W");
}

static t4_status time_op(const request *r, const t4_profile *profile, t4_error *error)
{
    t4_model_call call = {r->op, .format = r->format};
    t4_estimate estimate;
    T4_TRY(cli_model_size("--m", r->m, &call.m, error));
    T4_TRY(cli_model_size("--n", r->n, &call.n, error));
    T4_TRY(cli_model_size("--k", r->k, &call.k, error));
    T4_TRY(t4_model_time(profile, &call, &estimate, error));
    print_heading(r, profile);
    json_t *object = report(r, r->op, &estimate, 0);
    if (!r->json)
        return T4_OK;
    json_object_set_new(object, "op", json_string(r->op));
    json_object_set_new(object, "device", json_string(profile->name));
    return cli_model_print_json(object, error);
}

static t4_status time_model(const request *r, const char *model, const t4_profile *profile,
                            t4_error *error)
{
    t4_llm llm;
    t4_llm_step step = {r->format, .batch = 1, .context = 512};
    t4_activations activations = T4_ACTIVATIONS_EXACT;
    t4_estimate decode, prefill;
    T4_TRY(cli_model_size("--batch", r->batch, &step.batch, error));
    T4_TRY(cli_model_size("--context", r->context, &step.context, error));
    if (r->activations)
        T4_TRY(t4_activations_parse(r->activations, &activations, error));
    step.int8_activations = activations == T4_ACTIVATIONS_INT8;
    T4_TRY(t4_llm_load(model, &llm, error));
    T4_TRY(t4_model_step(profile, &llm, &step, &decode, error));
    step.prefill = true;
    T4_TRY(t4_model_step(profile, &llm, &step, &prefill, error));
    t4_vram_budget budget;
    T4_TRY(t4_model_vram(
        &llm,
        &(t4_vram_options){.weights = r->format,
                           .batch = step.batch,
                           .context = step.context,
                           .stack = llm.is_foreign ? T4_STACK_TRANSFORMERS : T4_STACK_T4TWIN},
        profile->memory_bytes, &budget, error));
    if (profile->memory_bytes > 0 && budget.total > profile->memory_bytes)
        cli_warn("this does not fit one %s; see `t4 model vram`", profile->name);
    const char *format = t4_llm_format(&llm, r->format);
    if (!r->json)
        printf("%s with %s weights\n", llm.name, format);
    print_heading(r, profile);
    json_t *first = report(r, "decode", &decode, (double)step.batch);
    json_t *second = report(r, "prefill", &prefill, (double)(step.batch * step.context));
    return r->json ? cli_model_print_json(json_pack("{ss ss ss so so}", "model", llm.name, "format",
                                                    format, "device", profile->name, "decode",
                                                    first, "prefill", second),
                                          error)
                   : T4_OK;
}

static t4_status run(const request *r, const char *model, t4_error *error)
{
    t4_profile profile;
    if (!model == !r->op ||
        (model ? r->m || r->n || r->k : r->batch || r->context || r->activations))
        return T4_BAD_INPUT(error, "give either a MODEL, with --batch, --context and "
                                   "--activations, or --op with --m, --n and --k");
    T4_TRY(t4_profile_load(r->device, &profile, error));
    return model ? time_model(r, model, &profile, error) : time_op(r, &profile, error);
}

int cli_model_time(int argc, char **argv)
{
    request r = {.device = "t4"};
    const cli_option options[] = {
        {"--op", "NAME", "one of `t4 bench`, gemm (cuBLAS) or gemm_tuned", .value = &r.op},
        {"--format", "NAME", "of the weights; for gemm f16, f32 or s8", .value = &r.format},
        {"--m", "M", "rows, or tokens", .value = &r.m},
        {"--n", "N", "outputs", .value = &r.n},
        {"--k", "K", "inputs", .value = &r.k},
        {"--batch", "N", "a model's sequences (default 1)", .value = &r.batch},
        {"--context", "N", "tokens in each (default 512)", .value = &r.context},
        {"--activations", "exact|int8", "a model's (default exact)", .value = &r.activations},
        CLI_DEVICE_OPTION(&r.device),
        CLI_JSON_OPTION(&r.json)};
    cli_parse(
        &(cli_syntax){
            "t4 model time MODEL [OPTION...]\n       t4 model time --op NAME --m M --n N --k K "
            "[OPTION...]",
            "Predicts the time of a model's decode and prefill, or of one operation, and "
            "names\nits limit. MODEL is a GGUF file, a config.json, its folder, or a preset such "
            "as llama-3-8b.",
            options, T4_COUNT(options), .max_operands = 1},
        argc, argv);
    t4_error error;
    return cli_finish(run(&r, argv[0], &error), &error);
}
