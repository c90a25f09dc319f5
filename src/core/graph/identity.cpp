#include "core/graph/identity.hpp"

#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

Tensors pass_through(const Call& /*call*/, const Tensor& dy) { return {dy}; }

const Op partial_sequence_op{.name = "partial_sequence"};

/// A row-major copy of a value on another device.
Data transferred(const Tensor& x, Device device) {
  const NoGrad no_grad;
  if (x.is_gpu() && device.is_gpu()) return transferred(x.to(Device()), device);
  const Tensor source = x.contiguous();
  const Tensor result = allocate_tensor(x.shape(), x.dtype(), device);
  const std::size_t bytes = byte_size(x.dtype(), x.size());
  if (bytes > 0 && device.is_gpu()) {
    device.backend().upload({source.node().region().address(), bytes}, result.node().region());
  } else if (bytes > 0) {
    x.device().backend().download(source.node().region(), {mutable_data(result), bytes});
  }
  return result.node().data;
}

}  // namespace

std::optional<Layout> same_layout(const Call& /*call*/, const Layout& layout) { return layout; }

const Op identity_op{
    .name = "identity",
    .shape = same_as_input,
    .view = same_layout,
    .gradient = pass_through,
};

const Op copy_op{
    .name = "copy",
    .shape = same_as_input,
    .gradient = pass_through,
    .reference =
        [](const Call& call, const Tensor& result) {
          call.input(0).copy_to(mutable_data(result), result.dtype());
        },
    .operands = Operands::elements,
};

const Op bitcast_op{
    .name = "bitcast",
    .dtype = dtype_attribute,
    .shape = same_as_input,
    // Not same_layout, by which simplify() recognises an identity.
    .view = [](const Call&, const Layout& layout) { return std::optional(layout); },
};

const Op transfer_op{
    .name = "to",
    .shape = same_as_input,
    // apply() puts a result on its inputs' device, so this op sets the device itself. A Plan runs
    // on one device, and only honours the move for its outputs.
    .expand = [](const Call& call) -> Tensor {
      Node& node = call.output().node();
      node.device = Device(call.attr<std::string>("device"));
      if (call.input(0).device() == node.device) return call.input(0);
      if (call.input(0).node().has_data()) node.data = transferred(call.input(0), node.device);
      return {};
    },
    .view = same_layout,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {dy.to(call.input(0).device())};
    },
};

const Op element_op{
    .name = "element",
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {partial_sequence({dy}, call.ints("index"))};
    },
};

Tensor partial_sequence(Tensors elements, std::vector<std::int64_t> positions) {
  Tensor sequence = make_placeholder({.kind = Type::Kind::sequence});
  sequence.node().op = &partial_sequence_op;
  sequence.node().inputs = std::move(elements);
  sequence.node().attributes = {{"index", std::move(positions)}};
  return sequence;
}

Tensor reinterpret(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return read(x);
  const NoGrad no_grad;
  return apply(bitcast_op, {x}, {{"dtype", dtype}});
}

Tensor Tensor::to(Device device) const {
  if (this->device() == device) return read(*this);
  return apply(transfer_op, {*this}, {{"device", device.name()}});
}

Tensor Tensor::clone() const { return apply(copy_op, {*this}); }

Tensor Tensor::contiguous() const {
  Tensor value = read(*this);
  // In a graph, the compiler chooses the layouts.
  return !value.node().has_data() || value.is_contiguous() ? value : value.clone();
}

Tensor Tensor::detach() const {
  const NoGrad no_grad;
  return apply(identity_op, {*this});
}

}  // namespace plait
