/* CUB's and Thrust's algorithms, against the standard library's. */
#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/unique.h>
#include <vector>

#include "expect.h"

using Host = std::vector<int>;
using Device = thrust::device_vector<int>;

struct IsOdd {
    __host__ __device__ bool operator()(int x) const
    {
        return x & 1;
    }
};

struct Descending {
    __host__ __device__ bool operator()(int a, int b) const
    {
        return a > b;
    }
};

static bool same(const Device &device, const Host &host)
{
    Host back(host.size());
    thrust::copy_n(device.begin(), host.size(), back.begin());
    return back == host;
}

/* CUB is called once for the size of its scratch space, and once with it. */
template <typename Call>
static void with_scratch(Call call)
{
    void *scratch = nullptr;
    size_t bytes = 0;
    OK(call(scratch, bytes));
    OK(cudaMalloc(&scratch, bytes));
    OK(call(scratch, bytes));
    OK(cudaFree(scratch));
}
#define CUB(algorithm, ...)                                                                        \
    with_scratch(                                                                                  \
        [&](void *scratch, size_t &bytes) { return algorithm(scratch, bytes, __VA_ARGS__); })

__global__ void sort_in_block(const int *in, int *out)
{
    using Sort = cub::BlockRadixSort<int, 128, 4>;
    using Scan = cub::BlockScan<int, 128>;
    __shared__ union {
        Sort::TempStorage sort;
        Scan::TempStorage scan;
    } scratch;
    int items[4];
    cub::LoadDirectBlocked(threadIdx.x, in, items);
    Sort(scratch.sort).Sort(items);
    __syncthreads();
    Scan(scratch.scan).InclusiveSum(items, items);
    cub::StoreDirectBlocked(threadIdx.x, out, items);
}

static void use_cub(const Host &values)
{
    int n = values.size();
    Device input = values, output(n), count(1);
    int *in = input.data().get(), *out = output.data().get();
    Host wanted(values.begin(), values.begin() + 512);
    sort_in_block<<<1, 128>>>(in, out);
    std::sort(wanted.begin(), wanted.end());
    std::partial_sum(wanted.begin(), wanted.end(), wanted.begin());
    HOLDS(same(output, wanted));

    CUB(cub::DeviceReduce::Sum, in, out, n);
    EQUAL(output[0], std::accumulate(values.begin(), values.end(), 0));
    CUB(cub::DeviceScan::InclusiveSum, in, out, n);
    wanted.resize(n);
    std::partial_sum(values.begin(), values.end(), wanted.begin());
    HOLDS(same(output, wanted));
    CUB(cub::DeviceSelect::If, in, out, count.data().get(), n, IsOdd());
    wanted.erase(std::copy_if(values.begin(), values.end(), wanted.begin(), IsOdd()), wanted.end());
    HOLDS(count[0] == (int)wanted.size() && same(output, wanted));
    CUB(cub::DeviceRadixSort::SortKeys, in, out, n);
    wanted = values;
    std::sort(wanted.begin(), wanted.end());
    HOLDS(same(output, wanted));
    CUB(cub::DeviceHistogram::HistogramEven, in, out, 11, 0, 1000, n);
    wanted.assign(10, 0);
    for (int value : values)
        wanted[value / 100]++;
    HOLDS(same(output, wanted));
}

static void use_thrust(Host values)
{
    Device device = values;
    EQUAL(*thrust::max_element(device.begin(), device.end()), 999);
    thrust::sort(device.begin(), device.end(), Descending());
    std::sort(values.begin(), values.end(), Descending());
    HOLDS(same(device, values));
    Device sorted = device;
    device.erase(thrust::unique_copy(sorted.begin(), sorted.end(), device.begin()), device.end());
    values.erase(std::unique(values.begin(), values.end()), values.end());
    HOLDS(device.size() == values.size() && same(device, values));
    thrust::transform(device.begin(), device.end(), device.begin(), IsOdd());
    EQUAL(thrust::reduce(device.begin(), device.end()),
          std::count_if(values.begin(), values.end(), IsOdd()));
}

int main()
{
    Host values(50001);
    unsigned state = 1;
    for (int &value : values)
        value = ((state = state * 1664525 + 1013904223) >> 8) % 1000;
    use_cub(values);
    use_thrust(values);
    return verdict();
}
