// The ops rnn, gru and lstm: the arithmetic of the cells, and the unrolled loop that defines them.
#include "ops/recurrent/recurrence.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "ops/composite.hpp"
#include "ops/indexing/checks.hpp"
#include "ops/support.hpp"
#include "plait/activations.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

using namespace recurrence;

Tensor activate(const CellActivation& activation, const Tensor& input) {
  using X = const Tensor&;
  static const std::map<std::string_view, Tensor (*)(X, double, double)> formulas{
      {"tanh", [](X x, double, double) { return tanh(x); }},
      {"sigmoid", [](X x, double, double) { return sigmoid(x); }},
      {"relu", [](X x, double, double) { return relu(x); }},
      {"softsign", [](X x, double, double) { return softsign(x); }},
      {"softplus", [](X x, double, double) { return softplus(x); }},
      {"hardsigmoid", [](X x, double, double) { return hardsigmoid(x); }},
      {"elu", [](X x, double a, double) { return elu(x, a); }},
      {"leaky_relu", [](X x, double a, double) { return leaky_relu(x, a); }},
      {"threshold", [](X x, double a, double) { return threshold(x, a, 0); }},
      {"affine", [](X x, double a, double b) { return a * x + b; }},
      {"clipped_affine", [](X x, double a, double b) { return clip(a * x + b, 0, 1); }},
      {"scaled_tanh", [](X x, double a, double b) { return a * tanh(b * x); }},
  };
  if (activation.function) return activation.function(input);
  return formulas.at(activation.name)(input, activation.alpha, activation.beta);
}

std::string default_activation(CellKind kind, std::size_t i) {
  return i == 0 && kind != CellKind::rnn ? "sigmoid" : "tanh";
}

/// One step of the loop. Its tensors are [batch, hidden, ...].
class CellStep {
 public:
  CellStep(const Tensors& inputs, const RecurrenceOptions& options)
      : options_(options), masks_(inputs.begin() + first_dropout_mask, inputs.end()) {
    if (inputs[peepholes].defined()) peepholes_ = split_gates(inputs[peepholes], 3, 0);
    const std::int64_t hidden = inputs[weight_hh].shape(1);
    Shape rows{gates_of(options.kind) * hidden};
    if (options.resets_first) rows = {2 * hidden, hidden};
    if (masks_.size() > 1) rows.assign(masks_.size(), hidden);
    const auto groups_of = [&](const Tensor& x) {
      return x.defined() && rows.size() > 1 ? split(x, rows) : Tensors(rows.size(), x);
    };
    weights_ = groups_of(inputs[weight_hh]);
    biases_ = groups_of(inputs[bias_hh]);
    for (Tensor& weight : weights_) weight = weight.ndim() == 2 ? matrix_transpose(weight) : weight;
  }

  /// The next states, for an input x that is already projected.
  Tensors operator()(const Tensor& x, const Tensors& state) const {
    const Tensor h = masks_.size() == 1 ? state[0] * masks_[0] : state[0];
    if (options_.kind == CellKind::gru) return {gru_step(x, h)};
    const Tensor sums = project(h, 0, weights_.size()) + x;
    return options_.kind == CellKind::lstm ? lstm_step(sums, state[1]) : Tensors{f(0, sums)};
  }

 private:
  static Tensors split_gates(const Tensor& x, std::int64_t count, int axis = 1) {
    return split(x, Shape(count, x.shape(axis) / count), axis);
  }

  /// Applies activation `i`.
  [[nodiscard]] Tensor f(std::size_t i, const Tensor& x) const {
    return activate(options_.activations.empty()
                        ? CellActivation{default_activation(options_.kind, i)}
                        : options_.activations.at(i),
                    options_.clip > 0 ? clip(x, -options_.clip, options_.clip) : x);
  }

  /// Projects the hidden state with the groups [first, stop) of recurrent weights.
  [[nodiscard]] Tensor project(const Tensor& h, std::size_t first, std::size_t stop) const {
    Tensors parts;
    for (std::size_t i = first; i < stop; ++i) {
      const Tensor x = masks_.size() > 1 ? h * masks_[i] : h;
      if (weights_[i].ndim() > 2) {
        parts.push_back(convolution(x, weights_[i], biases_[i], {.auto_pad = AutoPad::same_upper}));
      } else {
        const Tensor y = matmul(x, weights_[i]);
        parts.push_back(biases_[i].defined() ? y + biases_[i] : y);
      }
    }
    return parts.size() == 1 ? parts.front() : concat(parts, 1);
  }

  [[nodiscard]] Tensor gru_step(const Tensor& x, const Tensor& h) const {
    const std::size_t groups = weights_.size();
    const Tensors a = split_gates(x, 3);
    const Tensors b = options_.resets_first ? split_gates(project(h, 0, groups - 1), 2)
                                            : split_gates(project(h, 0, groups), 3);
    const Tensor reset = f(0, a[0] + b[0]);
    const Tensor candidate = f(
        1, a[2] + (options_.resets_first ? project(reset * h, groups - 1, groups) : reset * b[2]));
    return candidate + f(0, a[1] + b[1]) * (h - candidate);
  }

  [[nodiscard]] Tensors lstm_step(const Tensor& all_sums, const Tensor& c) const {
    const Tensors sums = split_gates(all_sums, 4);
    const auto gate = [&](const Tensor& sum, std::size_t peephole, const Tensor& cell) {
      return f(0, peepholes_.empty() ? sum : sum + peepholes_[peephole] * cell);
    };
    const Tensor input_gate = gate(sums[0], 0, c);
    const Tensor forget_gate = options_.couples_gates ? 1 - input_gate : gate(sums[1], 1, c);
    const Tensor next = forget_gate * c + input_gate * f(1, sums[2]);
    return {gate(sums[3], 2, next) * f(2, next), next};
  }

  const RecurrenceOptions& options_;
  Tensors masks_;
  Tensors peepholes_;
  /// Gates that multiply the same operand form a group, and share one matmul or convolution.
  Tensors weights_;
  Tensors biases_;
};

/// Appends the slices of x along its first axis. The gradient of a slice is as large as its source,
/// so halving makes the backward pass O(n log n), where slicing x n times would make it O(n²).
void unstack(const Tensor& x, Tensors& slices) {
  const std::int64_t count = x.shape(0);
  if (count == 1) slices.push_back(squeeze(x, 0));
  if (count <= 1) return;
  for (const Tensor& half : split(x, {count / 2, count - (count / 2)})) unstack(half, slices);
}

/// Widens the inputs, and projects the whole sequence with `weight_ih` and `bias_ih`.
void project_sequence(Tensors& inputs, CellKind kind) {
  require_few(inputs[sequence].shape(0), "steps in a recurrent layer");
  for (Tensor& input : inputs) input = input.defined() ? widened(input) : input;
  if (!inputs[weight_ih].defined()) return;
  // Only the reset gate of a GRU comes between the two biases.
  if (kind != CellKind::gru && inputs[bias_ih].defined() && inputs[bias_hh].defined())
    inputs[bias_ih] = inputs[bias_ih] + std::exchange(inputs[bias_hh], {});
  inputs[sequence] = linear(inputs[sequence], std::exchange(inputs[weight_ih], {}),
                            std::exchange(inputs[bias_ih], {}));
}

/// The result of the node, for inputs that are undefined where they are omitted.
Tensor unroll(Tensors inputs, const RecurrenceOptions& options) {
  const DType dtype = inputs[sequence].dtype();
  const std::int64_t count = inputs[sequence].shape(0);
  project_sequence(inputs, options.kind);
  const CellStep step(inputs, options);

  const Tensor& x = inputs[sequence];
  Shape shape(x.shape().begin() + 1, x.shape().end());
  shape[1] = inputs[weight_hh].shape(1);
  Tensors state(inputs.begin() + first_h, inputs.begin() + first_h + states_of(options.kind));
  for (Tensor& first : state)
    first =
        broadcast_to((first.defined() ? first : scalar_tensor(0, x.dtype())).to(x.device()), shape);

  Tensor lengths = inputs[step_counts];
  if (lengths.defined() && count > 0)
    lengths = expand_dims(checked_indices(lengths.to(x.device()), count + 1), 1);
  Tensors items;
  unstack(x, items);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t time = options.reverse ? count - 1 - i : i;
    Tensors next = step(items[time], state);
    const auto advance_only = [&](Tensor active) {
      while (active.ndim() < std::ssize(shape)) active = expand_dims(active, -1);
      for (std::size_t k = 0; k < next.size(); ++k) next[k] = where(active, next[k], state[k]);
      return active;
    };
    if (inputs[step_mask].defined())
      advance_only(transpose(slice(inputs[step_mask], time, time + 1), 0, 1));
    items[time] = next[0];
    if (lengths.defined()) items[time] = where(advance_only(lengths > time), items[time], 0);
    state = std::move(next);
  }
  items.insert(items.end(), state.begin(), state.end());
  return astype(stack(items), dtype);
}

/// An option at its default has no attribute, so equal cells give equal nodes.
Attributes attributes_of(const RecurrenceOptions& options) {
  Attributes attributes{{"kind", options.kind}, {"reverse", options.reverse}};
  std::vector<std::string> names;
  std::vector<double> parameters;
  bool is_default = true;
  for (const CellActivation& each : options.activations) {
    is_default = is_default && each.name == default_activation(options.kind, names.size());
    names.push_back(each.name);
    parameters.insert(parameters.end(), {each.alpha, each.beta});
  }
  if (!is_default)
    attributes.insert(attributes.end(), {{"activations", names}, {"alpha_beta", parameters}});
  if (options.clip > 0) attributes.emplace_back("clip", options.clip);
  if (options.resets_first) attributes.emplace_back("resets_first", true);
  if (options.couples_gates) attributes.emplace_back("couples_gates", true);
  return attributes;
}

Shape recurrence_shape(const Call& call) {
  const auto kind = call.attr<CellKind>("kind");
  const Tensors inputs = recurrence_inputs(call);
  const Shape& x = call.shape(sequence);
  const bool convolves = !inputs[weight_ih].defined() && call.shape(weight_hh).size() > 2;
  if (x.size() != (convolves ? call.shape(weight_hh).size() + 1 : 3))
    fail("the input must be [steps, batch, size], not {}", to_string(x));
  const std::int64_t hidden = call.input(weight_hh).shape(convolves ? 1 : -1);
  const std::int64_t rows = element_count({gates_of(kind), hidden});
  const auto require = [&](Input input, std::string_view name, const Shape& shape) {
    if (!inputs[input].defined() || std::ranges::equal(call.shape(input), shape, sizes_fit)) return;
    fail("{} is {}, but a batch of {} with {} features and a hidden size of {} needs {}", name,
         to_string(call.shape(input)), x[1], x[2], hidden, to_string(shape));
  };
  Shape result = x;
  result[0] = x[0] == unknown_dim ? unknown_dim : x[0] + states_of(kind);
  result[2] = hidden;
  require(weight_ih, "weight_ih", {rows, x[2]});
  if (!convolves) require(weight_hh, "weight_hh", {rows, hidden});
  require(bias_ih, "bias_ih", {rows});
  require(bias_hh, "bias_hh", {rows});
  require(first_h, "the hidden state", {result.begin() + 1, result.end()});
  require(first_c, "the cell state", {result.begin() + 1, result.end()});
  require(step_counts, "lengths", {x[1]});
  require(peepholes, "the peephole weight", {element_count({3, hidden})});
  return result;
}

Tensor unroll_call(const Call& call) {
  return unroll(recurrence_inputs(call), recurrence_options(call));
}

/// The backward pass needs every step's gates, so a compiled training step unrolls at once.
Tensor unroll_for_training(const Call& call) {
  return is_traced_for_training(call) ? unroll_call(call) : Tensor();
}

/// (those of recurrence::Input; those of attributes_of()), for each CellKind.
const std::array<Op, 3> recurrence_ops{{
    {.name = "rnn",
     .shape = recurrence_shape,
     .expand = unroll_for_training,
     .decompose = unroll_call},
    {.name = "gru",
     .shape = recurrence_shape,
     .expand = unroll_for_training,
     .decompose = unroll_call},
    {.name = "lstm",
     .shape = recurrence_shape,
     .expand = unroll_for_training,
     .decompose = unroll_call},
}};

Tensor apply_recurrence(Tensors inputs, const RecurrenceOptions& options) {
  while (inputs.size() > step_mask && !inputs.back().defined()) inputs.pop_back();
  const Tensor omitted = scalar_tensor(0, inputs[sequence].dtype());
  for (Tensor& input : inputs) {
    if (!input.defined()) {
      input = omitted;
    } else if (is_ranked(input) && input.ndim() == 0) {
      fail("{}: a weight, a state or a length cannot have rank 0", op_name_of(options.kind));
    }
  }
  return plait::apply(recurrence_ops.at(static_cast<std::size_t>(options.kind)), std::move(inputs),
                      attributes_of(options));
}

}  // namespace

std::string_view op_name_of(CellKind kind) {
  return recurrence_ops.at(static_cast<std::size_t>(kind)).name;
}

Tensor reordered_gates(const Tensor& x, const Shape& order) {
  if (!x.defined() || std::ranges::is_sorted(order)) return x;
  const Tensors gates = split(x, Shape(order.size(), x.shape(0) / std::ssize(order)));
  Tensors reordered;
  for (const std::int64_t gate : order) reordered.push_back(gates[gate]);
  return concat(reordered);
}

Tensors recur(Tensors inputs, const RecurrenceOptions& options) {
  inputs.resize(std::max<std::size_t>(inputs.size(), first_dropout_mask));
  const auto operands = std::span(inputs).first(step_counts);
  DType dtype = inputs[sequence].dtype();
  for (const Tensor& x : operands) dtype = x.defined() ? result_type(dtype, x.dtype()) : dtype;
  for (Tensor& x : operands) x = x.defined() ? astype(x, dtype) : x;

  const auto is_opaque = [](const CellActivation& each) { return each.function != nullptr; };
  const Tensor all = std::ranges::any_of(options.activations, is_opaque)
                         ? unroll(std::move(inputs), options)
                         : apply_recurrence(std::move(inputs), options);
  const std::int64_t states = states_of(options.kind);
  Tensors results{slice(all, 0, -states)};
  if (states == 2) results.push_back(slice(all, -2, -1));
  results.push_back(slice(all, -1, std::numeric_limits<std::int64_t>::max()));
  return results;
}

bool is_recurrence(const Tensor& x) {
  return std::ranges::any_of(recurrence_ops, [&](const Op& op) { return is_op(x, op); });
}

Tensors recurrence_inputs(const Call& call) {
  Tensors inputs = call.inputs();
  for (Tensor& input : inputs) input = input.ndim() > 0 ? input : Tensor();
  inputs.resize(std::max<std::size_t>(inputs.size(), first_dropout_mask));
  return inputs;
}

RecurrenceOptions recurrence_options(const Call& call) {
  RecurrenceOptions options{.kind = call.attr<CellKind>("kind"),
                            .reverse = call.attr<bool>("reverse"),
                            .clip = call.has("clip") ? call.attr<double>("clip") : 0,
                            .resets_first = call.has("resets_first"),
                            .couples_gates = call.has("couples_gates")};
  if (!call.has("activations")) return options;
  const auto parameters = call.attr<std::vector<double>>("alpha_beta");
  for (std::size_t i = 0; const auto& name : call.attr<std::vector<std::string>>("activations")) {
    options.activations.push_back({name, parameters[i], parameters[i + 1]});
    i += 2;
  }
  return options;
}

Tensor with_sequence_projected(const Call& call) {
  Tensors inputs = recurrence_inputs(call);
  if (!inputs[weight_ih].defined()) return {};
  const RecurrenceOptions options = recurrence_options(call);
  project_sequence(inputs, options.kind);
  return astype(apply_recurrence(std::move(inputs), options), call.output().dtype());
}

bool has_standard_activations(const RecurrenceOptions& options) {
  const bool is_relu = options.kind == CellKind::rnn && !options.activations.empty() &&
                       options.activations[0].name == "relu";
  return (options.activations.empty() || is_relu) && options.clip == 0 && !options.couples_gates;
}

bool is_projected_standard_cell(const Call& call) {
  const Tensors in = recurrence_inputs(call);
  const Shape& x = call.shape(sequence);
  return has_standard_activations(recurrence_options(call)) && call.inputs().size() <= peepholes &&
         !in[weight_ih].defined() && in[weight_hh].ndim() == 2 && x[2] == in[weight_hh].shape(0) &&
         (!in[step_mask].defined() || in[step_mask].shape() == Shape{x[0], x[1]});
}

bool is_standard_recurrence(const Call& call) {
  const RecurrenceOptions options = recurrence_options(call);
  return has_standard_activations(options) && !options.resets_first &&
         call.inputs().size() == step_mask && call.input(weight_ih).ndim() > 0;
}

}  // namespace plait
