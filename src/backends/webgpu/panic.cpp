// wgpu-native has no way to report that submitting or waiting has failed, as they do when the
// device is lost. It panics, which unwinds its own frames and calls abort() at the library's edge.
// POSIX lets a SIGABRT handler escape with siglongjmp(). Other aborts go to the previous handler.
#include <csetjmp>
#include <csignal>
#include <mutex>

#include "backends/webgpu/driver.hpp"

namespace plait::webgpu {
namespace {

thread_local sigjmp_buf* way_out = nullptr;
struct sigaction previous{};

void on_abort(int signal) {
  if (way_out != nullptr) siglongjmp(*way_out, 1);
  sigaction(signal, &previous, nullptr);
  std::raise(signal);
}

void install_handler() {
  struct sigaction action{};
  action.sa_handler = on_abort;
  // The signal stays unblocked, so the jump has no mask to restore.
  action.sa_flags = SA_NODEFER;
  sigaction(SIGABRT, &action, &previous);
}

}  // namespace

bool survives(const std::function<void()>& call) {
  static std::once_flag installed;
  std::call_once(installed, install_handler);
  sigjmp_buf here;
  way_out = &here;
  if (sigsetjmp(here, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  call();
  way_out = nullptr;
  return true;
}

}  // namespace plait::webgpu
