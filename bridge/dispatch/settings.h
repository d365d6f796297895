// PyTorch's switches: deterministic mode, and the precision of float32 products.
#pragma once

#include "bridge/dispatch/operator.h"

namespace graft {

// What a call may multiply, which decides how far its float32 factors may be rounded.
struct Products {
  bool are_possible = false;  // Reading the precision takes time, so otherwise it is the highest.
  bool in_convolution = false, of_float16 = false;
};

bool is_convolution(const c10::OperatorName &name);

const graft_settings *current_settings(Products products = {});

Nondeterminism find_nondeterminism(const c10::OperatorName &name);

// In deterministic mode, raises or warns that the op has no deterministic form.
void alert_if_deterministic(const c10::OperatorHandle &op);

}  // namespace graft
