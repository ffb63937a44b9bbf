/* The driver API's calls about modules, their kernels, and launches. */
#include "base/demangle.h"
#include "base/file.h"
#include "base/util.h"
#include "emu/libcuda/libcuda.h"

static drv_status load_file(drv_image **loaded, const char *path)
{
    t4_file file;
    DRV_REQUIRE(path, DRV_INVALID_VALUE);
    DRV_REQUIRE(t4_file_open(path, &file, NULL) == T4_OK, DRV_FILE_NOT_FOUND);
    char *code = calloc(file.size + 1, 1);
    if (code && file.size)
        memcpy(code, file.bytes, file.size);
    drv_status status = code ? t4_drv_load_image(loaded, code, file.size) : DRV_OUT_OF_MEMORY;
    t4_file_close(&file);
    free(code);
    return status;
}

/* The options that follow in some forms are the compiler's, and go unread. */
CU_FORWARD(cuModuleLoadData, CU_CONTEXT, t4_drv_load_image(loaded, code, SIZE_MAX),
           drv_image **loaded, const void *code);
CU_ALSO(cuModuleLoadData, cuModuleLoadDataEx);
CU_ALSO(cuModuleLoadData, cuModuleLoadFatBinary);
CU_FORWARD(cuLibraryLoadData, CU_DEVICE, t4_drv_load_image(loaded, code, SIZE_MAX),
           drv_image **loaded, const void *code);
CU_FORWARD(cuModuleLoad, CU_CONTEXT, load_file(loaded, path), drv_image **loaded, const char *path);
CU_FORWARD(cuLibraryLoadFromFile, CU_DEVICE, load_file(loaded, path), drv_image **loaded,
           const char *path);
CU_FORWARD(cuModuleUnload, CU_INIT, t4_drv_unload_image(gone), drv_image *gone);
CU_ALSO(cuModuleUnload, cuLibraryUnload);
CU_FORWARD(cuModuleGetFunction, CU_DEVICE, t4_drv_image_kernel(function, image, name),
           const void **function, drv_image *image, const char *name);
CU_ALSO(cuModuleGetFunction, cuLibraryGetKernel);
CU_FORWARD(cuModuleGetGlobal_v2, CU_DEVICE, t4_drv_image_variable(address, size, image, name),
           void **address, size_t *size, drv_image *image, const char *name);
CU_ALSO(cuModuleGetGlobal_v2, cuLibraryGetGlobal);
CU_ALSO(cuModuleGetGlobal_v2, cuLibraryGetManaged);
CU_FORWARD(cuLibraryGetModule, CU_DEVICE,
           t4_drv_find(DRV_IMAGE, library) ? CU_GIVE(module, library) : DRV_INVALID_HANDLE,
           void **module, void *library);
CU_FORWARD(cuKernelGetFunction, CU_DEVICE,
           t4_drv_find(DRV_KERNEL, kernel) ? CU_GIVE(function, kernel) : DRV_INVALID_HANDLE,
           void **function, void *kernel);
CU_FORWARD(cuModuleGetLoadingMode, CU_INIT, CU_GIVE(mode, 2 /* lazy */), int *mode);

static drv_status get_attribute(int *value, unsigned attribute, const void *function)
{
    drv_kernel *kernel;
    DRV_TRY(t4_drv_kernel(function, &kernel));
    const t4_emu_kernel *about = &kernel->description;
    /* In the order of CUfunction_attribute. The rest are about clusters. */
    const unsigned values[16] = {t4_drv_max_threads(kernel),
                                 about->shared_bytes,
                                 about->constant_bytes,
                                 about->local_bytes,
                                 kernel->registers,
                                 about->target,
                                 EMU_TARGET,
                                 0,
                                 kernel->max_dynamic_shared,
                                 kernel->carveout};
    DRV_REQUIRE(attribute < T4_COUNT(values), DRV_INVALID_VALUE);
    return CU_GIVE(value, (int)values[attribute]);
}

static drv_status get_name(const char **name, const void *function)
{
    const drv_kernel *kernel = t4_drv_find(DRV_KERNEL, function);
    return kernel ? CU_GIVE(name, kernel->name) : DRV_INVALID_HANDLE;
}

/* The largest block that keeps most threads on an SM. */
static drv_status suggest_block(int *grid, int *block, const void *function,
                                size_t (*shared_for)(int threads), size_t shared, int limit)
{
    drv_kernel *kernel;
    DRV_TRY(t4_drv_kernel(function, &kernel));
    DRV_REQUIRE(grid && block && limit >= 0, DRV_INVALID_VALUE);
    int most = (int)t4_min(t4_drv_max_threads(kernel), limit ? limit : T4_BLOCK_THREADS);
    *grid = *block = 0;
    for (int threads = most; threads > 0; threads = (threads - 1) / EMU_LANES * EMU_LANES) {
        int blocks = T4_SMS * t4_drv_blocks_per_sm(kernel, threads,
                                                   shared_for ? shared_for(threads) : shared);
        if (blocks * threads > *grid * *block) {
            *grid = blocks;
            *block = threads;
        }
    }
    return DRV_OK;
}

CU_FORWARD(cuFuncGetAttribute, CU_DEVICE, get_attribute(value, attribute, function), int *value,
           unsigned attribute, const void *function);
CU_ALSO(cuFuncGetAttribute, cuKernelGetAttribute);
CU_FORWARD(cuFuncSetAttribute, CU_DEVICE, t4_drv_set_kernel_attribute(function, attribute, value),
           const void *function, int attribute, int value);
CU_FORWARD(cuKernelSetAttribute, CU_DEVICE,
           CU_ON(device, t4_drv_set_kernel_attribute(kernel, attribute, value)), int attribute,
           int value, const void *kernel, int device);
CU_FORWARD(cuFuncGetName, CU_DEVICE, get_name(name, function), const char **name,
           const void *function);
CU_ALSO(cuFuncGetName, cuKernelGetName);
CU_FORWARD(cuFuncGetParamInfo, CU_DEVICE, t4_drv_param_info(function, index, offset, size),
           const void *function, size_t index, size_t *offset, size_t *size);
CU_ALSO(cuFuncGetParamInfo, cuKernelGetParamInfo);
CU_FORWARD(cuOccupancyMaxActiveBlocksPerMultiprocessor, CU_DEVICE,
           t4_drv_occupancy(blocks, function, threads, shared), int *blocks, const void *function,
           int threads, size_t shared);
CU_ALSO(cuOccupancyMaxActiveBlocksPerMultiprocessor,
        cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);
CU_FORWARD(cuOccupancyAvailableDynamicSMemPerBlock, CU_DEVICE,
           t4_drv_available_shared(bytes, function, blocks, threads), size_t *bytes,
           const void *function, int blocks, int threads);
CU_FORWARD(cuOccupancyMaxPotentialBlockSize, CU_DEVICE,
           suggest_block(grid, block, function, shared_for, shared, limit), int *grid, int *block,
           const void *function, size_t (*shared_for)(int), size_t shared, int limit);
CU_ALSO(cuOccupancyMaxPotentialBlockSize, cuOccupancyMaxPotentialBlockSizeWithFlags);

/* Hints about speed. */
CU_FORWARD(cuFuncSetCacheConfig, CU_DEVICE,
           t4_drv_find(DRV_KERNEL, function) ? DRV_OK : DRV_INVALID_HANDLE, const void *function);
CU_ALSO(cuFuncSetCacheConfig, cuKernelSetCacheConfig);
CU_ALSO(cuFuncSetCacheConfig, cuFuncSetSharedMemConfig);
CU_ALSO(cuFuncSetCacheConfig, cuFuncLoad);

/* `extra` lists keys and values, which give the arguments as one buffer. */
static drv_status unpack_arguments(drv_kernel_params *params)
{
    enum {
        BUFFER = 1,
        BUFFER_SIZE,
        MOST_ARGUMENTS = 1 << 15
    };
    static void *args[MOST_ARGUMENTS];
    void *values[BUFFER_SIZE + 1] = {0};
    for (void **pair = params->extra; *pair; pair += 2) {
        DRV_REQUIRE((uintptr_t)*pair <= BUFFER_SIZE, DRV_INVALID_VALUE);
        values[(uintptr_t)*pair] = pair[1];
    }
    drv_kernel *kernel;
    DRV_TRY(t4_drv_kernel(params->function, &kernel));
    const t4_emu_kernel *about = &kernel->description;
    DRV_REQUIRE(!params->args && about->param_count <= MOST_ARGUMENTS, DRV_INVALID_VALUE);
    size_t size = values[BUFFER] && values[BUFFER_SIZE] ? *(size_t *)values[BUFFER_SIZE] : 0;
    for (size_t i = 0; i < about->param_count; i++) {
        if (about->params[i].offset + about->params[i].size > size)
            return t4_drv_explain(
                DRV_INVALID_VALUE,
                "%s was not launched: argument %zu lies past the %zu bytes that were given",
                T4_SHOWN(kernel->name), i + 1, size);
        args[i] = (char *)values[BUFFER] + about->params[i].offset;
    }
    params->args = args;
    params->extra = NULL;
    return DRV_OK;
}

drv_status t4_cu_make_launch(const drv_kernel_params *params, bool cooperative, drv_work *work)
{
    DRV_REQUIRE(params, DRV_INVALID_VALUE);
    drv_kernel_params unpacked = *params;
    if (params->extra)
        DRV_TRY(unpack_arguments(&unpacked));
    return t4_drv_make_launch(&unpacked, cooperative, work);
}

static drv_status launch(drv_kernel_params params, bool cooperative, void *stream)
{
    drv_work work;
    DRV_TRY(t4_cu_make_launch(&params, cooperative, &work));
    return t4_drv_submit(stream, &work);
}

/* CUlaunchConfig */
typedef struct launch_config {
    drv_dim3 grid, block;
    unsigned shared_bytes;
    void *stream;
    const drv_launch_attribute *attributes;
    unsigned attribute_count;
} launch_config;

static drv_status launch_as(const launch_config *config, const void *function, void **args,
                            void **extra)
{
    bool cooperative;
    DRV_REQUIRE(config, DRV_INVALID_VALUE);
    DRV_TRY(t4_drv_read_attributes(config->attributes, config->attribute_count, &cooperative));
    return launch((drv_kernel_params){function, config->grid, config->block, config->shared_bytes,
                                      args, extra},
                  cooperative, config->stream);
}

#define LAUNCH                                                                                     \
    const void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,     \
        unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **args
#define PARAMS(extra)                                                                              \
    (drv_kernel_params)                                                                            \
    {                                                                                              \
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, args, extra \
    }

CU_FORWARD(cuLaunchKernel, CU_PLACE, launch(PARAMS(extra), false, stream), LAUNCH, void **extra);
CU_FORWARD(cuLaunchCooperativeKernel, CU_PLACE, launch(PARAMS(NULL), true, stream), LAUNCH);
CU_FORWARD(cuLaunchKernelEx, CU_PLACE, launch_as(config, function, args, extra),
           const launch_config *config, const void *function, void **args, void **extra);
