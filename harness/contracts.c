#include "harness/contracts.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "t4twin/layers.h"
#include "t4twin/matmul.h"

static int current_contract(const t4_op *op)
{
    if (op == &t4_op_matmul || op == &t4_op_matmul_backward_input)
        return T4_MATMUL_CONTRACT;
    return op == &t4_op_norm_gate_up ? T4_LAYERS_CONTRACT : 1;
}

static bool says(const t4_kat *kat, const char *key, const char *value)
{
    char text[T4_KAT_TEXT];
    return t4_kat_text(kat, key, text, NULL) == T4_OK && strcmp(text, value) == 0;
}

/* Contract 2 left SIMT alone, and the order up to 8 rows. */
static bool matmul_kept_its_bits(const t4_kat *kat)
{
    int64_t m;
    bool has_new_operand = says(kat, "format", "nf4") || says(kat, "format", "fp4") ||
                           says(kat, "format", "q4_k") || says(kat, "format", "q6_k");
    return says(kat, "path", "simt") ||
           (!has_new_operand && t4_kat_number(kat, "m", 8, &m, NULL) == T4_OK);
}

t4_status t4_kat_check_contract(const t4_kat *kat, const t4_op *op, bool *may_have_moved,
                                t4_error *error)
{
    int64_t contract = 1;
    if (t4_kat_has(kat, "contract"))
        T4_TRY(t4_kat_number(kat, "contract", INT32_MAX, &contract, error));
    if (contract < 1 || contract > current_contract(op))
        return T4_BAD_INPUT(error, "%s has no contract %" PRId64 "; this release has %d", op->name,
                            contract, current_contract(op));
    *may_have_moved =
        contract < current_contract(op) && !(op == &t4_op_matmul && matmul_kept_its_bits(kat));
    return T4_OK;
}
