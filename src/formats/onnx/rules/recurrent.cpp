// RNN, GRU and LSTM. They allow more than the public ops do, and share their loop.
#include <functional>
#include <map>

#include "core/support/names.hpp"
#include "formats/onnx/rules/families.hpp"
#include "ops/network/layers.hpp"
#include "ops/network/unroll.hpp"
#include "plait/activations.hpp"

namespace plait::onnx {
namespace {

enum Input : std::uint8_t {
  sequence,
  input_weights,
  state_weights,
  biases,
  lengths,
  first_h,
  first_c,
  peepholes
};

using Activation = std::function<Tensor(const Tensor&)>;

struct Formula {
  Tensor (*apply)(const Tensor& x, double alpha, double beta);
  /// Its defaults, for those of the two that it takes.
  std::optional<double> alpha{};
  std::optional<double> beta{};
};

const Formula& formula_named(const std::string& name) {
  static const std::map<std::string_view, Formula> formulas{
      {"relu", {[](const Tensor& x, double, double) { return relu(x); }}},
      {"tanh", {[](const Tensor& x, double, double) { return tanh(x); }}},
      {"sigmoid", {[](const Tensor& x, double, double) { return sigmoid(x); }}},
      {"softsign", {[](const Tensor& x, double, double) { return softsign(x); }}},
      {"softplus", {[](const Tensor& x, double, double) { return softplus(x); }}},
      {"elu", {[](const Tensor& x, double a, double) { return elu(x, a); }, 1}},
      {"leakyrelu", {[](const Tensor& x, double a, double) { return leaky_relu(x, a); }, 0.01}},
      {"thresholdedrelu",
       {[](const Tensor& x, double a, double) { return threshold(x, a, 0); }, 1}},
      {"affine", {[](const Tensor& x, double a, double b) { return a * x + b; }, 1, 0}},
      {"scaledtanh", {[](const Tensor& x, double a, double b) { return a * tanh(b * x); }, 1, 1}},
      {"hardsigmoid",
       {[](const Tensor& x, double a, double b) { return clip(a * x + b, 0, 1); }, 0.2, 0.5}},
  };
  const auto found = formulas.find(lower_case(name));
  if (found == formulas.end()) fail("there is no activation \"{}\"", name);
  return found->second;
}

/// Those of all directions. Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Activation> activations_of(const Node& n, const std::vector<std::string>& usual) {
  Texts names = n.has("activations") ? n.texts("activations") : usual;
  if (!n.has("activations")) names.insert(names.end(), usual.begin(), usual.end());
  Reals alphas = n.attr("activation_alpha", Reals());
  Reals betas = n.attr("activation_beta", Reals());
  const auto next = [](std::vector<double>& numbers, std::optional<double> fallback) {
    if (!fallback || numbers.empty()) return fallback.value_or(0);
    const double number = numbers.front();
    numbers.erase(numbers.begin());
    return number;
  };
  const double bound = n.attr("clip", 0.0);
  std::vector<Activation> all;
  for (const std::string& name : names) {
    const Formula& formula = formula_named(name);
    all.emplace_back([&formula, bound, alpha = next(alphas, formula.alpha),
                      beta = next(betas, formula.beta)](const Tensor& x) {
      return formula.apply(bound > 0 ? clip(x, -bound, bound) : x, alpha, beta);
    });
  }
  return all;
}

Tensors parts_of(const Tensor& x, std::int64_t count) {
  return split(x, Shape(count, x.shape(-1) / count), -1);
}

/// One direction of a node.
struct Pass {
  const Node& node;
  std::int64_t index;
  std::span<const Activation> f;

  /// Its share of an input, or an undefined tensor.
  [[nodiscard]] Tensor of(Input input, int axis = 0) const {
    return node.has_input(input)
               ? squeeze(narrow(widened(node.input(input)), axis, index, index + 1), axis)
               : Tensor();
  }
};

RecurrentStep rnn_step(const Pass& pass, const Tensor& weights, const Tensor& bias) {
  return [=, f = pass.f](const Tensor& x, const Tensors& state) -> Tensors {
    return {f[0](x + linear(state[0], weights, bias))};
  };
}

RecurrentStep gru_step(const Pass& pass, const Tensor& weights, const Tensor& bias) {
  const std::int64_t size = weights.shape(1);
  const Tensors w = split(weights, {2 * size, size});
  const Tensors b = bias.defined() ? split(bias, {2 * size, size}) : Tensors(2);
  return [=, f = pass.f, resets_last = pass.node.attr("linear_before_reset", false)](
             const Tensor& x, const Tensors& state) -> Tensors {
    const Tensor& h = state[0];
    const Tensors inputs = split(x, {2 * size, size}, 1);
    const Tensors gates = parts_of(f[0](inputs[0] + linear(h, w[0], b[0])), 2);
    const Tensor candidate = f[1](inputs[1] + (resets_last ? gates[1] * linear(h, w[1], b[1])
                                                           : linear(gates[1] * h, w[1], b[1])));
    return {candidate + gates[0] * (h - candidate)};
  };
}

RecurrentStep lstm_step(const Pass& pass, const Tensor& weights, const Tensor& bias) {
  const Tensors peeps =
      pass.node.has_input(peepholes) ? parts_of(pass.of(peepholes), 3) : Tensors();
  return [=, f = pass.f, coupled = pass.node.attr("input_forget", false)](
             const Tensor& x, const Tensors& state) -> Tensors {
    enum Gate : std::uint8_t { input, output, forget, candidate };
    const Tensors sums = parts_of(x + linear(state[0], weights, bias), 4);
    const auto gate = [&](Gate which, const Tensor& cell) {
      return f[0](peeps.empty() ? sums[which] : sums[which] + peeps[which] * cell);
    };
    const Tensor admits = gate(input, state[1]);
    const Tensor cell =
        (coupled ? 1 - admits : gate(forget, state[1])) * state[1] + admits * f[1](sums[candidate]);
    return {gate(output, cell) * f[2](cell), cell};
  };
}

struct Cell {
  RecurrentStep (*step)(const Pass&, const Tensor& weights, const Tensor& bias);
  CellKind kind;
  /// The usual ones, for one direction.
  std::vector<std::string> activations;
};

Tensors recur(const Node& n, const Cell& cell) {
  const bool batch_first = n.attr("layout", false);
  const std::string_view direction = n.attr("direction", "forward");
  const std::int64_t directions = direction == "bidirectional" ? 2 : 1;
  const Tensor all_weights = at_least(3, n.input(state_weights));
  const std::int64_t size = all_weights.shape(2);
  const std::int64_t gates = gates_of(cell.kind);
  if (n.input(sequence).ndim() != 3 ||
      all_weights.shape() != Shape{directions, gates * size, size}) {
    fail("the input {} and the recurrent weights {} do not fit {} directions of {} gates",
         to_string(n.input(sequence).shape()), to_string(all_weights.shape()), directions, gates);
  }
  const std::vector<Activation> activations = activations_of(n, cell.activations);
  const std::int64_t each = std::ssize(cell.activations);
  if (std::ssize(activations) < each * directions)
    fail("it needs {} activations, not {}", each * directions, activations.size());

  const Tensor x = widened(batch_first ? transpose(n.input(sequence), 0, 1) : n.input(sequence));
  // For each output, its part in each direction.
  std::vector<Tensors> parts(1 + states_of(cell.kind));
  for (std::int64_t index = 0; index < directions; ++index) {
    const Pass pass{n, index, std::span(activations).subspan(index * each)};
    const Tensors bias = n.has_input(biases) ? parts_of(pass.of(biases), 2) : Tensors(2);
    Tensors first{pass.of(first_h, batch_first ? 1 : 0), pass.of(first_c, batch_first ? 1 : 0)};
    first.resize(states_of(cell.kind));
    for (Tensor& state : first) {
      if (!state.defined()) state = zeros({x.shape(1), size}, {x.dtype(), home_of(x)});
    }
    const Unrolled run = unroll(linear(x, pass.of(input_weights), bias[0]), first,
                                cell.step(pass, pass.of(state_weights), bias[1]),
                                direction == "reverse" || index == 1, n.optional_input(lengths));
    parts[0].push_back(run.outputs);
    for (std::size_t i = 1; i < parts.size(); ++i) parts[i].push_back(run.state[i - 1]);
  }
  Tensors results;
  for (const Tensors& part : parts) {
    Tensor& y = results.emplace_back(astype(stack(part, -3), n.input(sequence).dtype()));
    if (batch_first) y = results.size() == 1 ? permute_dims(y, {2, 0, 1, 3}) : transpose(y, 0, 1);
  }
  return results;
}

}  // namespace

Rules recurrent_rules() {
  static const std::string common =
      "activation_alpha activation_beta activations clip hidden_size layout "
      "direction=forward|reverse|bidirectional";
  static const std::string of_gru = common + " linear_before_reset";
  static const std::string of_lstm = common + " input_forget";
  return {
      {"RNN",
       {common, Needs::shapes, 2},
       [](const Node& n) { return recur(n, {rnn_step, CellKind::rnn, {"Tanh"}}); }},
      {"GRU",
       {of_gru, Needs::shapes, 2},
       [](const Node& n) { return recur(n, {gru_step, CellKind::gru, {"Sigmoid", "Tanh"}}); }},
      {"LSTM",
       {of_lstm, Needs::shapes, 3},
       [](const Node& n) {
         return recur(n, {lstm_step, CellKind::lstm, {"Sigmoid", "Tanh", "Tanh"}});
       }},
  };
}

}  // namespace plait::onnx
