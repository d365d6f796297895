// Registrations last as long as the process: PyTorch cannot give its device slot back.
#pragma once

#include <torch/library.h>

#include <optional>

namespace graft {

// The bridge recognises its own kernels by this name in PyTorch's debug strings.
constexpr const char *kBridgeName = "Graft's bridge";

// With no key, each registration names its own. The namespace "_" is for fallbacks.
inline torch::Library &permanent_library(const std::string &name_space,
                                         std::optional<c10::DispatchKey> key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, kBridgeName, 0);
}

// For the bridge's own ops, by which Python calls it.
inline torch::Library &permanent_fragment(const std::string &name_space) {
  return *new torch::Library(torch::Library::FRAGMENT, name_space, std::nullopt, kBridgeName, 0);
}

// Python sends these by their key (_requests.py), so that no mode sees them.
template <typename Function>
void define_request(const char *schema, Function function) {
  static torch::Library &requests = permanent_fragment("graft_rules");
  requests.def(schema, torch::dispatch(c10::DispatchKey::CPU, function));
}

}  // namespace graft
