// Ops that assign variables, update them as an optimiser does, order, print or check.
#include <fmt/format.h>

#include <algorithm>

#include "formats/tensorflow/rule.hpp"
#include "ops/indexing/rows.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

/// An op on a reference variable returns the new value. An op on a resource variable returns
/// nothing.
Outputs result_of(N n, const Tensor& assignment) {
  const bool is_resource = n.def.op().starts_with("Resource") || n.def.op().ends_with("VariableOp");
  return is_resource ? group({assignment}) : assignment;
}

template <Tensor (*change)(const Tensor&, const TensorLike&, std::string_view)>
Outputs assigned(N n) {
  return result_of(n, change(n[0], n[1], ""));
}

/// `next` computes the new value of input 0, and may assign other inputs. All of that runs as one
/// step.
template <Tensor (*next)(N)>
Outputs updated(N n) {
  const ControlDependencies in_turn({barrier_after(n.inputs)});
  const SymbolScope in_order(recorder_of(n.inputs));
  return result_of(n, assign(n[0], next(n)));
}

Tensor set(const Tensor& slot, const Tensor& value) {
  slot.assign(value);
  return slot;
}

Tensor average(const Tensor& slot, const Tensor& sample, const Tensor& decay) {
  return set(slot, slot + ((sample - slot) * (1 - decay)));
}

/// (variable, lr, gradient)
Tensor descent(N n) { return n[0] - (n[2] * n[1]); }

/// (variable, velocity, lr, gradient, momentum)
Tensor momentum(N n) {
  const Tensor velocity = set(n[1], (n[1] * n[4]) + n[3]);
  return n[0] - ((n.flag("use_nesterov") ? n[3] + (velocity * n[4]) : velocity) * n[2]);
}
Tensor keras_momentum(N n) {
  const Tensor velocity = set(n[1], (n[1] * n[4]) - (n[3] * n[2]));
  return n[0] + (n.flag("use_nesterov") ? (velocity * n[4]) - (n[3] * n[2]) : velocity);
}

/// (variable, mean, squares, the powers of both betas, lr, both betas, epsilon, gradient)
Tensor adam(N n) {
  const Tensor lr = n[5] * sqrt(1 - n[4]) / (1 - n[3]);
  Tensor mean = average(n[1], n[9], n[6]);
  const Tensor squares = average(n[2], square(n[9]), n[7]);
  if (n.flag("use_nesterov")) mean = (mean * n[6]) + (n[9] * (1 - n[6]));
  return n[0] - (mean * lr / (sqrt(squares) + n[8]));
}

/// (variable, squares, lr, [epsilon], gradient)
Tensor adagrad(N n) {
  const Tensor root = sqrt(n.flag("update_slots", true) ? set(n[1], n[1] + square(n[-1])) : n[1]);
  return n[0] - (n[-1] * n[2] / (n.inputs.size() > 4 ? root + n[3] : root));
}

/// (variable, squares, changes, lr, rho, epsilon, gradient)
Tensor adadelta(N n) {
  const Tensor squares = average(n[1], square(n[6]), n[4]);
  const Tensor change = sqrt(n[2] + n[5]) * rsqrt(squares + n[5]) * n[6];
  average(n[2], square(change), n[4]);
  return n[0] - (change * n[3]);
}

/// (variable, [mean], squares, velocity, lr, rho, momentum, epsilon, gradient)
Tensor rmsprop(N n) {
  Tensor variance = average(n[-7], square(n[-1]), n[-4]);
  if (n.inputs.size() > 8) variance = variance - square(average(n[1], n[-1], n[-4]));
  return n[0] - set(n[-6], (n[-6] * n[-3]) + (n[-1] * n[-5] * rsqrt(variance + n[-2])));
}

/// A sparse update: the gradient covers only some rows, whose indices are the next input. The other
/// rows of the variable and of the optimiser's state do not change.
template <Tensor (*next)(N)>
Tensor on_some_rows(N n) {
  Operation dense = n;
  const auto indices = std::ranges::find_if(dense.inputs, is_integer, &Tensor::dtype);
  if (indices == dense.inputs.end() || indices == dense.inputs.begin()) fail("it has no indices");
  const Tensor none = zeros_like(n[0]);
  const Tensor is_named = add_rows(none, *indices, ones_like(indices[-1])) != 0;
  indices[-1] = add_rows(none, *indices, indices[-1]);
  dense.inputs.erase(indices);

  std::vector<std::pair<Tensor, Tensor>> state;
  for (const Tensor& x : n.between(1, 0)) {
    if (is_op(x, variable_op) && x.shape() == n[0].shape()) state.emplace_back(x, identity(x));
  }
  Tensor value = where(is_named, next(dense), n[0]);
  for (const auto& [slot, before] : state) slot.assign(where(is_named, slot, before));
  return value;
}

Tensor rows_replaced(N n) { return put_rows(n[0], n[1], n[2]); }
Tensor rows_added(N n) { return add_rows(n[0], n[1], n[2]); }
Tensor rows_subtracted(N n) { return add_rows(n[0], n[1], -n[2]); }

/// Joins the strings among `items` into one message, and returns it with the other items.
std::pair<std::string, Tensors> message_and_data(const Tensors& items) {
  std::vector<std::string> words;
  Tensors data;
  for (const Tensor& x : items) {
    if (!is_opaque(x)) {
      data.push_back(x);
      continue;
    }
    std::ranges::copy(texts_of(x), std::back_inserter(words));
    if (!texts_of(x).empty())
      std::ranges::remove_copy_if(x.node().inputs, std::back_inserter(data), is_opaque);
  }
  return {fmt::to_string(fmt::join(words, " ")), data};
}

Outputs printed(N n) {
  const auto [message, data] = message_and_data(n.between(1, 0));
  return print(n[0], data, n.attr("message").s() + message);
}

Outputs printed_alone(N n) {
  const auto [message, data] = message_and_data(n.inputs);
  return group({print(scalar_tensor(true, DType::bool_), data, message)});
}

/// The tensors that the template refers to are printed after the text.
Outputs formatted(N n) {
  std::string text = n.attr("template").s();
  const std::string mark = n.has("placeholder") ? n.attr("placeholder").s() : "%s";
  for (std::size_t at = 0; !mark.empty() && (at = text.find(mark, at)) != std::string::npos;)
    text.erase(at, mark.size());
  return texts(n.inputs, {text});
}

Outputs asserted(N n) {
  const auto [message, data] = message_and_data(n.between(1, 0));
  return assert_that(n[0], data, message);
}

}  // namespace

Rules state_rules() {
  return {
      {"ReadVariableOp Snapshot DeepCopy", [](N n) -> Outputs { return identity(n[0]); }},
      {"StopGradient PreventGradient", [](N n) -> Outputs { return stop_gradient(n[0]); }},
      {"PlaceholderWithDefault",
       [](N n) -> Outputs {
         return placeholder_with_default(n[0], shape_from(n.attr("shape").shape()));
       }},
      {"NoOp ControlTrigger DisableCopyOnRead", [](N) -> Outputs { return group({}); }},

      {"Assign AssignVariableOp", assigned<assign>},
      {"AssignAdd AssignAddVariableOp", assigned<assign_add>},
      {"AssignSub AssignSubVariableOp", assigned<assign_sub>},
      {"ScatterUpdate ResourceScatterUpdate", updated<rows_replaced>},
      {"ScatterAdd ResourceScatterAdd", updated<rows_added>},
      {"ScatterSub ResourceScatterSub", updated<rows_subtracted>},
      {"ApplyGradientDescent ResourceApplyGradientDescent", updated<descent>},
      {"ApplyMomentum ResourceApplyMomentum", updated<momentum>},
      {"ResourceApplyKerasMomentum", updated<keras_momentum>},
      {"ApplyAdam ResourceApplyAdam", updated<adam>},
      {"ApplyAdagrad ApplyAdagradV2 ResourceApplyAdagrad ResourceApplyAdagradV2", updated<adagrad>},
      {"ApplyAdadelta ResourceApplyAdadelta", updated<adadelta>},
      {"ApplyRMSProp ApplyCenteredRMSProp ResourceApplyRMSProp ResourceApplyCenteredRMSProp",
       updated<rmsprop>},
      {"SparseApplyMomentum ResourceSparseApplyMomentum", updated<on_some_rows<momentum>>},
      {"ResourceSparseApplyKerasMomentum", updated<on_some_rows<keras_momentum>>},
      {"SparseApplyAdagrad SparseApplyAdagradV2 ResourceSparseApplyAdagrad "
       "ResourceSparseApplyAdagradV2",
       updated<on_some_rows<adagrad>>},
      {"SparseApplyAdadelta ResourceSparseApplyAdadelta", updated<on_some_rows<adadelta>>},
      {"SparseApplyRMSProp SparseApplyCenteredRMSProp ResourceSparseApplyRMSProp "
       "ResourceSparseApplyCenteredRMSProp",
       updated<on_some_rows<rmsprop>>},

      {"Print", printed},
      {"PrintV2", printed_alone},
      {"StringFormat", formatted},
      {"Assert", asserted},
      {"CheckNumerics CheckNumericsV2",
       [](N n) -> Outputs { return check_numerics(n[0], n.attr("message").s()); }},
  };
}

}  // namespace plait::tensorflow
