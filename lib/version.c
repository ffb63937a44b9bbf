#include "t4twin/t4twin.h"

const char *t4_version(void)
{
    return T4_VERSION;
}
