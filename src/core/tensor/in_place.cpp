#include "core/tensor/in_place.hpp"

#include "core/support/fail.hpp"
#include "core/tensor/variable.hpp"
#include "plait/interop.hpp"

namespace plait {
namespace {

/// The gradient variable whose current value is x, if any. A gradient that has since been cleared
/// or replaced is an ordinary value.
Tensor gradient_cell_behind(const Tensor& x) {
  const ReadFrom* origin = x.node().read_from.get();
  if (origin == nullptr || !origin->gradient_cell.defined()) return {};
  const Tensor& cell = origin->gradient_cell;
  const Tensor now = read(cell);
  if (!now.defined()) return {};
  const bool is_current =
      x.node().has_data() ? x.node().data.storage == now.node().data.storage : same_node(x, now);
  return is_current ? cell : Tensor();
}

}  // namespace

Tensor read_gradient(const Tensor& cell) {
  Tensor value = read(cell);
  if (value.defined() && !value.node().read_from)
    value.node().read_from = std::make_shared<const ReadFrom>(ReadFrom{.gradient_cell = cell});
  return value;
}

Tensor state_entry(const std::string& name, const Tensor& variable) {
  Tensor value = snapshot(variable);
  value.node().read_from = std::make_shared<const ReadFrom>(ReadFrom{.state_name = name});
  return value;
}

void update_in_place(Tensor& target, const Tensor& value) {
  if (target.is_variable()) return target.assign(value);
  if (const ReadFrom* origin = target.node().read_from.get(); origin && origin->state_name) {
    fail(
        "\"{}\" belongs to a state_dict(), which is a snapshot, so a write to it would be lost. "
        "Write to the variable itself, or put a new value into the dict and load that",
        *origin->state_name);
  }
  const Tensor cell = gradient_cell_behind(target);
  if (cell.defined()) cell.assign(value);
  target = cell.defined() && !value.requires_grad() ? read_gradient(cell) : value;
}

bool writes_through(const Tensor& x) {
  return x.is_variable() || gradient_cell_behind(x).defined();
}

std::uint64_t identity_of(const Tensor& x) { return x.node().id; }

bool has_elements(const Tensor& x) { return x.node().data.storage != nullptr; }

}  // namespace plait
