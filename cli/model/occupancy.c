#include "cli/model/model.h"

typedef struct request {
    const char *threads, *registers, *shared, *device;
    bool json;
} request;

static t4_status run(const request *r, t4_error *error)
{
    static const char *const resources[T4_RESOURCES] = {"warps", "registers", "shared memory",
                                                        "blocks"};
    uint64_t threads, registers, shared;
    t4_profile profile;
    t4_occupancy occupancy;
    if (!r->threads || !r->registers)
        return T4_BAD_INPUT(error,
                            "give --threads and --registers; `ptxas -v` prints the registers");
    T4_TRY(cli_parse_number("--threads", r->threads, 1, 1024, &threads, error));
    T4_TRY(cli_parse_number("--registers", r->registers, 0, 255, &registers, error));
    T4_TRY(cli_parse_number("--shared", r->shared, 0, 1 << 30, &shared, error));
    T4_TRY(t4_profile_load(r->device, &profile, error));
    T4_TRY(
        t4_model_occupancy(&profile, (int)threads, (int)registers, (int)shared, &occupancy, error));
    double share = (double)occupancy.warps / profile.sm_warps;
    json_t *limits = json_array();
    for (int i = 0; i < T4_RESOURCES; i++)
        if (occupancy.blocks_by[i] == occupancy.blocks)
            json_array_append_new(limits, json_string(resources[i]));
    if (r->json)
        return cli_model_print_json(
            json_pack("{ss si si sf so}", "device", profile.name, "blocks_per_sm", occupancy.blocks,
                      "warps_per_sm", occupancy.warps, "occupancy", share, "limited_by", limits),
            error);
    printf("%s: %d block(s) an SM, %d of %d warps (%.0f%%), limited by", profile.name,
           occupancy.blocks, occupancy.warps, profile.sm_warps, 100 * share);
    for (size_t i = 0; i < json_array_size(limits); i++)
        printf("%s %s", i ? " and" : "", json_string_value(json_array_get(limits, i)));
    puts(occupancy.blocks ? "" : ". It cannot be launched");
    json_decref(limits);
    return T4_OK;
}

int cli_model_occupancy(int argc, char **argv)
{
    request r = {.shared = "0", .device = "t4"};
    const cli_option options[] = {
        {"--threads", "N", "in a block", .value = &r.threads},
        {"--registers", "N", "of a thread", .value = &r.registers},
        {"--shared", "BYTES", "of a block, static and dynamic (default 0)", .value = &r.shared},
        CLI_DEVICE_OPTION(&r.device),
        CLI_JSON_OPTION(&r.json)};
    cli_parse(&(cli_syntax){"t4 model occupancy --threads N --registers N [OPTION...]",
                            "Gives the blocks that an SM holds, and the resource that limits them.",
                            options, .option_count = T4_COUNT(options)},
              argc, argv);
    t4_error error;
    return cli_finish(run(&r, &error), &error);
}
