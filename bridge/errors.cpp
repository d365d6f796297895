// Turns statuses into exceptions, and back.
#include <cstring>
#include <exception>
#include <string>
#include <utility>

#include "bridge.h"

namespace graft {
namespace {

constexpr const char *kCaughtText = "PyTorch raised an exception";
thread_local std::exception_ptr caught;

}  // namespace

graft_status status_of_current_exception() noexcept {
  caught = std::current_exception();
  return graft_status_make(GRAFT_CODE_FAILED, "%s", kCaughtText);
}

void raise(graft_status status) {
  const std::string message = graft_status_message(status);
  const graft_code code = graft_status_code(status);
  graft_status_free(status);
  const std::exception_ptr original = std::exchange(caught, nullptr);
  if (original && message.find(kCaughtText) != std::string::npos) std::rethrow_exception(original);
  TORCH_CHECK_WITH(OutOfMemoryError, code != GRAFT_CODE_OUT_OF_MEMORY, message);
  TORCH_CHECK(false, message);
}

}  // namespace graft
