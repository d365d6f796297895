// Device generators, which are a seed and an offset.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

#include "bridge/bridge.h"

namespace graft {

// One op's share of a generator.
struct Draw {
  uint64_t seed = 0;
  uint64_t offset = 0;
};

const at::Generator &default_generator(c10::DeviceIndex index);
at::Generator new_generator(c10::DeviceIndex index);

// Raises unless the generator is one of ours.
Draw take_draw(const at::Generator &generator);

// A CPU generator whose sequence depends on the draw alone.
at::Generator host_generator(Draw draw);

// For another library's CPU kernel. The random ops that it calls with no generator draw from the
// device's, as they would in a kernel for the device.
void call_with_device_draws(c10::DeviceIndex index, c10::function_ref<void()> kernel);

}  // namespace graft
