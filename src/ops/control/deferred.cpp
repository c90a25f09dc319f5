#include "ops/control/deferred.hpp"

#include <algorithm>
#include <array>

#include "core/graph/dag.hpp"
#include "core/tensor/sequence.hpp"

namespace plait {
namespace {

struct Held {
  Meaning meaning;
  /// Whether each input of `meaning` is among those of the call.
  std::vector<bool> given;
  std::vector<Type> results;
};

const Held& held_by(const Call& call) {
  return *static_cast<const Held*>(call.attr<std::shared_ptr<const void>>("held").get());
}

Tensors run(const Call& call) {
  const Held& held = held_by(call);
  Tensors inputs;
  auto next = call.inputs().begin();
  for (const bool given : held.given) inputs.push_back(given ? *next++ : Tensor());
  Tensors outputs = held.meaning(inputs);
  if (outputs.size() < held.results.size())
    fail("it gave {} outputs, but {} are needed", outputs.size(), held.results.size());
  for (std::size_t i = 0; i < held.results.size(); ++i) {
    if (outputs[i].dtype() == held.results[i].dtype) continue;
    fail("output {} is {}, not {}; register the rule with the `dtypes` of its outputs", i,
         to_string(outputs[i].dtype()), to_string(held.results[i].dtype));
  }
  return outputs;
}

/// (inputs...; .op, held)
const Op held_op{
    .name = "rule",
    .expand = [](const Call& call) { return as_sequence(run(call)); },
    .operands = Operands::anything,
    .kind = gives_sequence,
};

/// The same, for one result of a known rank.
const Op held_tensor_op{
    .name = "rule",
    .dtype = [](const Call& call) { return held_by(call).results.front().dtype; },
    .shape = [](const Call& call) { return held_by(call).results.front().shape; },
    .expand = [](const Call& call) { return run(call).front(); },
    .operands = Operands::anything,
};

/// As held_op, for meanings that read the elements of the last input, the last two, and so on.
const auto held_for_values_ops = [] {
  std::array<Op, 4> ops;
  for (std::size_t count = 1; Op & op : ops) {
    op = held_op;
    op.value_inputs = count++;
  }
  return ops;
}();

/// As held_tensor_op. It becomes what the replaying Model's mode asks for.
const Op held_for_training_op{
    .name = "in_training",
    .shape = same_as_input,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      if (!training) return {};
      return *training ? run(call).front() : call.input(0);
    },
};

Tensors hold(const Op& holder, std::string_view op, Tensors inputs,
             const std::vector<Type>& results, Meaning meaning) {
  Held held{.meaning = std::move(meaning), .given = {}, .results = results};
  for (const Tensor& x : inputs) held.given.push_back(x.defined());
  std::erase_if(inputs, [](const Tensor& x) { return !x.defined(); });
  if (inputs.size() < holder.value_inputs)
    fail("{}: it needs {} inputs, but has {}", op, holder.value_inputs, inputs.size());
  const std::shared_ptr<const void> opaque = std::make_shared<const Held>(std::move(held));
  const Tensor all =
      plait::apply(holder, std::move(inputs), {{".op", std::string(op)}, {"held", opaque}});
  if (holder.kind == nullptr) return {all};

  Tensors outputs;
  for (const Type& type : results) outputs.push_back(item_of(all, outputs.size(), type));
  return outputs;
}

}  // namespace

Tensors defer(std::string_view op, Tensors inputs, const std::vector<Type>& results,
              Meaning meaning) {
  const auto is_known = [](const Tensor& x) { return !x.defined() || x.node().type.is_static(); };
  if (std::ranges::all_of(inputs, is_known)) return meaning(inputs);
  const bool gives_tensor = results.size() == 1 && results.front().ranked;
  return hold(gives_tensor ? held_tensor_op : held_op, op, std::move(inputs), results,
              std::move(meaning));
}

Tensors once_decided(std::string_view op, Tensors inputs, const std::vector<Type>& results,
                     Meaning meaning, std::size_t values) {
  return hold(held_for_values_ops.at(values - 1), op, std::move(inputs), results,
              std::move(meaning));
}

Tensor in_training(std::string_view op, Tensors inputs, Meaning meaning) {
  const Type result = inputs.front().node().type;
  return hold(held_for_training_op, op, std::move(inputs), {result}, std::move(meaning)).front();
}

}  // namespace plait
