#include "core/tensor/variable.hpp"

#include "core/graph/dag.hpp"
#include "core/support/fail.hpp"
#include "core/support/interrupt.hpp"
#include "core/tensor/in_place.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/stored_weights.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

Tensor empty_variable(const Type& type, Device device) {
  Tensor variable = make_placeholder(type, device);
  variable.node().cell = std::make_unique<Cell>();
  return variable;
}

bool is_exclusive(const Data& data) {
  return data.storage.use_count() == 1 && !data.storage->borrowed;
}

/// The data of `value` as a variable needs it: row-major, owned and filling its Storage. It is
/// copied only if it is not in that form already.
Data adopt(const Tensor& value) {
  const Storage& storage = *value.node().data.storage;
  const bool fits = !storage.borrowed && value.is_contiguous() &&
                    storage.bytes == byte_size(value.dtype(), value.size());
  const Tensor kept = fits ? value : value.clone();
  rely_on(kept.node().data);
  return {kept.node().data.storage, {dense_strides(value.shape())}};
}

Cell& cell_of(const Tensor& x, std::string_view need) {
  if (!x.is_variable()) fail("{}: the tensor is a value, not a variable or a parameter", need);
  return *x.node().cell;
}

}  // namespace

Tensor make_variable(const Tensor& initial) {
  const NoGrad no_grad;
  const Tensor value = initial.is_variable() ? snapshot(initial) : read_data(initial, "variable");
  return variable_over(make_value(value.node().type, value.device(), adopt(value)));
}

Tensor variable_over(const Tensor& value) {
  Tensor result = empty_variable(value.node().type, value.device());
  result.node().data = value.node().data;
  rely_on(value.node().data);
  if (is_floating(value.dtype())) {
    result.node().cell->grad = empty_variable(value.node().type, value.device());
  }
  return result;
}

Tensor snapshot(const Tensor& variable) {
  const Node& node = variable.node();
  if (is_stored(variable)) return node.cell->stored->value();
  return node.data.storage ? make_value(node.type, node.device, node.data) : Tensor();
}

Tensor read(const Tensor& x) {
  if (!x.is_variable()) return x;
  if (Trace* trace = Trace::current()) return trace->read(x);
  if (SymbolScope* scope = SymbolScope::current(); scope != nullptr && x.node().data.storage)
    return scope->recorder->admit(x);
  if (is_stored(x)) return x.node().cell->stored->value(true);
  Tensor value = snapshot(x);
  if (x.requires_grad() && is_grad_enabled()) {
    value.node().source = x;
    value.node().requires_grad = true;
  }
  return value;
}

Tensor read_data(const Tensor& x, std::string_view need) {
  Tensor value = read(x);
  if (is_symbol(value)) {
    fail("{}: \"{}\" is a node of a graph, and has no elements until a Session runs it", need,
         value.node().symbol->name);
  }
  if (!value.node().has_data()) {
    fail(
        "{}: the tensor has no elements yet, because it is being traced. Return it and read it "
        "after the call, or use where() in place of a branch",
        need);
  }
  return value;
}

void write(const Tensor& variable, const Tensor& value) {
  // A dynamic shape is checked when its graph is replayed with the sizes known.
  if (value.defined() && has_static_shape(value) && value.shape() != variable.shape()) {
    fail("assign: a variable of shape {} cannot take a value of shape {}",
         to_string(variable.shape()), to_string(value.shape()));
  }
  // An interrupt must not leave a variable, or a series of them, half assigned.
  const Interruptible shield(false);
  Node& node = variable.node();
  const NoGrad no_grad;
  const Tensor converted =
      value.defined() ? read(value).astype(node.type.dtype).to(node.device) : value;
  if (Trace* trace = Trace::current()) return trace->assign(variable, converted);
  if (!converted.defined()) {
    node.data = {};
  } else if (is_exclusive(node.data)) {
    const Tensor dense = read_data(converted, "assign").contiguous();
    node.device.backend().copy(dense.node().region(), node.region(), node.data.storage->bytes);
  } else {
    node.data = adopt(read_data(converted, "assign"));
  }
  ++node.cell->version;
}

void prepare_to_write(const Tensor& variable) {
  Node& node = variable.node();
  ++node.cell->version;
  if (is_exclusive(node.data)) return;
  const Tensor fresh = allocate_tensor(node.type.shape, node.type.dtype, node.device);
  if (node.data.storage) {
    node.device.backend().copy(node.region(), fresh.node().region(), node.data.storage->bytes);
  }
  node.data = fresh.node().data;
  rely_on(node.data);
}

void move_variable(const Tensor& variable, Device device) {
  Node& node = variable.node();
  if (node.device == device) return;
  if (node.data.storage) node.data = adopt(snapshot(variable).to(device));
  node.device = device;
  ++node.cell->version;
  if (node.cell->grad.defined()) move_variable(node.cell->grad, device);
}

const Tensor& gradient_cell(const Tensor& variable) {
  const Tensor& cell = cell_of(variable, "grad").grad;
  if (!cell.defined()) fail("grad: a tensor of {} has no gradient", to_string(variable.dtype()));
  return cell;
}

bool Tensor::is_variable() const { return node().cell != nullptr; }

void Tensor::assign(const Tensor& value) const {
  if (SymbolScope* scope = SymbolScope::current()) {
    scope->last_assignment = scope->recorder->assignment(*this, value);
    return;
  }
  if (is_symbol(*this))
    fail("assign: a graph's variable is assigned by a node; see plait::assign()");
  cell_of(*this, "assign");
  if (!value.defined()) fail("assign: the value is undefined");
  write(*this, value);
}

bool Tensor::requires_grad() const { return node().requires_grad; }

void Tensor::set_requires_grad(bool requires_grad) const {
  cell_of(*this, "requires_grad");
  if (requires_grad && !is_floating(dtype())) {
    fail("requires_grad: a tensor of {} has no gradient", to_string(dtype()));
  }
  node().requires_grad = requires_grad;
}

Tensor Tensor::grad() const {
  return is_variable() && is_floating(dtype()) ? read_gradient(gradient_cell(*this)) : Tensor();
}

void Tensor::set_grad(const Tensor& gradient) const {
  if (gradient.defined()) {
    gradient_cell(*this).assign(gradient);
  } else if (is_variable() && is_floating(dtype())) {
    write(gradient_cell(*this), {});
  }
}

}  // namespace plait
