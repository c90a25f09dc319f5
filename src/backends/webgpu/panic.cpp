// A panic unwinds wgpu's own frames, and calls abort() at the edge of the library. POSIX lets a
// handler of SIGABRT escape from it with siglongjmp(). Other aborts go to the previous handler.
#include "backends/webgpu/panic.hpp"

#include <csetjmp>
#include <csignal>
#include <mutex>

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
