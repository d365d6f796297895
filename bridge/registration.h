// Registrations last as long as the process: PyTorch cannot give its device slot back.
#pragma once

#include <torch/library.h>

#include <optional>

namespace graft {

// With no key, each registration names its own. The namespace "_" is for fallbacks.
inline torch::Library &permanent_library(const std::string &name_space,
                                         std::optional<c10::DispatchKey> key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, "Graft's bridge", 0);
}

}  // namespace graft
