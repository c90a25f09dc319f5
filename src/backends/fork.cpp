#include "backends/fork.hpp"

#include <pthread.h>

#include "core/fail.hpp"

namespace plait {
namespace {

int generation = 0;

}  // namespace

ForkGuard::ForkGuard() : generation_(generation) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

void ForkGuard::check(std::string_view device) const {
  if (generation_ == generation) return;
  fail(
      "{} cannot be used after fork(), since its driver was opened before; use the CPU, or start "
      "the process with \"spawn\"",
      device);
}

}  // namespace plait
