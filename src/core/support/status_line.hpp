// Progress on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

/// A progress bar that is drawn over itself, and only on a terminal.
class StatusLine {
 public:
  StatusLine();
  /// Erases the bar, so that an error message does not follow it on the same line.
  ~StatusLine() { erase(); }
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  /// Starts the clock of a task, of which `done` steps are behind it.
  void start(std::int64_t done = 0);
  [[nodiscard]] double seconds() const;
  /// Whether draw() would show anything now.
  [[nodiscard]] bool is_due() const;
  void draw(std::string_view task, std::int64_t done, std::int64_t steps,
            std::string_view details = {});
  /// Replaces the bar by a line that stays, on a terminal or not.
  void print(const std::string& line);
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  std::int64_t first_step_ = 0;
  std::optional<Clock::time_point> drawn_;
};

}  // namespace plait
