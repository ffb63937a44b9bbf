/* What the layers' entry points check alike. */
#ifndef T4_LIB_LAYERS_CHECKS_H
#define T4_LIB_LAYERS_CHECKS_H

#include "t4twin/layers.h"

/* All of an RMSNorm's arguments. Addresses do not matter if there are no rows. */
t4_status t4_check_rmsnorm(const t4_rmsnorm_args *args, t4_error *error);

#endif
