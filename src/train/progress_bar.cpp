#include "train/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <memory>

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::int64_t bar_width = 20;
constexpr std::size_t usual_columns = 80;

std::string describe(const Scores& scores) {
  std::string text;
  for (const auto& [name, score] : scores) text += fmt::format("  {} {:.4g}", name, score);
  return text;
}

/// A log that cannot be written is no reason to end a run.
void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

class Bar {
 public:
  Bar() = default;
  /// Erases the bar, so that an error message does not follow it on the same line.
  ~Bar() { erase(); }
  Bar(const Bar&) = delete;
  Bar& operator=(const Bar&) = delete;

  void begin(const Progress& progress) {
    start_ = Clock::now();
    first_step_ = progress.step;
  }

  void draw(const Progress& progress) {
    if (!on_terminal_ || (drawn_ && Clock::now() - *drawn_ < redraw_interval)) return;
    const double left = seconds() * static_cast<double>(progress.steps - progress.step) /
                        static_cast<double>(progress.step - first_step_);
    const std::string line =
        fmt::format("epoch {}/{} [{:<{}}] {}/{}  {:.0f} s left{}", progress.epoch + 1,
                    progress.epochs, std::string(bar_width * progress.step / progress.steps, '='),
                    bar_width, progress.step, progress.steps, left, describe(progress.scores));
    // A line that wraps cannot be drawn over.
    winsize window{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    show(fmt::format("\r{}\x1b[K",
                     line.substr(0, (window.ws_col > 0 ? window.ws_col : usual_columns) - 1)));
    drawn_ = Clock::now();
  }

  void finish(const Progress& progress) {
    erase();
    show(fmt::format("epoch {}/{}  {:.1f} s{}\n", progress.epoch + 1, progress.epochs, seconds(),
                     describe(progress.scores)));
  }

  void erase() {
    if (drawn_) show("\r\x1b[K");
    drawn_.reset();
  }

 private:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
  Clock::time_point start_;
  std::int64_t first_step_ = 0;
  std::optional<Clock::time_point> drawn_;
};

}  // namespace

Callback progress_bar() {
  const auto bar = std::make_shared<Bar>();
  return {.on_epoch_begin = [bar](const Progress& progress) { bar->begin(progress); },
          .on_step = [bar](const Progress& progress) { bar->draw(progress); },
          .on_epoch_end = [bar](const Progress& progress) { bar->finish(progress); },
          .on_end = [bar](const Progress&) { bar->erase(); }};
}

}  // namespace plait
