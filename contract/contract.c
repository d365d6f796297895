#include "contract/contract.h"

#include "contract/clauses/clauses.h"

int graft_contract_check(graft_plugin_entry_function entry, const char *options, const char *clause,
                         char *message, size_t message_bytes) {
  breadcrumb_renew();
  return clauses_check(entry, options, clause, message, message_bytes);
}
