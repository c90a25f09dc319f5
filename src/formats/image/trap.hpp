// libpng and libjpeg report a failure to a callback that must not return, and an exception may not
// cross their C frames. A Trap jumps back over them, and throws from there.
#pragma once

#include <array>
#include <csetjmp>
#include <cstdio>

#include "core/support/fail.hpp"

namespace plait {

class Trap {
 public:
  /// No object with a destructor may be alive in `calls` while the library runs.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(landing_) != 0) fail("{}", message_.data());
    calls();
  }

  /// Makes run() throw `problem` followed by `detail`.
  [[noreturn]] void jump_out(const char* problem, const char* detail = "") {
    static_cast<void>(std::snprintf(message_.data(), message_.size(), "%s%s", problem, detail));
    std::longjmp(landing_, 1);
  }

 private:
  /// Both libraries keep their messages under 200 characters.
  static constexpr std::size_t max_message = 256;

  std::jmp_buf landing_{};
  std::array<char, max_message> message_{};
};

}  // namespace plait
