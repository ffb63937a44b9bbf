#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "ref/fast/fast.h"

const char *const t4_fast_names[] = {"plain", "portable", "avx2", "avx512"};

static const t4_fast_loops *const loops[] = {
    NULL,
    &t4_portable_loops,
#ifdef __x86_64__
    &t4_avx2_loops,
    &t4_avx512_loops,
#endif
};

int t4_fast_count(void)
{
#ifdef __x86_64__
    if (t4_mma_has_avx2() && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") ? 4 : 3;
#endif
    return 2;
}

static t4_status read_choice(int *index, t4_error *error)
{
    const char *name = getenv("T4_TWINS");
    int count = t4_fast_count();
    *index = count - 1;
    if (!name || !*name)
        return T4_OK;
    return t4_parse_choice("T4_TWINS", name, t4_fast_names, count, index, error);
}

t4_status t4_fast_check_choice(t4_error *error)
{
    return read_choice(&(int){0}, error);
}

const t4_fast_loops *t4_fast_choose(void)
{
    int index;
    return read_choice(&index, NULL) == T4_OK ? loops[index] : NULL;
}
