// Changing a layer's options after construction.
#pragma once

#include <memory>
#include <utility>

#include "plait/module.hpp"

namespace plait::nn {

/// A layer with options, which its copies share.
template <class Options, class Base = Module>
class Configurable : public Base {
 public:
  [[nodiscard]] const Options& get_options() const { return *options_; }
  /// Replaces the options from the next call on, in compiled functions too. Throws, and changes
  /// nothing, if the constructor would reject them or if they need different weights.
  void set_options(Options options) {
    accept(options);
    *options_ = std::move(options);
    this->mark_changed();
  }

 protected:
  template <class... Args>
  explicit Configurable(Options options, Args&&... base_arguments)
      : Base(std::forward<Args>(base_arguments)...),
        options_(std::make_shared<Options>(std::move(options))) {}

  /// Validates the options that are about to be set, and may normalise them.
  virtual void accept(Options& /*options*/) {}

 private:
  std::shared_ptr<Options> options_;
};

/// A function and its options, as a layer with no state.
template <class Options>
class Functional : public Configurable<Options> {
 public:
  [[nodiscard]] Tensor forward(const Tensor& x) const override {
    return function_(x, this->get_options());
  }

 protected:
  using Function = Tensor (*)(const Tensor&, const Options&);
  Functional(Options options, Function function)
      : Configurable<Options>(std::move(options)), function_(function) {}

 private:
  Function function_;
};

}  // namespace plait::nn
