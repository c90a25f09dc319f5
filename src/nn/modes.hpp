// How modules follow train() and eval() while trace() records them for a Model.
#pragma once

#include <map>
#include <memory>

#include "plait/module.hpp"

namespace plait {
class Trace;
}

namespace plait::nn {

/// While one lives, every module is in one mode for the present trace, until the traced code itself
/// calls train() or eval(). The modes that the modules really have stay as they are.
class RecordedModes {
 public:
  explicit RecordedModes(bool training);
  ~RecordedModes();
  RecordedModes(const RecordedModes&) = delete;
  RecordedModes& operator=(const RecordedModes&) = delete;

  /// That of this thread's innermost trace, if it has one.
  static RecordedModes* current();

  /// The mode of the Model that is being recorded.
  [[nodiscard]] bool training() const { return training_; }
  /// What stands for a module's own flag.
  bool& stand_in_for(const std::shared_ptr<bool>& flag);
  /// Whether any mode has been read or set, so that the other mode may record another graph.
  [[nodiscard]] bool was_used() const { return !stand_ins_.empty(); }

 private:
  bool training_;
  const Trace* trace_;
  RecordedModes* outer_;
  std::map<std::shared_ptr<bool>, bool> stand_ins_;
};

/// Whether the traced code has put `module` in another mode than that of the Model being recorded.
/// It must then call the plain ops, and not those that follow the Model's mode.
bool is_pinned(const Module& module);

/// While one lives, Module::train() is passing a mode on to children.
class PassingModeOn {
 public:
  PassingModeOn();
  ~PassingModeOn();
  PassingModeOn(const PassingModeOn&) = delete;
  PassingModeOn& operator=(const PassingModeOn&) = delete;

  static bool is_active();
};

/// Dropout in the mode of `module`. All the elements along `shared_axes` have one fate.
Tensor dropout_in(const Module& module, const Tensor& x, double p, const Shape& shared_axes = {});

}  // namespace plait::nn
