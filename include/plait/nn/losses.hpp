// The functions of plait/losses.hpp, as modules. Their weights become buffers.
#pragma once

#include <functional>

#include "plait/losses.hpp"
#include "plait/module.hpp"

namespace plait::nn {

class Loss : public Module {
 public:
  Tensor operator()(const Tensor& input, const Tensor& target) const {
    return function_(input, target);
  }

 protected:
  template <class Options>
  void define(Tensor (*loss)(const Tensor&, const Tensor&, const Options&), Options options);

 private:
  std::function<Tensor(const Tensor&, const Tensor&)> function_;
};

struct MSELoss : Loss {
  explicit MSELoss(const LossOptions& options = {});
};
struct L1Loss : Loss {
  explicit L1Loss(const LossOptions& options = {});
};
struct SmoothL1Loss : Loss {
  explicit SmoothL1Loss(const SmoothL1LossOptions& options = {});
};
struct HuberLoss : Loss {
  explicit HuberLoss(const HuberLossOptions& options = {});
};
struct NLLLoss : Loss {
  explicit NLLLoss(const NLLLossOptions& options = {});
};
struct CrossEntropyLoss : Loss {
  explicit CrossEntropyLoss(const CrossEntropyOptions& options = {});
};
struct BCELoss : Loss {
  explicit BCELoss(const BCELossOptions& options = {});
};
struct BCEWithLogitsLoss : Loss {
  explicit BCEWithLogitsLoss(const BCEWithLogitsLossOptions& options = {});
};

}  // namespace plait::nn
