#include "train/progress_bar.hpp"

#include <fmt/core.h>

#include <memory>

#include "core/support/status_line.hpp"

namespace plait {
namespace {

std::string describe(const Scores& scores) {
  std::string text;
  for (const auto& [name, score] : scores) text += fmt::format("  {} {:.4g}", name, score);
  return text;
}

std::string epoch_of(const Progress& progress) {
  return fmt::format("epoch {}/{}", progress.epoch + 1, progress.epochs);
}

}  // namespace

Callback progress_bar() {
  const auto bar = std::make_shared<StatusLine>();
  return {.on_epoch_begin = [bar](const Progress& progress) { bar->start(progress.step); },
          .on_step =
              [bar](const Progress& progress) {
                if (bar->is_due())
                  bar->draw(epoch_of(progress), progress.step, progress.steps,
                            describe(progress.scores));
              },
          .on_epoch_end =
              [bar](const Progress& progress) {
                bar->print(fmt::format("{}  {:.1f} s{}", epoch_of(progress), bar->seconds(),
                                       describe(progress.scores)));
              },
          .on_end = [bar](const Progress&) { bar->erase(); }};
}

}  // namespace plait
