// Ops that run subgraphs. All except If are loops.
#include "core/tensor/sequence.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Tensor always() { return scalar_tensor(true, DType::bool_); }
Tensor scalar(const Tensor& x) { return reshape(x, Shape{}); }
Tensor length_of(const Tensor& x, std::int64_t axis) {
  return take(shape_of(x), int64_tensor(axis));
}

/// The body of a loop, with the parameters that every body has: the index, the condition and the
/// carried values.
struct Iteration {
  explicit Iteration(const Tensors& carried, ClosureBuilder* outer = nullptr) : builder(outer) {
    for (const Tensor& x : carried) state.push_back(builder.parameter(x));
  }

  /// Runs the body `trips` times. `outputs` are the carried values, then the values to stack.
  Tensors repeat(const Tensor& trips, const Tensors& carried, Tensors outputs) && {
    outputs.insert(outputs.begin(), condition);
    return loop(trips, always(), carried, std::move(builder).finish(outputs));
  }

  ClosureBuilder builder;
  Tensor index = builder.parameter(int64_tensor(0));
  Tensor condition = builder.parameter(always());
  Tensors state;
};

Tensors conditional(const Node& n) {
  const auto closure = [&](std::string_view name) {
    ClosureBuilder builder;
    const Tensors outputs = n.body(name, builder, {});
    return std::move(builder).finish(outputs);
  };
  const Closure yes = closure("then_branch");
  return branch(n.input(0), yes, closure("else_branch"));
}

Tensors general_loop(const Node& n) {
  const Tensors carried = inputs_from(n, 2);
  Iteration step(carried);
  Tensors arguments{step.index, step.condition};
  arguments.insert(arguments.end(), step.state.begin(), step.state.end());
  Tensors outputs = n.body("body", step.builder, arguments);
  if (outputs.empty()) fail("its body must give a condition");
  // With a trip count and no condition, this is a `for` loop, which ignores the body's condition.
  outputs.front() = n.has_input(0) && !n.has_input(1) ? step.condition : scalar(outputs.front());
  return loop(n.has_input(0) ? scalar(n.input(0)) : int64_tensor(open_end),
              n.has_input(1) ? scalar(n.input(1)) : always(), carried,
              std::move(step.builder).finish(outputs));
}

/// Entry `i` of an attribute that has one for each input or output that is scanned.
std::int64_t entry(const Node& n, std::string_view name, std::size_t i) {
  if (!n.has(name)) return 0;
  if (i >= n.integers(name).size()) fail("{} has no entry {}", name, i);
  return n.integers(name)[i];
}

/// Moves the first axis of x to `axis`. An Einsum can do that without knowing the rank.
Tensor with_first_axis_at(const Node& n, std::int64_t axis, const Tensor& x) {
  constexpr std::string_view letters = "bcdefghijklmnopqrstuvwxyz";
  if (axis == 0) return x;
  const std::int64_t passed = axis < 0 ? -1 - axis : axis;
  if (passed > std::ssize(letters)) fail("its results have no axis {}", axis);
  const std::string_view others = letters.substr(0, passed);
  return call(n, "Einsum", {x},
              {{"equation", axis < 0 ? fmt::format("a...{0}->...a{0}", others)
                                     : fmt::format("a{0}...->{0}a...", others)}});
}

/// How many of a Scan's `operands` are state. The rest are scanned.
std::size_t state_count(const Node& n, const Tensors& operands) {
  const std::int64_t scanned = n.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(operands))
    fail("it cannot scan {} of {} inputs", scanned, operands.size());
  return operands.size() - scanned;
}

Tensors scanned(const Node& n) {
  const Tensors operands = inputs_from(n, 0);
  const std::size_t states = state_count(n, operands);
  const Tensors carried(operands.begin(), operands.begin() + states);
  Iteration step(carried);
  Tensors arguments = step.state;
  Tensor trips = length_of(operands[states], entry(n, "scan_input_axes", 0));
  for (std::size_t i = 0; states + i < operands.size(); ++i) {
    if (i > 0) {
      const Tensor length = length_of(operands[states + i], entry(n, "scan_input_axes", i));
      trips = provided_that(trips, length - trips, 0, 0, "the lengths of its inputs differ by {}");
    }
    const Tensor position =
        entry(n, "scan_input_directions", i) != 0 ? -1 - step.index : step.index;
    arguments.push_back(take(step.builder.capture(operands[states + i]), position,
                             checked_axis(entry(n, "scan_input_axes", i))));
  }
  const Tensors outputs = n.body("body", step.builder, arguments);
  Tensors results = std::move(step).repeat(trips, carried, outputs);
  for (std::size_t i = 0; states + i < results.size(); ++i) {
    Tensor& y = results[states + i];
    if (entry(n, "scan_output_directions", i) != 0) y = flip(y, 0);
    y = with_first_axis_at(n, entry(n, "scan_output_axes", i), y);
  }
  return results;
}

/// In opset 8 everything has a batch axis, and input 0 may give each sample a length of its own.
Tensors batched_scan(const Node& n) {
  const Tensors operands = inputs_from(n, 1);
  const std::size_t states = state_count(n, operands);
  Iteration sample({});
  const auto of_sample = [&](const Tensor& x) {
    return take(sample.builder.capture(x), sample.index);
  };
  Tensors carried;
  for (std::size_t i = 0; i < states; ++i) carried.push_back(of_sample(operands[i]));
  const Tensor trips = length_of(of_sample(operands.back()), 0);

  Iteration step(carried, &sample.builder);
  const Tensor length = step.builder.capture(n.has_input(0) ? of_sample(n.input(0)) : trips);
  Tensors arguments = step.state;
  for (std::size_t i = 0; states + i < operands.size(); ++i) {
    const Tensor position =
        entry(n, "directions", i) != 0 ? maximum(length - 1 - step.index, 0) : step.index;
    arguments.push_back(take(step.builder.capture(of_sample(operands[states + i])), position));
  }
  Tensors outputs = n.body("body", step.builder, arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] =
        where(step.index < length, outputs[i], i < states ? step.state[i] : zeros_like(outputs[i]));
  }
  const Tensors results = std::move(step).repeat(trips, carried, outputs);
  return std::move(sample).repeat(length_of(operands.back(), 0), {}, results);
}

Tensors sequence_map(const Node& n) {
  Iteration step({});
  Tensors arguments;
  for (const Tensor& x : inputs_from(n, 0)) {
    const Tensor whole = step.builder.capture(x);
    arguments.push_back(is_sequence(x) ? call(n, "SequenceAt", {whole, step.index}) : whole);
  }
  Tensors outputs = n.body("body", step.builder, arguments);
  Tensors empty;
  for (Tensor& y : outputs) {
    empty.push_back(call(n, "SequenceEmpty", {}, {{"dtype", encode_dtype(y.dtype())}}));
    y = call(n, "SequenceInsert", {step.builder.parameter(empty.back()), y});
  }
  return std::move(step).repeat(call(n, "SequenceLength", {n.input(0)}), empty, outputs);
}

}  // namespace

Rules control_rules() {
  return {
      {"If", {.attributes = "then_branch else_branch", .outputs = any_number}, conditional},
      {"Loop", {.attributes = "body", .outputs = any_number}, general_loop},
      {"Scan",
       {.attributes = "body num_scan_inputs directions scan_input_axes scan_input_directions "
                      "scan_output_axes scan_output_directions",
        .outputs = any_number},
       [](const Node& n) { return n.opset() < 9 ? batched_scan(n) : scanned(n); }},
      {"SequenceMap", {.attributes = "body", .outputs = any_number}, sequence_map},
  };
}

}  // namespace plait::onnx
