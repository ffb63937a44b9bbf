#include "lib/matmul/dispatch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"
#include "ref/formats.h"

static const char *const path_names[] = {"auto", "simt", "mma"};

const char *t4_matmul_path_name(t4_path path)
{
    return (size_t)path < T4_COUNT(path_names) ? path_names[path] : "unknown";
}

t4_status t4_matmul_path_parse(const char *name, t4_path *path, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("path", name, path_names, T4_COUNT(path_names), &index, error));
    *path = (t4_path)index;
    return T4_OK;
}

/* Modelled, since no T4 has run `t4 bench --calibrate` yet. One row on the SIMT path takes about
 * as long to issue as its weights take to arrive, so that path wins only where it saves the MMA
 * path's staging launch (bf16) or its three passes over the weights (f32). */
static const t4_dispatch turing = {{
    {{0, 0, 0, 0}, {1, 1, 0, 0}, {4, 4, 4, 4}},
    {{0, 0, 0, 0}, {1, 1, 0, 0}, {4, 4, 4, 4}},
}};

/* From `t4 bench --calibrate` on an H100. */
static const t4_dispatch hopper = {{
    {{0, 0, 0, 0}, {1, 0, 0, 0}, {4, 4, 4, 4}},
    {{1, 1, 1, 1}, {1, 1, 1, 1}, {4, 4, 4, 4}},
}};

t4_path t4_choose_path(const t4_target *target, t4_format format, int64_t n,
                       const t4_matmul_options *options, char *why, size_t why_size)
{
    if (options->path != T4_PATH_AUTO || options->batch_invariant) {
        t4_path path = options->path == T4_PATH_AUTO ? T4_PATH_MMA : options->path;
        if (why)
            snprintf(why, why_size, "%s, %s.", t4_matmul_path_name(path),
                     path == options->path ? "as asked"
                                           : "since a batch-invariant call cannot choose by M");
        return path;
    }
    bool is_hopper = target->arch == T4_ARCH_HOPPER;
    const t4_dispatch *table = target->dispatch ? target->dispatch : is_hopper ? &hopper : &turing;
    int64_t tiles = t4_ceil_div(n, 32);
    int waves = 0;
    while (waves < T4_WAVE_CLASSES - 1 && tiles > (int64_t)target->sms << waves)
        waves++;
    bool computed = t4_formats[format].codes == T4_CODES_TABLE;
    int limit = table->simt_up_to[computed ? T4_WEIGHTS_COMPUTED : T4_WEIGHTS_SCALED]
                                 [options->x_dtype][waves];
    t4_path path = options->m <= limit && limit ? T4_PATH_SIMT : T4_PATH_MMA;
    if (why)
        snprintf(why, why_size,
                 "%s: M is %" PRId64 ", and for %s weights, %s x and %.2f waves (%" PRId64
                 " tiles on %d SMs) the %s table takes simt up to M = %d.",
                 t4_matmul_path_name(path), options->m, t4_format_name(format),
                 t4_dtype_name(options->x_dtype), (double)tiles / target->sms, tiles, target->sms,
                 target->dispatch ? "loaded"
                 : is_hopper      ? "hopper"
                                  : "turing",
                 limit);
    return path;
}
