#include "t4twin/t4twin.h"

const char *t4_version(void)
{
    return T4_VERSION;
}

const char *t4_commit(void)
{
#ifdef T4_COMMIT
    return T4_COMMIT;
#else
    return "unknown";
#endif
}
