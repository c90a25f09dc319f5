// How modules follow train() and eval() while trace() records them for a Model.
#pragma once

#include <map>
#include <memory>

#include "plait/module.hpp"

namespace plait {
class Trace;
}

namespace plait::nn {

/// While a RecordedModes exists, the current trace sees every module in one mode, until the traced
/// code itself calls train() or eval(). The modules' real modes do not change.
class RecordedModes {
 public:
  explicit RecordedModes(bool training);
  ~RecordedModes();
  RecordedModes(const RecordedModes&) = delete;
  RecordedModes& operator=(const RecordedModes&) = delete;

  /// The RecordedModes of this thread's innermost trace, or null.
  static RecordedModes* current();

  /// The mode of the Model that is being recorded.
  [[nodiscard]] bool training() const { return training_; }
  /// The trace's substitute for a module's training flag.
  bool& traced_flag(const std::shared_ptr<bool>& flag);
  /// Whether any mode has been read or set. If so, the other mode may record a different graph.
  [[nodiscard]] bool was_used() const { return !traced_flags_.empty(); }

 private:
  bool training_;
  const Trace* trace_;
  RecordedModes* outer_;
  std::map<std::shared_ptr<bool>, bool> traced_flags_;
};

/// Whether the traced code has put `module` in a mode other than that of the Model being recorded.
/// Such a module must call the ordinary ops, not those that follow the Model's mode.
bool is_pinned(const Module& module);

/// Exists while Module::train() is passing a mode on to children.
class PassingModeOn {
 public:
  PassingModeOn();
  ~PassingModeOn();
  PassingModeOn(const PassingModeOn&) = delete;
  PassingModeOn& operator=(const PassingModeOn&) = delete;

  static bool is_active();
};

/// Dropout in the mode of `module`. All elements along `shared_axes` are kept or dropped together.
Tensor dropout_in(const Module& module, const Tensor& x, double p, const Shape& shared_axes = {});

}  // namespace plait::nn
