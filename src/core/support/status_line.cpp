#include "core/support/status_line.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace plait {
namespace {

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::int64_t bar_width = 20;
constexpr std::size_t usual_columns = 80;

/// A log that cannot be written is no reason to end a run.
void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

StatusLine::StatusLine() : on_terminal_(::isatty(STDERR_FILENO) == 1) {}

void StatusLine::start(std::int64_t done) {
  start_ = Clock::now();
  first_step_ = done;
}

double StatusLine::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

bool StatusLine::is_due() const {
  return on_terminal_ && (!drawn_ || Clock::now() - *drawn_ >= redraw_interval);
}

void StatusLine::draw(std::string_view task, std::int64_t done, std::int64_t steps,
                      std::string_view details) {
  if (!is_due()) return;
  const double left =
      seconds() * static_cast<double>(steps - done) / static_cast<double>(done - first_step_);
  const std::string line = fmt::format("{} [{:<{}}] {}/{}  {:.0f} s left{}", task,
                                       std::string(bar_width * done / steps, '='), bar_width, done,
                                       steps, left, details);
  // A line that wraps cannot be drawn over.
  winsize window{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  show(fmt::format("\r{}\x1b[K",
                   line.substr(0, (window.ws_col > 0 ? window.ws_col : usual_columns) - 1)));
  drawn_ = Clock::now();
}

void StatusLine::print(const std::string& line) {
  erase();
  show(line + '\n');
}

void StatusLine::erase() {
  if (drawn_) show("\r\x1b[K");
  drawn_.reset();
}

}  // namespace plait
