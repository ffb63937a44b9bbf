/* On ref an address is a host pointer. */
#ifndef T4_BASE_ADDRESS_H
#define T4_BASE_ADDRESS_H

#include "t4twin/device.h"

static inline void *t4_host_pointer(t4_address address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline t4_address t4_host_address(const void *pointer)
{
    return (uintptr_t)pointer;
}

#endif
