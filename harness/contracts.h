/* Which contract a known answer was written for. */
#ifndef T4_HARNESS_CONTRACTS_H
#define T4_HARNESS_CONTRACTS_H

#include "harness/kat.h"
#include "lib/op.h"

/* Sets *may_have_moved if the case is of an older contract, and of a kind whose bits have changed
 * since. A newer contract is an error. */
t4_status t4_kat_check_contract(const t4_kat *kat, const t4_op *op, bool *may_have_moved,
                                t4_error *error);

#endif
