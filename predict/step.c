/* One step of a whole transformer: its projections, attention and small kernels, one after another.
 */
#include <string.h>

#include "base/environment.h"
#include "lib/check.h"
#include "lib/matmul/int8.h"
#include "lib/op.h"
#include "predict/attention.h"
#include "t4twin/matmul.h"

typedef struct tally {
    t4_estimate sum; /* whose clock and watts are weighted by time until the end */
    double us_by_limit[T4_LIMITS];
} tally;

static void add(tally *to, t4_estimate part, double times)
{
    double us = part.us * times;
    to->sum.us += us;
    to->sum.sm_mhz += part.sm_mhz * us;
    to->sum.watts += part.watts * us;
    to->sum.bytes += part.bytes * times;
    to->sum.flops += part.flops * times;
    to->us_by_limit[part.limit] += us;
}

static t4_status add_call(const t4_machine *machine, t4_model_call call, double times, tally *to,
                          t4_error *error)
{
    t4_work work;
    T4_TRY(t4_work_of(machine, &call, &work, error));
    add(to, t4_time_work(machine, &work), times);
    return T4_OK;
}

static int64_t tokens_of(const t4_llm_step *step)
{
    return step->batch * (step->prefill ? step->context : 1);
}

/* The keys that a query of the last position sees. */
static int64_t keys_seen(const t4_llm *llm, const t4_llm_step *step, bool slides)
{
    return slides ? t4_min(step->context, llm->window) : step->context;
}

static double layers_that(const t4_llm *llm, bool slide)
{
    return (double)(slide ? llm->sliding_layers : llm->layers - llm->sliding_layers);
}

static t4_work attention(const t4_machine *machine, const t4_llm *llm, const t4_llm_step *step,
                         bool slides)
{
    double context = (double)step->context, keys = (double)keys_seen(llm, step, slides),
           share = fmin(1, machine->constants[T4_KV_SHARE]);
    double cached = (double)step->batch * (step->prefill ? context : keys),
           pairs = (double)step->batch * keys * (step->prefill ? context - keys / 2 : 1);
    double flops = 4 * pairs * (double)(llm->heads * llm->head_dim),
           bytes = 4 * cached * (double)(llm->kv_heads * llm->head_dim);
    return (t4_work){bytes,
                     0,
                     flops,
                     flops,
                     .busy_us = 1e6 * flops / machine->profile->dense_f16 / share,
                     .fill = 1,
                     .read_loss = 1 - share};
}

/* Tokens choose their experts evenly and independently. */
static double experts_used(const t4_llm *llm, int64_t tokens)
{
    double experts = (double)llm->experts;
    return experts * (1 - pow(1 - (double)llm->active_experts / experts, (double)tokens));
}

/* What the kernels of each part of a model take: a format, or a float type. */
typedef struct formats {
    const char *attention, *mlp, *head;
} formats;

static t4_model_call library_product(const char *format, int64_t m, int64_t n, int64_t k)
{
    return (t4_model_call){t4_weights_are_quantised(format) ? "matmul" : "gemm", format, m, n, k};
}

static t4_model_call our_product(const char *format, int64_t m, int64_t n, int64_t k)
{
    return t4_weights_are_quantised(format)
               ? (t4_model_call){"matmul", format, m, n, k}
               : (t4_model_call){"dense_matmul", "forward_f16", m, n, k};
}

static t4_model_call projection(const t4_llm_step *step, const char *format, int64_t m, int64_t n,
                                int64_t k)
{
    return step->int8_activations ? (t4_model_call){"matmul_int8", format, m, n, k}
                                  : our_product(format, m, n, k);
}

/* Attention and the small kernels are as llama.cpp's. */
static t4_status add_other_step(const t4_machine *machine, const t4_llm *llm,
                                const t4_llm_step *step, const formats *held, tally *all,
                                t4_error *error)
{
    int64_t tokens = tokens_of(step);
    const double *c = machine->constants;
    double layers = (double)llm->layers, used = experts_used(llm, tokens);
    int64_t expert_tokens = llround((double)(tokens * llm->active_experts) / used);
    t4_projection matrices[T4_PROJECTIONS];
    for (int i = t4_llm_projections(llm, matrices); i-- > 0;) {
        bool routed = matrices[i].is_expert;
        t4_model_call call =
            library_product(routed ? held->mlp : held->attention, routed ? expert_tokens : tokens,
                            matrices[i].n, matrices[i].k);
        T4_TRY(add_call(machine, call, layers * (routed ? used : 1), all, error));
    }
    T4_TRY(add_call(machine, library_product(held->head, step->batch, llm->vocab, llm->hidden), 1,
                    all, error));
    for (int slides = 0; slides <= (llm->sliding_layers > 0); slides++) {
        t4_work attend = attention(machine, llm, step, slides);
        add(all, t4_time_work(machine, &attend), layers_that(llm, slides));
    }
    double moved = c[T4_ACTIVATION_PASSES] * (double)tokens *
                   (double)(llm->hidden + llm->ffn * llm->active_experts);
    t4_work small = {moved, moved, .fill = 1,
                     .launches = c[T4_LAYER_GAPS] / machine->profile->launch_us};
    add(all, t4_time_work(machine, &small), layers);
    return T4_OK;
}

typedef struct launches {
    t4_model_call call;
    double times; /* in a layer */
} launches;

static t4_status add_layers(const t4_machine *machine, const t4_llm *llm, const launches *list,
                            size_t count, tally *all, t4_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (list[i].times > 0)
            T4_TRY(
                add_call(machine, list[i].call, (double)llm->layers * list[i].times, all, error));
    return T4_OK;
}

/* A pass that reads so many f16 twice, and writes them once. */
static t4_model_call pass_over(int64_t count)
{
    return (t4_model_call){"saxpy", NULL, 1, t4_min(t4_ceil_div(count, 2), INT64_C(1) << 40), 1};
}

static t4_status add_our_attention(const t4_machine *machine, const t4_llm *llm,
                                   const t4_llm_step *step, const char *format, tally *all,
                                   t4_error *error)
{
    int64_t tokens = tokens_of(step);
    int64_t h = llm->hidden, q = llm->heads * llm->head_dim, kv = llm->kv_heads * llm->head_dim;
    double joined =
        tokens <= T4_JOINED_MAX_M && t4_weights_are_quantised(format) && !step->int8_activations;
    const launches list[] = {
        {{"rmsnorm", NULL, tokens, 0, h}, 1},
        {{"joined_matmul", format, tokens, q + 2 * kv, h}, joined},
        {projection(step, format, tokens, q, h), 1 - joined},
        {projection(step, format, tokens, kv, h), 2 * (1 - joined)},
        {{"rope", NULL, tokens, llm->heads, llm->head_dim}, 1},
        {projection(step, format, tokens, h, q), 1},
        {pass_over(tokens * h), 1}, /* the residual */
    };
    for (int slides = 0; slides <= (llm->sliding_layers > 0); slides++) {
        t4_attention_args args = {
            step->batch,          llm->heads,
            llm->kv_heads,        llm->head_dim <= 64 ? 64 : t4_round_up(llm->head_dim, 128),
            tokens / step->batch, .keys = step->context,
            .dtype = T4_F16,      .window = slides ? llm->window : 0};
        t4_work attend = t4_attention_work(&args, machine->profile->sms);
        t4_price_attention(machine->profile, &args, &attend);
        add(all, t4_time_work(machine, &attend), layers_that(llm, slides));
    }
    return add_layers(machine, llm, list, T4_COUNT(list), all, error);
}

static t4_status add_our_mlp(const t4_machine *machine, const t4_llm *llm, const t4_llm_step *step,
                             const char *format, tally *all, t4_error *error)
{
    int64_t tokens = tokens_of(step), h = llm->hidden;
    double few = tokens <= T4_JOINED_MAX_M && !step->int8_activations;
    double paired = few * (t4_op_format(&t4_op_norm_gate_up, format) >= 0);
    const launches list[] = {
        {{"rmsnorm", NULL, tokens, 0, h}, 1 - paired},
        {{"norm_gate_up", format, tokens, llm->ffn, h}, paired},
        {{"joined_matmul", format, tokens, 2 * llm->ffn, h}, few - paired},
        {projection(step, format, tokens, llm->ffn, h), 2 * (1 - few)},
        {{"swiglu", NULL, tokens, 0, llm->ffn}, 1 - paired},
        {projection(step, format, tokens, h, llm->ffn), 1},
        {pass_over(tokens * h),
         tokens > 1 || step->int8_activations}, /* one row's residual rides in the bias */
    };
    return add_layers(machine, llm, list, T4_COUNT(list), all, error);
}

/* A grouped product is one launch over the rows of all the experts in use. */
static t4_status add_our_experts(const t4_machine *machine, const t4_llm *llm, int64_t tokens,
                                 const char *format, tally *all, t4_error *error)
{
    int64_t h = llm->hidden, f = llm->ffn, choices = tokens * llm->active_experts;
    int64_t used = llround(experts_used(llm, tokens)), rows = t4_ceil_div(choices, used);
    T4_TRY(t4_check_range("the outputs of the experts in use", used * t4_max(2 * f, h), 1,
                          T4_MODEL_MAX_SIZE, error));
    const launches list[] = {
        {{"rmsnorm", NULL, tokens, 0, h}, 1},
        {our_product("f16", tokens, llm->experts, h), 1},
        /* The choice, its softmax and a cast; then, for each product of several tokens, a sort. */
        {pass_over(tokens * llm->experts), 3 + 2 * (tokens > 1)},
        {pass_over(t4_ceil_div(choices * (h + f), 3)),
         2 * (tokens > 1)}, /* bringing the rows together */
        {{"matmul", format, rows, used * 2 * f, h}, 1},
        {pass_over(choices * f), 1}, /* the gate */
        {{"matmul", format, rows, used * h, f}, 1},
        {pass_over(t4_ceil_div((choices + tokens) * h, 3)), 1}, /* the sum of the choices */
        {pass_over(tokens * h), 1},
    };
    return add_layers(machine, llm, list, T4_COUNT(list), all, error);
}

/* The launches of python/t4twin/blocks.py and mixture.py, in f16. */
static t4_status add_our_step(const t4_machine *machine, const t4_llm *llm, const t4_llm_step *step,
                              const formats *held, tally *all, t4_error *error)
{
    int64_t tokens = tokens_of(step), h = llm->hidden;
    T4_TRY(add_our_attention(machine, llm, step, held->attention, all, error));
    T4_TRY(llm->experts > 1 ? add_our_experts(machine, llm, tokens, held->mlp, all, error)
                            : add_our_mlp(machine, llm, step, held->mlp, all, error));
    T4_TRY(add_call(machine, (t4_model_call){"rmsnorm", NULL, tokens, 0, h}, 1, all, error));
    return add_call(machine, our_product(held->head, step->batch, llm->vocab, h), 1, all, error);
}

static t4_status read_formats(const t4_llm *llm, const char *chosen, formats *held, t4_error *error)
{
    bool has_own_head = t4_llm_is_own(llm, chosen) && *llm->head_format;
    double bytes;
    T4_TRY(t4_weights_parse(t4_llm_format(llm, chosen), &held->mlp, &bytes, error));
    T4_TRY(t4_weights_parse(t4_llm_attention_format(llm, chosen), &held->attention, &bytes, error));
    const char *floats = t4_weights_are_quantised(held->mlp) ? "f16" : held->mlp;
    return t4_weights_parse(has_own_head ? llm->head_format : floats, &held->head, &bytes, error);
}

t4_status t4_time_step(const t4_machine *machine, const t4_llm *llm, const t4_llm_step *step,
                       t4_estimate *estimate, t4_error *error)
{
    T4_TRY(t4_llm_check(llm, error));
    T4_TRY(t4_check_range("the batch", step->batch, 1, T4_MODEL_MAX_SIZE, error));
    T4_TRY(t4_check_range("the context", step->context, 1, T4_MODEL_MAX_SIZE, error));
    int64_t tokens = tokens_of(step);
    T4_TRY(t4_check_range("the tokens of a step", tokens, 1, T4_MODEL_MAX_SIZE, error));
    if (llm->is_irregular)
        return T4_BAD_INPUT(error,
                            "%s has an unknown architecture, and other matrices than a Llama of "
                            "its sizes; only its memory is modelled",
                            llm->name);
    formats held;
    T4_TRY(read_formats(llm, step->weights, &held, error));
    tally all = {0};
    bool is_ours = !llm->is_foreign && llm->gated && llm->head_dim <= 256 &&
                   llm->heads % llm->kv_heads == 0 && llm->heads <= 1024 &&
                   t4_weights_are_quantised(held.mlp);
    if (step->int8_activations)
        T4_TRY(t4_int8_check_format(held.mlp, error));
    if (step->int8_activations && (!is_ours || llm->experts > 1))
        return T4_BAD_INPUT(
            error, "int8 activations need a model that runs on our kernels, without experts");
    T4_TRY((is_ours ? add_our_step : add_other_step)(machine, llm, step, &held, &all, error));
    *estimate = all.sum;
    estimate->sm_mhz /= estimate->us;
    estimate->watts /= estimate->us;
    for (t4_limit limit = 0; limit < T4_LIMITS; limit++)
        if (all.us_by_limit[limit] > all.us_by_limit[estimate->limit])
            estimate->limit = limit;
    return T4_OK;
}

t4_status t4_model_step(const t4_profile *profile, const t4_llm *llm, const t4_llm_step *step,
                        t4_estimate *estimate, t4_error *error)
{
    T4_DEFAULT_ENVIRONMENT();
    return t4_time_step(&(t4_machine){profile, t4_model_constants}, llm, step, estimate, error);
}
