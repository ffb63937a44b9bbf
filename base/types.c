#include "t4twin/types.h"

#include "base/error.h"
#include "base/text.h"
#include "base/util.h"

static const char *const dtype_names[] = {"f16", "bf16", "f32", "f64"};
static const char *const arch_names[] = {"turing", "volta", "ampere", "ada", "hopper"};

size_t t4_dtype_size(t4_dtype dtype)
{
    static const size_t sizes[] = {2, 2, 4, 8};
    return (size_t)dtype < T4_COUNT(sizes) ? sizes[dtype] : 0;
}

const char *t4_dtype_name(t4_dtype dtype)
{
    return (size_t)dtype < T4_COUNT(dtype_names) ? dtype_names[dtype] : "unknown";
}

t4_status t4_dtype_parse(const char *name, t4_dtype *dtype, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("type", name, dtype_names, T4_COUNT(dtype_names), &index, error));
    *dtype = (t4_dtype)index;
    return T4_OK;
}

const char *t4_arch_name(t4_arch arch)
{
    return (size_t)arch < T4_COUNT(arch_names) ? arch_names[arch] : "unknown";
}

t4_status t4_arch_parse(const char *name, t4_arch *arch, t4_error *error)
{
    int index;
    T4_TRY(t4_parse_choice("architecture", name, arch_names, T4_COUNT(arch_names), &index, error));
    *arch = (t4_arch)index;
    return T4_OK;
}
