/* Finds a clause by its name, starts the plugin, and runs the clause. */
#ifndef CONTRACT_CLAUSES_H
#define CONTRACT_CLAUSES_H

#include "contract/contract.h"
#include "contract/fixture/fixture.h"

/* Like graft_contract_check, but it keeps the process's breadcrumbs, which the parent is
 * watching. */
int clauses_check(graft_plugin_entry_function entry, const char *options, const char *clause,
                  char *message, size_t message_bytes);

/* The function behind each clause, which returns if the clause holds. */
#define DECLARE(group, name, sentence) void clause_##group##_##name(fixture *fx);
GRAFT_CONTRACT_CLAUSES(DECLARE)
#undef DECLARE

#endif
