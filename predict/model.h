/* What the models' files share. */
#ifndef T4_PREDICT_MODEL_H
#define T4_PREDICT_MODEL_H

#include <math.h>

#include "base/error.h"
#include "base/util.h"
#include "io/checkpoint/settings.h"
#include "t4twin/attention.h"
#include "t4twin/checkpoint.h"
#include "t4twin/model.h"
#include "t4twin/weights.h"

#define T4_MODEL_MAX_SIZE (INT64_C(1) << 24)

typedef enum t4_constant {
#define T4_CONSTANT(id, name, class_of, start, shipped) T4_##id,
#include "predict/constants.def"
#undef T4_CONSTANT
} t4_constant;

/* The shipped values, by t4_constant. */
extern const double t4_model_constants[T4_MODEL_CONSTANTS];

typedef struct t4_machine {
    const t4_profile *profile;
    const double *constants;
} t4_machine;

/* The data sheet of the card that the driver calls this, if there is one. */
bool t4_profile_of_card(const char *device_name, t4_profile *profile);

/* What a million units of a kernel's work cost one SM, by the replay of its machine code with DRAM
 * to itself. A unit is a FLOP of mma, or if there is none, any FLOP. */
typedef struct t4_kernel_cost {
    const char *kernel;
    double cycles, lane_ops, picojoules;
} t4_kernel_cost;

#define T4_COST_UNITS 1e6

/* From costs.def; NULL if it has no row. */
const t4_kernel_cost *t4_kernel_cost_of(const char *kernel);

/* What a call asks of the card. */
typedef struct t4_work {
    double read_bytes, written_bytes;
    double flops;     /* the useful ones */
    double mma_flops; /* as issued, padding included; an s8 operation counts half */
    double lane_ops;  /* other instructions, by the lane, that the kernel's cost leaves out */
    double busy_us;   /* of issue at the boost clock, were it spread evenly over the SMs */
    double fill;      /* the share of the waves' places that have work */
    double launches;
    double
        overlap; /* the norm that joins memory and issue time; 0 for 2, which suits our kernels */
    double read_loss; /* the share of the read bandwidth that goes unused */
    double padding;   /* where there is no mma: idle FLOPs for each useful one */
    char kernel[64];  /* its name in costs.def */
    double joules;    /* of the SMs, at the lowest voltage; 0 unless the replay gives them */
} t4_work;

static inline double t4_work_units(const t4_work *work)
{
    return work->mma_flops > 0 ? work->mma_flops : work->flops * (1 + work->padding);
}

/* Gives a packed product the name under which costs.def has it. */
struct t4_tiling;
void t4_name_tiling(t4_work *work, t4_format format, bool backward, const struct t4_tiling *tiling,
                    int64_t rows);

/* Sets busy_us and joules, for one of our kernels. */
void t4_price_work(const t4_profile *profile, t4_work *work);

/* The same for t4_attention_work's, whose own count of instructions serves where there is no row.
 */
void t4_price_attention(const t4_profile *profile, const t4_attention_args *args, t4_work *work);

t4_status t4_work_of(const t4_machine *machine, const t4_model_call *call, t4_work *work,
                     t4_error *error);
t4_estimate t4_time_work(const t4_machine *machine, const t4_work *work);
t4_status t4_time_step(const t4_machine *machine, const t4_llm *llm, const t4_llm_step *step,
                       t4_estimate *estimate, t4_error *error);

t4_status t4_llm_check(const t4_llm *llm, t4_error *error);

/* Reads the name of t4_vram_options.weights. `kernel_format` is that without "-nested". */
t4_status t4_weights_parse(const char *name, const char **kernel_format, double *bytes,
                           t4_error *error);

/* Those of a matrix once it is packed. */
double t4_padded_weights(int64_t n, int64_t k);

/* Whether a name of t4_vram_options.weights is a format's, and not a float type's. */
bool t4_weights_are_quantised(const char *name);

/* Whether that name, or NULL, leaves the model as its checkpoint has it. */
bool t4_llm_is_own(const t4_llm *llm, const char *chosen);

/* The format of q, k, v and o under that choice. */
const char *t4_llm_attention_format(const t4_llm *llm, const char *chosen);

/* What the sizes give; and that, unless the tensors were counted. */
t4_llm_weights t4_llm_weights_by_sizes(const t4_llm *llm);
t4_llm_weights t4_llm_weights_of(const t4_llm *llm);

/* A GGUF file, a config.json, or its folder. */
t4_status t4_llm_read(const char *path, t4_llm *llm, t4_error *error);

/* `*config` is for the caller to release, whatever the outcome. */
t4_status t4_gguf_config(const t4_checkpoint *file, json_t **config, t4_error *error);

/* Whether a config's value is anything but absent, null, false, zero or empty. */
bool t4_config_is_set(const json_t *value);

/* Each says how the weights are stored, to a model that has its sizes. */
t4_status t4_llm_read_format(const json_t *config, const t4_config sides[T4_SIDE_CONFIGS],
                             t4_llm *llm, t4_error *error);
t4_status t4_llm_count_tensors(const t4_checkpoint *checkpoint, bool is_known, t4_llm *llm,
                               t4_error *error);

#define T4_NEEDS_TENSORS "; give the folder with its .safetensors files, whose headers tell"

/* Whether the family that a checkpoint's name belongs to ties its head, at this width. */
bool t4_llm_name_is_tied(const char *name, int64_t hidden);

typedef struct t4_projection {
    int64_t n, k;
    bool is_expert, is_q_or_v;
} t4_projection;

enum {
    T4_PROJECTIONS = 7
};

/* A layer's matrices; returns how many. */
int t4_llm_projections(const t4_llm *llm, t4_projection projections[T4_PROJECTIONS]);

/* Leaves the largest batch and context at 0. */
t4_status t4_count_vram(const double *constants, const t4_llm *llm, const t4_vram_options *options,
                        t4_vram_budget *budget, t4_error *error);

/* Adds a row with no figures yet, and returns it; NULL without memory. */
t4_model_row *t4_table_add(t4_model_table *table, const char *id);

/* Adds to a table that has its profile. */
t4_status t4_table_parse_csv(const char *name, const uint8_t *bytes, size_t size, bool compare,
                             t4_model_table *table, t4_error *error);

#endif
