// Turns statuses into exceptions, and back.
#include <ATen/core/dispatch/Dispatcher.h>

#include <unistd.h>

#include <exception>
#include <string>
#include <utility>

#include "bridge/bridge.h"

namespace graft {
namespace {

constexpr const char *kCaughtText = "PyTorch raised an exception";
thread_local std::exception_ptr caught;

// A Python device keeps its exception, and names it in the status. An op written in Python raises
// it again, so PyTorch carries it to the caller, across threads too, and no Python is needed here.
void rethrow_if_from_python(const std::string &message) {
  if (message.find("[Python exception ") == std::string::npos) return;
  const auto op = c10::Dispatcher::singleton().findSchema({"graft::_reraise", ""});
  torch::jit::Stack stack{message};
  if (op) op->callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
}

}  // namespace

graft_status status_of_current_exception() noexcept {
  caught = std::current_exception();
  // This is not a C++ exception: Python is shutting down and unwinding a daemon thread. Stopping
  // that would abort the process, so the thread sleeps here, as it would in a later Python.
  while (!caught) pause();
  try {
    throw;
  } catch (const c10::Error &error) {  // The text serves if the status moves to another thread.
    return graft_status_make(GRAFT_CODE_FAILED, "%s: %s", kCaughtText,
                             error.what_without_backtrace());
  } catch (...) {
    return graft_status_make(GRAFT_CODE_FAILED, "%s", kCaughtText);
  }
}

void raise(graft_status status) {
  const std::string message = graft_status_message(status);
  const graft_code code = graft_status_code(status);
  graft_status_free(status);
  if (caught && message.find(kCaughtText) != std::string::npos)
    std::rethrow_exception(std::exchange(caught, nullptr));
  rethrow_if_from_python(message);
  TORCH_CHECK_WITH(OutOfMemoryError, code != GRAFT_CODE_OUT_OF_MEMORY, message);
  TORCH_CHECK(false, message);
}

}  // namespace graft
