#include "session/lowered.hpp"

#include <algorithm>
#include <span>

#include "core/graph/identity.hpp"
#include "core/tensor/sequence.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "runtime/stages.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

bool runs_now(const Call& call) {
  return Trace::current() == nullptr && std::ranges::all_of(call.inputs(), is_concrete);
}

/// The body's outputs, with patterns matched to fused ops. Nullopt if a shape in it is yet to be
/// computed.
std::optional<Tensors> traced(const Dag& body, const Tensors& inputs, Device device) {
  const Program program(body);
  if (!program.can_specialize(inputs)) return std::nullopt;
  const Stage stage = specialize(program, inputs, device, Trace::current()->mode());
  if (stage.host) return std::nullopt;
  return replay(stage.prefix, tensors_in(inputs));
}

// In a trace, the forward pass that this records is merged with the one that computed `ys`. If the
// host has to drive the body, it records a tape as it runs.
Tensor differentiate(const Call& call) {
  if (records_a_model() || (Trace::current() == nullptr && !runs_now(call))) return {};
  const Dag& body = *call.attr<std::shared_ptr<const Dag>>("body");
  const auto count = call.attr<std::ptrdiff_t>("arguments");
  Tensors inputs(call.inputs().begin(), call.inputs().begin() + std::ssize(body.inputs));
  // A trace may be replayed to differentiate this gradient.
  GradOptions options{.create_graph = Trace::current() != nullptr ||
                                      (is_grad_enabled() &&
                                       std::ranges::any_of(call.inputs(), &Tensor::requires_grad))};
  const GradMode recording(true);
  for (Tensor& x : std::span(inputs).first(count)) {
    x = apply(identity_op, {x});
    x.node().requires_grad = true;
  }
  const std::optional<Tensors> ys = Trace::current() != nullptr
                                        ? traced(body, inputs, call.output().device())
                                        : replay(body, inputs);
  if (!ys) return {};
  for (const Tensor& y : *ys) {
    const Tensor weight =
        call.optional_input(inputs.size() + ys->size() + options.grad_outputs.size());
    options.grad_outputs.push_back(weight.defined() ? broadcast_to(weight, y.shape())
                                                    : ones_like(y));
  }
  return as_sequence(grad(*ys, {inputs.begin(), inputs.begin() + count}, options));
}

/// (token, data...; .op, message, act)
const Op effect_op{
    .name = "effect",
    .expand = [](const Call& call) -> Tensor {
      if (!runs_now(call)) return {};
      (*static_cast<const HostCallback*>(call.attr<std::shared_ptr<const void>>("act").get()))(
          {call.inputs().begin() + 1, call.inputs().end()});
      return call.input(0);
    },
    .operands = Operands::anything,
    .on_host = true,
};

/// (value; shape, variable)
const Op shape_check_op{
    .name = "assign",
    .shape = same_as_input,
    .expand =
        [](const Call& call) {
          if (call.shape(0) == call.ints("shape")) return call.input(0);
          fail("the variable \"{}\" has the shape {}, and cannot take a value of shape {}",
               call.attr<std::string>("variable"), to_string(call.ints("shape")),
               to_string(call.shape(0)));
        },
    .view = same_layout,
};

/// (arguments..., captures..., ys..., [weights...]; body, arguments)
const Op derivative_op{
    .name = "gradients",
    .expand = differentiate,
    .operands = Operands::anything,
    .kind = gives_sequence,
    .on_host = true,
};

}  // namespace

Tensor effect(const Tensor& token, const Tensors& data, const std::string& op,
              const std::string& message, HostCallback callback) {
  const std::shared_ptr<const void> act = std::make_shared<const HostCallback>(std::move(callback));
  return apply(effect_op, appended({token}, data),
               {{".op", op}, {"message", message}, {"act", act}});
}

Tensor check_assigned_shape(const Tensor& value, const Tensor& variable) {
  return apply(shape_check_op, {value},
               {{"shape", variable.shape()}, {"variable", name_of(variable)}});
}

Tensor derivative(const Closure& body, const Tensors& arguments, const Tensors& ys,
                  const Tensors& weights) {
  // With `ys` among its inputs, a Program sees what decides the body's shapes and branches.
  return apply(derivative_op, appended(appended(arguments, body.captures), appended(ys, weights)),
               {{"body", body.graph}, {"arguments", arguments.size()}});
}

}  // namespace plait
