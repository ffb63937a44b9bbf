/* The runtime's calls, one area to a function. */
#include <thread>
#include <vector>

#include "expect.h"

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total = 5;
__managed__ int shared_count = 7;

__global__ void add(int *x, int n, int amount)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] += amount;
}

struct Affine {
    char tag;
    double scale;
    short offset;
};

__global__ void apply(Affine f, char step, double *out)
{
    *out = f.tag * f.scale + f.offset + step;
}

__global__ void weigh()
{
    atomicAdd(&total, weights[threadIdx.x]);
    atomicAdd(&shared_count, 1);
}

__global__ void __launch_bounds__(128) reverse(int *x, int words)
{
    extern __shared__ int staged[];
    staged[words - 1 - threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = staged[words - blockDim.x + threadIdx.x];
}

__global__ void borrow(size_t bytes, int *got)
{
    char *block = (char *)malloc(bytes);
    *got = block != nullptr;
    free(block);
}

static int *zeros(int n)
{
    int *x;
    OK(cudaMalloc(&x, n * sizeof *x));
    OK(cudaMemset(x, 0, n * sizeof *x));
    return x;
}

static void properties()
{
    cudaDeviceProp p;
    OK(cudaGetDeviceProperties(&p, 0));
    const struct {
        cudaDeviceAttr attribute;
        size_t field, on_a_t4;
    } rows[] = {
        {cudaDevAttrComputeCapabilityMinor, (size_t)p.minor, 5},
        {cudaDevAttrMultiProcessorCount, (size_t)p.multiProcessorCount, 40},
        {cudaDevAttrMaxGridDimY, (size_t)p.maxGridSize[1], 65535},
        {cudaDevAttrL2CacheSize, (size_t)p.l2CacheSize, 4 << 20},
        {cudaDevAttrMaxThreadsPerMultiProcessor, (size_t)p.maxThreadsPerMultiProcessor, 1024},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin, 65536},
        {cudaDevAttrMaxBlocksPerMultiprocessor, (size_t)p.maxBlocksPerMultiProcessor, 16},
        {cudaDevAttrMemoryPoolsSupported, (size_t)p.memoryPoolsSupported, 1},
    };
    for (auto row : rows) {
        int value;
        OK(cudaDeviceGetAttribute(&value, row.attribute, 0));
        EQUAL(value, row.field);
        if (!strcmp(p.name, "Tesla T4"))
            EQUAL(value, row.on_a_t4);
    }
    int blocks, grid, block, version;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0));
    EQUAL(blocks, p.maxThreadsPerMultiProcessor / 256);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse, 32, 30000));
    EQUAL(blocks, p.sharedMemPerMultiprocessor / (30208 + p.reservedSharedMemPerBlock));
    OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add));
    EQUAL(block, 1024);
    EQUAL(grid, p.multiProcessorCount * p.maxThreadsPerMultiProcessor / 1024);
    cudaFuncAttributes about;
    OK(cudaFuncGetAttributes(&about, reverse));
    EQUAL(about.maxThreadsPerBlock, 128);
    EQUAL(about.ptxVersion, 75);
    HOLDS(about.numRegs > 0 && about.numRegs < 32);
    OK(cudaRuntimeGetVersion(&version));
    EQUAL(version / 1000, CUDART_VERSION / 1000);
}

static void symbols_and_arguments()
{
    int last = 40, sum, *address;
    size_t size;
    shared_count++;
    OK(cudaMemcpyToSymbol(weights, &last, sizeof last, 3 * sizeof last));
    weigh<<<1, 4>>>();
    OK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    EQUAL(sum, 51);
    EQUAL(shared_count, 12);
    OK(cudaMemcpyFromSymbol(&sum, shared_count, sizeof sum));
    EQUAL(sum, 12);
    OK(cudaGetSymbolAddress((void **)&address, weights));
    OK(cudaGetSymbolSize(&size, weights));
    EQUAL(fetch(address + 1) + size, 18);
    FAILS(cudaMemcpyToSymbol(weights, &last, sizeof last, size), cudaErrorInvalidValue);
    FAILS(cudaMemcpyToSymbol(last, &last, sizeof last), cudaErrorInvalidSymbol);
    double *out = (double *)zeros(2);
    apply<<<1, 1>>>({2, 1.5, 100}, 3, out);
    EQUAL(fetch(out), 106);
}

static cudaMemoryType type_of(const void *pointer)
{
    cudaPointerAttributes about;
    OK(cudaPointerGetAttributes(&about, pointer));
    return about.type;
}

static void kinds_of_memory()
{
    int *pinned, *managed, *mapped, *plain = zeros(8);
    std::vector<int> own(1024, 3);
    OK(cudaMallocHost(&pinned, 32));
    OK(cudaMallocManaged(&managed, 32));
    OK(cudaHostRegister(own.data(), 4096, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&mapped, own.data(), 0));
    *pinned = 1;
    *managed = 2;
    for (int *x : {pinned, managed, mapped})
        add<<<1, 1>>>(x, 1, 10);
    OK(cudaDeviceSynchronize());
    EQUAL(*pinned * 10000 + *managed * 100 + own[0], 111213);
    OK(cudaMemcpy(plain + 1, managed, 4, cudaMemcpyDefault));
    EQUAL(fetch(plain + 1), 12);
    EQUAL(type_of(plain + 7), cudaMemoryTypeDevice);
    EQUAL(type_of(pinned + 1), cudaMemoryTypeHost);
    EQUAL(type_of(managed), cudaMemoryTypeManaged);
    FAILS(cudaHostRegister(own.data(), 4096, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaHostUnregister(own.data()));
    EQUAL(type_of(own.data()), cudaMemoryTypeUnregistered);
    FAILS(cudaFree(pinned), cudaErrorInvalidValue);
    FAILS(cudaFree(plain + 1), cudaErrorInvalidValue);
    OK(cudaFreeHost(pinned));
    OK(cudaFree(managed));
    OK(cudaFree(nullptr));
    FAILS(cudaMalloc(&mapped, size_t{1} << 45), cudaErrorMemoryAllocation);
    FAILS(cudaMemcpy(own.data(), own.data() + 1, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(plain, own.data(), 4096, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    FAILS(cudaMemcpy(plain, plain + 1, 4, (cudaMemcpyKind)9), cudaErrorInvalidMemcpyDirection);
}

static void boxes()
{
    char host[2][3][5], back[2][3][5] = {};
    for (int i = 0; i < 30; i++)
        ((char *)host)[i] = i;
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(5, 3, 2);
    copy.srcPtr = make_cudaPitchedPtr(host, 5, 5, 3);
    copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMalloc3D(&copy.dstPtr, copy.extent));
    OK(cudaMemcpy3D(&copy));
    char *box = (char *)copy.dstPtr.ptr;
    size_t pitch = copy.dstPtr.pitch;
    OK(cudaMemset2D(box + pitch + 1, pitch, 99, 2, 2));
    OK(cudaMemcpy2D(back, 5, box, pitch, 5, 6, cudaMemcpyDeviceToHost));
    host[0][1][1] = host[0][1][2] = host[0][2][1] = host[0][2][2] = 99;
    EQUAL(memcmp(host, back, sizeof host), 0);
    FAILS(cudaMemcpy2D(back, 4, box, pitch, 5, 6, cudaMemcpyDeviceToHost),
          cudaErrorInvalidPitchValue);
}

static void streams_and_events()
{
    cudaStream_t first, second;
    cudaEvent_t start, end, untimed;
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    int *x, *seen;
    float milliseconds;
    OK(cudaMallocHost(&seen, sizeof *seen));
    FAILS(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorInvalidResourceHandle);
    OK(cudaEventRecord(start, first));
    OK(cudaMallocAsync(&x, 4000, first));
    OK(cudaMemsetAsync(x, 0, 4000, first));
    add<<<4, 256, 0, first>>>(x, 1000, 2);
    OK(cudaEventRecord(untimed, first));
    OK(cudaStreamWaitEvent(second, untimed));
    OK(cudaMemcpyAsync(seen, x + 999, 4, cudaMemcpyDeviceToHost, second));
    OK(cudaLaunchHostFunc(
        second, [](void *value) { *(int *)value *= 21; }, seen));
    OK(cudaFreeAsync(x, second));
    OK(cudaEventRecord(end, second));
    OK(cudaEventSynchronize(end));
    EQUAL(*seen, 42);
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    FAILS(cudaEventElapsedTime(&milliseconds, start, untimed), cudaErrorInvalidResourceHandle);
    OK(cudaStreamQuery(second));
    OK(cudaStreamDestroy(first));
    OK(cudaEventDestroy(start));
}

static void captured_graph()
{
    cudaStream_t origin, side;
    cudaEvent_t fork, join;
    cudaGraph_t graphs[2];
    cudaGraphExec_t executable;
    int *x = zeros(2);
    OK(cudaStreamCreate(&origin));
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreate(&fork));
    OK(cudaEventCreate(&join));
    for (int i = 0; i < 2; i++) {
        OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
        OK(cudaEventRecord(fork, origin));
        OK(cudaStreamWaitEvent(side, fork));
        add<<<1, 1, 0, side>>>(x, 1, i ? 100 : 1);
        OK(cudaEventRecord(join, side));
        OK(cudaStreamWaitEvent(origin, join));
        OK(cudaMemcpyAsync(x + 1, x, 4, cudaMemcpyDeviceToDevice, origin));
        OK(cudaStreamEndCapture(origin, &graphs[i]));
    }
    EQUAL(fetch(x), 0);
    size_t nodes;
    OK(cudaGraphGetNodes(graphs[0], nullptr, &nodes));
    EQUAL(nodes, 2);
    OK(cudaGraphInstantiate(&executable, graphs[0], 0));
    OK(cudaGraphDestroy(graphs[0]));
    OK(cudaGraphLaunch(executable, side));
    OK(cudaGraphLaunch(executable, side));
    cudaGraphExecUpdateResultInfo result;
    OK(cudaGraphExecUpdate(executable, graphs[1], &result));
    OK(cudaGraphLaunch(executable, side));
    EQUAL(fetch(x + 1), 102);
    OK(cudaGraphExecDestroy(executable));
}

static void built_graph()
{
    int *x = zeros(5), n = 5, amount = 1;
    void *args[] = {&x, &n, &amount};
    cudaKernelNodeParams launch = {(void *)add, 1, 32, 0, args};
    cudaMemsetParams fill = {x, 0, 1000, 4, 5, 1};
    cudaGraph_t graph;
    cudaGraphNode_t adding, filling;
    cudaGraphExec_t executable;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&adding, graph, nullptr, 0, &launch));
    OK(cudaGraphAddMemsetNode(&filling, graph, nullptr, 0, &fill));
#if CUDART_VERSION < 13000
    OK(cudaGraphAddDependencies(graph, &filling, &adding, 1));
#else
    OK(cudaGraphAddDependencies(graph, &filling, &adding, nullptr, 1));
#endif
    amount = 2;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, 0));
    EQUAL(fetch(x + 4), 1001);
    OK(cudaGraphExecKernelNodeSetParams(executable, adding, &launch));
    OK(cudaGraphLaunch(executable, 0));
    EQUAL(fetch(x + 4), 1002);
}

static void bad_launches()
{
    const cudaError_t bad_shape =
        CUDART_VERSION < 13000 ? cudaErrorInvalidConfiguration : cudaErrorInvalidValue;
    int *x = zeros(128);
    add<<<1, 1025>>>(x, 1, 1);
    FAILS(cudaPeekAtLastError(), bad_shape);
    add<<<0, 1>>>(x, 1, 1);
    FAILS(cudaPeekAtLastError(), bad_shape);
    reverse<<<1, 256, 1024>>>(x, 256);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    reverse<<<1, 128, 65536>>>(x, 16384);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    FAILS(cudaSetDevice(99), cudaErrorInvalidDevice);
    OK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
    add<<<1, 1>>>(x, 1, 9);
    reverse<<<1, 128, 65536>>>(x, 16384);
    EQUAL(fetch(x + 127), 9);
    EQUAL(strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"), 0);
    EQUAL(strcmp(cudaGetErrorName(cudaErrorAssert), "cudaErrorAssert"), 0);
}

static void host_threads()
{
    int *x = zeros(4);
    OK(cudaDeviceSynchronize());
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++)
        threads.emplace_back([=] {
            for (int round = 0; round < 25; round++)
                add<<<1, 1, 0, cudaStreamPerThread>>>(x + i, 1, i);
            cudaStreamSynchronize(cudaStreamPerThread);
            cudaSetDevice(99); /* another thread's error is not this one's */
        });
    for (std::thread &thread : threads)
        thread.join();
    OK(cudaGetLastError());
    EQUAL(fetch(x + 3), 75);
}

static void reset_and_heap()
{
    int sum;
    OK(cudaDeviceReset());
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    OK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    EQUAL(sum, 5);
    int *got = zeros(2);
    borrow<<<1, 1>>>(16 << 20, got);
    borrow<<<1, 1>>>(128 << 20, got + 1);
    EQUAL(fetch(got) * 10 + fetch(got + 1), 10);
}

int main()
{
    properties();
    symbols_and_arguments();
    kinds_of_memory();
    boxes();
    streams_and_events();
    captured_graph();
    built_graph();
    bad_launches();
    host_threads();
    reset_and_heap();
    return verdict();
}
