// RNN, GRU and LSTM. Each direction becomes one call of recur().
#include <map>

#include "core/support/names.hpp"
#include "formats/onnx/rules/families.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace plait::onnx {
namespace {

/// The activations of all directions. Each one that takes an alpha or a beta consumes the next.
std::vector<CellActivation> activations_of(const Node& n) {
  struct Entry {
    const char* name;
    /// The defaults of the parameters that it takes.
    std::optional<double> alpha{};
    std::optional<double> beta{};
  };
  static const std::map<std::string_view, Entry> entries{
      {"relu", {"relu"}},
      {"tanh", {"tanh"}},
      {"sigmoid", {"sigmoid"}},
      {"softsign", {"softsign"}},
      {"softplus", {"softplus"}},
      {"elu", {"elu", 1}},
      {"leakyrelu", {"leaky_relu", 0.01}},
      {"thresholdedrelu", {"threshold", 1}},
      {"affine", {"affine", 1, 0}},
      {"scaledtanh", {"scaled_tanh", 1, 1}},
      {"hardsigmoid", {"clipped_affine", 0.2, 0.5}},
  };
  Reals alphas = n.attr("activation_alpha", Reals());
  Reals betas = n.attr("activation_beta", Reals());
  const auto next = [](Reals& numbers, std::optional<double> fallback) {
    if (!fallback || numbers.empty()) return fallback.value_or(0);
    const double number = numbers.front();
    numbers.erase(numbers.begin());
    return number;
  };
  std::vector<CellActivation> all;
  for (const std::string& name : n.texts("activations")) {
    const auto found = entries.find(lower_case(name));
    if (found == entries.end()) fail("there is no activation \"{}\"", name);
    const Entry& entry = found->second;
    all.push_back({entry.name, next(alphas, entry.alpha), next(betas, entry.beta)});
  }
  return all;
}

RecurrenceOptions cell_options(const Node& n, CellKind kind, int direction, int directions) {
  RecurrenceOptions options{
      .kind = kind,
      .reverse = n.attr("direction", "forward") == "reverse" || direction == 1,
      .clip = n.attr("clip", 0.0),
      .resets_first = kind == CellKind::gru && !n.attr("linear_before_reset", false),
      .couples_gates = n.attr("input_forget", false)};
  if (!n.has("activations")) return options;
  const std::vector<CellActivation> all = activations_of(n);
  const std::int64_t each = states_of(kind) + (kind == CellKind::rnn ? 0 : 1);
  if (std::ssize(all) < each * directions)
    fail("it needs {} activations, not {}", each * directions, all.size());
  options.activations.assign(all.begin() + (direction * each),
                             all.begin() + ((direction + 1) * each));
  return options;
}

/// `order` gives the position of each of plait's gates among ONNX's.
Tensors recurrent_node(const Node& n, CellKind kind, const Shape& order) {
  enum Input : std::uint8_t { x, w, r, b, lengths, initial_h, initial_c, p };
  const bool batch_first = n.attr("layout", false);
  const int directions = n.attr("direction", "forward") == "bidirectional" ? 2 : 1;
  const std::int64_t size = at_least(3, n.input(r)).shape(2);
  const std::int64_t gates = gates_of(kind);
  if (n.input(x).ndim() != 3 || n.input(r).shape() != Shape{directions, gates * size, size}) {
    fail("the input {} and the recurrent weights {} do not fit {} directions of {} gates",
         to_string(n.input(x).shape()), to_string(n.input(r).shape()), directions, gates);
  }
  const Tensor steps = batch_first ? transpose(n.input(x), 0, 1) : n.input(x);
  const std::int64_t batch = steps.shape(1);

  // For each output, its part in each direction.
  std::vector<Tensors> parts(1 + states_of(kind));
  for (int direction = 0; direction < directions; ++direction) {
    const auto part_of = [&](Input i, int axis = 0) { return pick(n.input(i), axis, direction); };
    Tensors inputs{steps, part_of(w), part_of(r)};
    if (n.has_input(b))
      std::ranges::copy(split(part_of(b), Shape(2, gates * size)), back_inserter(inputs));
    for (Tensor& weight : std::span(inputs).subspan(1)) weight = reordered_gates(weight, order);
    inputs.resize(recurrence::first_dropout_mask);
    for (int i = 0; i < states_of(kind); ++i) {
      if (!n.has_input(initial_h + i)) continue;
      const Tensor state = part_of(i == 0 ? initial_h : initial_c, batch_first ? 1 : 0);
      inputs[recurrence::first_h + i] = broadcast_to(state, {batch, size});
    }
    if (n.has_input(lengths))
      inputs[recurrence::step_counts] = broadcast_to(n.input(lengths), {batch});
    if (kind == CellKind::lstm && n.has_input(p))
      inputs[recurrence::peepholes] = reordered_gates(part_of(p), {0, 2, 1});

    const Tensors results = recur(inputs, cell_options(n, kind, direction, directions));
    parts[0].push_back(expand_dims(results[0], 1));
    for (std::size_t i = 1; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Tensors results;
  for (const Tensors& part : parts) {
    Tensor& y = results.emplace_back(astype(concat(part, -3), steps.dtype()));
    if (batch_first) y = results.size() == 1 ? permute_dims(y, {2, 0, 1, 3}) : transpose(y, 0, 1);
  }
  return results;
}

Tensors long_short_term_memory(const Node& n) {
  return recurrent_node(n, CellKind::lstm, {0, 2, 3, 1});
}

/// Its weights are transposed codes, and its last four inputs their scales and zero points, for
/// each direction or for each column.
Tensors with_quantized_weights(const Node& n) {
  constexpr std::size_t first_scale = 8;
  Node plain = n;
  for (const std::size_t weight : {1, 2}) {
    const Tensor codes = at_least(3, n.input(weight));
    const auto spread = [&](std::size_t i) {
      return reshape(astype(n.input(first_scale + (2 * (weight - 1)) + i), DType::float32),
                     {codes.shape(0), 1, -1});
    };
    plain.inputs[weight] =
        matrix_transpose((astype(codes, DType::float32) - spread(1)) * spread(0));
  }
  plain.inputs.resize(first_scale);
  return long_short_term_memory(plain);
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
       [](const Node& n) { return recurrent_node(n, CellKind::rnn, {0}); }},
      {"GRU",
       {of_gru, Needs::shapes, 2},
       [](const Node& n) { return recurrent_node(n, CellKind::gru, {1, 0, 2}); }},
      {"LSTM", {of_lstm, Needs::shapes, 3}, long_short_term_memory},
      {"com.microsoft.DynamicQuantizeLSTM",
       {of_lstm, Needs::shapes, 3, slots(8, 9, 10, 11)},
       with_quantized_weights},
  };
}

}  // namespace plait::onnx
