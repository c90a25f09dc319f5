#include "core/tensor/stored_weights.hpp"

#include "core/graph/dag.hpp"
#include "plait/autograd.hpp"

namespace plait {

Tensor StoredWeights::value(bool is_for_an_op) {
  const std::scoped_lock lock(mutex_);
  Tensor elements = held_;
  if (!elements.defined()) {
    const UntracedScope eagerly;
    const NoGrad no_grad;
    const DeviceScope on_cpu{Device()};
    elements = recover_().contiguous();
  }
  if (is_for_an_op) {
    is_pinned_ = true;
    held_ = elements;
  }
  return make_value(elements.node().type, elements.device(), elements.node().data);
}

void StoredWeights::replace(std::function<Tensor()> recover) {
  const std::scoped_lock lock(mutex_);
  if (is_pinned_) return;
  recover_ = std::move(recover);
  held_ = {};
}

Tensor stored_variable(const Tensor& value) {
  const UntracedScope eagerly;
  const NoGrad no_grad;
  Tensor variable = make_placeholder(value.node().type);
  variable.node().cell = std::make_unique<Cell>();
  variable.node().cell->stored = std::make_shared<StoredWeights>(value.to(Device()).contiguous());
  // A variable with no Storage would count as empty.
  variable.node().data.storage = std::make_shared<Storage>();
  return variable;
}

}  // namespace plait
