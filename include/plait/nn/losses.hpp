// The functions of plait/losses.hpp, as modules. Their weights become buffers.
#pragma once

#include "plait/losses.hpp"
#include "plait/nn/options.hpp"

namespace plait::nn {

/// The base of the loss modules.
class Loss : public Module {
 public:
  virtual Tensor operator()(const Tensor& input, const Tensor& target) const = 0;
};

/// A loss function together with its options.
template <class Options>
class LossWith : public Configurable<Options, Loss> {
 public:
  Tensor operator()(const Tensor& input, const Tensor& target) const override {
    return function_(input, target, this->get_options());
  }

 protected:
  using Function = Tensor (*)(const Tensor&, const Tensor&, const Options&);
  LossWith(Function function, const Options& options)
      : Configurable<Options, Loss>(options), function_(function) {
    this->set_options(options);
  }

 private:
  void accept(Options& options) final {
    if constexpr (requires { options.weight; })
      options.weight = this->register_buffer("weight", options.weight);
    if constexpr (requires { options.pos_weight; })
      options.pos_weight = this->register_buffer("pos_weight", options.pos_weight);
  }

  Function function_;
};

struct MSELoss : LossWith<LossOptions> {
  explicit MSELoss(const LossOptions& options = {});
};
struct L1Loss : LossWith<LossOptions> {
  explicit L1Loss(const LossOptions& options = {});
};
struct SmoothL1Loss : LossWith<SmoothL1LossOptions> {
  explicit SmoothL1Loss(const SmoothL1LossOptions& options = {});
};
struct HuberLoss : LossWith<HuberLossOptions> {
  explicit HuberLoss(const HuberLossOptions& options = {});
};
struct NLLLoss : LossWith<NLLLossOptions> {
  explicit NLLLoss(const NLLLossOptions& options = {});
};
struct CrossEntropyLoss : LossWith<CrossEntropyOptions> {
  explicit CrossEntropyLoss(const CrossEntropyOptions& options = {});
};
struct BCELoss : LossWith<BCELossOptions> {
  explicit BCELoss(const BCELossOptions& options = {});
};
struct BCEWithLogitsLoss : LossWith<BCEWithLogitsLossOptions> {
  explicit BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options = {});
};

}  // namespace plait::nn
