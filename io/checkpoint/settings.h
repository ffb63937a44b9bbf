/* What a checkpoint's config files claim about its quantisation. Readers hold tensors to it. */
#ifndef T4_IO_CHECKPOINT_SETTINGS_H
#define T4_IO_CHECKPOINT_SETTINGS_H

#include "base/json.h"

typedef enum t4_claim {
    T4_UNSTATED,
    T4_NO,
    T4_YES
} t4_claim;

typedef enum t4_method {
    T4_METHOD_UNSTATED,
    T4_METHOD_GPTQ,
    T4_METHOD_AWQ,
    T4_METHOD_COMPRESSED,
    T4_METHOD_FP8,
    T4_METHOD_BNB,
    T4_METHOD_T4TWIN,
    T4_METHOD_MODELOPT,
    T4_METHOD_MXFP4, /* gpt-oss */
} t4_method;

/* Orders releases. A development build comes just before the release whose number it has. */
#define T4_RELEASE(major, minor, patch) (2 * (((major)*INT64_C(1000) + (minor)) * 1000 + (patch)))

enum {
    T4_WHOLE = -1, /* as a group's length: all that there is */
    T4_MAX_SCHEMES = 64,
    T4_SAVED_VERSION = 1 /* of what the Python package saves */
};

/* One way in which layers are quantised. Zero is "unstated" throughout. */
typedef struct t4_scheme {
    int64_t bits;
    int64_t group_size; /* inputs that share a scale */
    int64_t group_rows; /* outputs that share a scale */
    t4_claim symmetric;
    t4_claim act_order;
    t4_claim floating;
    t4_claim divides; /* W is code / weight_scale_inv, not their product */
} t4_scheme;

typedef struct t4_settings {
    t4_method method;
    char method_name[32];
    t4_error refusal; /* a status other than T4_OK: why no quantised layer can be read */
    /* A layer must fit one of these. Configs pick it by Python regular expressions and class
     * names, which cannot be evaluated here, so the tensors must tell the schemes apart. */
    t4_scheme schemes[T4_MAX_SCHEMES];
    int scheme_count;
    bool gptq_v2;
    int64_t gptqmodel;      /* the T4_RELEASE of GPTQModel that wrote it, or 0 */
    t4_claim dense_packing; /* compressed-tensors 0.18 or later */
    t4_claim nf4;
    t4_claim nested;
    int64_t hidden_size;
    int64_t intermediate_size;
    json_t *warnings; /* an array of strings, or NULL */
} t4_settings;

/* The quantisation section of a config.json, or NULL. */
json_t *t4_settings_section(const json_t *model_config);

/* A quantization_config, or NULL, with the name of the file that it is in. */
typedef struct t4_config {
    json_t *object;
    const char *file;
} t4_config;

enum {
    T4_MODELOPT_CONFIG = 2,
    T4_SIDE_CONFIGS
};

/* Fills in `sides`, which start as zeros. Release their objects whatever the outcome. */
t4_status t4_side_configs_read(const char *folder, t4_config sides[T4_SIDE_CONFIGS],
                               t4_error *error);

/* `sides` are the files that the quantiser left beside config.json, which may be NULL too. What is
 * wrong goes to `refusal`, so that the checkpoint can still be listed. */
void t4_settings_read(const json_t *model_config, const t4_config sides[T4_SIDE_CONFIGS],
                      t4_settings *settings);

/* The first refusal is the one that is kept. A warning is kept once. */
void t4_settings_refuse(t4_settings *settings, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void t4_settings_warn(t4_settings *settings, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
