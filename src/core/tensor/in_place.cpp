// Such a value has no op, so its attributes are free to say where it came from.
#include "core/tensor/in_place.hpp"

#include <algorithm>

#include "core/support/fail.hpp"
#include "core/tensor/variable.hpp"
#include "plait/interop.hpp"

namespace plait {
namespace {

using Opaque = std::shared_ptr<const void>;

constexpr std::string_view gradient_mark = "gradient cell";
constexpr std::string_view state_mark = "state_dict entry";

template <class T>
const T* mark_of(const Tensor& x, std::string_view name) {
  const Attributes& attributes = x.node().attributes;
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &std::get<T>(found->value);
}

/// The variable whose present value x is, if that holds a gradient. A gradient that has been
/// cleared or replaced since is a value like any other.
Tensor gradient_cell_behind(const Tensor& x) {
  const auto* mark = mark_of<Opaque>(x, gradient_mark);
  if (mark == nullptr) return {};
  const Tensor& cell = *static_cast<const Tensor*>(mark->get());
  const Tensor now = read(cell);
  if (!now.defined()) return {};
  const bool is_current =
      x.node().has_data() ? x.node().data.storage == now.node().data.storage : same_node(x, now);
  return is_current ? cell : Tensor();
}

}  // namespace

Tensor read_gradient(const Tensor& cell) {
  Tensor value = read(cell);
  if (value.defined() && mark_of<Opaque>(value, gradient_mark) == nullptr)
    value.node().attributes.emplace_back(gradient_mark, Opaque(std::make_shared<Tensor>(cell)));
  return value;
}

Tensor state_entry(const std::string& name, const Tensor& variable) {
  Tensor value = snapshot(variable);
  value.node().attributes.emplace_back(state_mark, name);
  return value;
}

void update_in_place(Tensor& target, const Tensor& value) {
  if (target.is_variable()) return target.assign(value);
  if (const auto* name = mark_of<std::string>(target, state_mark)) {
    fail(
        "\"{}\" belongs to a state_dict(), which is a snapshot, so a write to it would be lost. "
        "Write to the variable itself, or put a new value into the dict and load that",
        *name);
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
