/* Kernel launches. */
#include "base/demangle.h"
#include "emu/driver/work.h"

static bool fits(drv_dim3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x && size.x <= x && size.y && size.y <= y && size.z && size.z <= z;
}

static drv_status check_shape(const drv_kernel *kernel, const drv_kernel_params *p,
                              bool cooperative)
{
    drv_dim3 grid = p->grid, block = p->block;
    unsigned threads = block.x * block.y * block.z;
    if (!fits(grid, INT32_MAX, 65535, 65535) || !fits(block, 1024, 1024, 64) ||
        threads > T4_BLOCK_THREADS)
        return t4_drv_explain(DRV_INVALID_CONFIGURATION,
                              "%s was not launched: a T4 takes no grid of %u,%u,%u blocks of "
                              "%u,%u,%u threads",
                              T4_SHOWN(kernel->name), grid.x, grid.y, grid.z, block.x, block.y,
                              block.z);
    if (threads > t4_drv_max_threads(kernel))
        return t4_drv_explain(
            threads > kernel->description.max_threads ? DRV_INVALID_VALUE
                                                      : DRV_LAUNCH_OUT_OF_RESOURCES,
            "%s was not launched: its launch bounds and %u registers allow %u "
            "threads in a block, not %u",
            T4_SHOWN(kernel->name), kernel->registers, t4_drv_max_threads(kernel), threads);
    if (p->shared_bytes > (unsigned)kernel->max_dynamic_shared)
        return t4_drv_explain(DRV_INVALID_VALUE,
                              "%s was not launched: it may have %d bytes of dynamic shared memory, "
                              "not %u; see cudaFuncSetAttribute",
                              T4_SHOWN(kernel->name), kernel->max_dynamic_shared, p->shared_bytes);
    unsigned resident = T4_SMS * t4_drv_blocks_per_sm(kernel, threads, p->shared_bytes);
    if (cooperative && (uint64_t)grid.x * grid.y * grid.z > resident)
        return t4_drv_explain(DRV_COOPERATIVE_LAUNCH_TOO_LARGE,
                              "%s was not launched: a T4 holds %u of its blocks at once",
                              T4_SHOWN(kernel->name), resident);
    return DRV_OK;
}

/* The other attributes concern only speed and overlap. */
drv_status t4_drv_read_attributes(const drv_launch_attribute *attributes, unsigned count,
                                  bool *cooperative)
{
    enum {
        COOPERATIVE = 2, /* two of CUlaunchAttributeID */
        CLUSTER_SHAPE = 4
    };
    DRV_REQUIRE(attributes || !count, DRV_INVALID_VALUE);
    *cooperative = false;
    for (unsigned i = 0; i < count; i++) {
        const int *value = attributes[i].value;
        *cooperative |= attributes[i].id == COOPERATIVE && *value;
        if (attributes[i].id == CLUSTER_SHAPE && (value[0] > 1 || value[1] > 1 || value[2] > 1))
            return t4_drv_explain(DRV_INVALID_VALUE, "a T4 has no clusters of blocks");
    }
    return DRV_OK;
}

drv_status t4_drv_make_launch(const drv_kernel_params *params, bool cooperative, drv_work *work)
{
    drv_kernel *kernel;
    DRV_REQUIRE(params, DRV_INVALID_VALUE);
    DRV_TRY(t4_drv_kernel(params->function, &kernel));
    DRV_TRY(check_shape(kernel, params, cooperative));
    size_t count = kernel->description.param_count;
    for (size_t i = 0; i < count; i++)
        DRV_REQUIRE(params->args && params->args[i], DRV_INVALID_VALUE);
    *work = (drv_work){DRV_LAUNCH, .launch = {*params, count, cooperative}};
    return DRV_OK;
}

drv_status t4_drv_run_launch(const drv_launch *launch, const drv_place *place)
{
    const drv_kernel_params *p = &launch->params;
    drv_kernel *kernel;
    DRV_TRY(t4_drv_kernel(p->function, &kernel));
    t4_emu_launch request = {.kernel = kernel->name,
                             .grid = {p->grid.x, p->grid.y, p->grid.z},
                             .block = {p->block.x, p->block.y, p->block.z},
                             .shared_bytes = p->shared_bytes,
                             .args = (const void *const *)p->args,
                             .arg_count = launch->arg_count,
                             .cooperative = launch->cooperative};
    t4_error error;
    t4_status status = t4_emu_run(t4_drv_emu, kernel->loaded, &request, &error);
    if (status == T4_ERR_FAULT)
        t4_drv_kernel_failed(&error, place);
    else if (status == T4_ERR_MEMORY)
        return t4_drv_refuse(DRV_OUT_OF_MEMORY, "%s", error.message);
    else if (status != T4_OK)
        return t4_drv_explain(DRV_INVALID_VALUE, "%s", error.message);
    return DRV_OK;
}
