// Layers that carry a fixed-size state along a sequence: RNN, GRU and LSTM, of which each direction
// becomes one call of recur(), causal convolution and linear attention.
#include <cmath>
#include <map>

#include "core/support/names.hpp"
#include "formats/onnx/rules/attention.hpp"
#include "formats/onnx/rules/families.hpp"
#include "ops/network/layers.hpp"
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

/// The state in input `i`, or zeros.
Tensor first_state(const Node& n, std::size_t i, const Shape& shape) {
  if (!n.has_input(i)) return zeros(shape, {.dtype = n.input(0).dtype()});
  require_shape("past state", n.input(i), shape);
  return n.input(i);
}

/// The state holds the last input steps, which the next windows reach back to.
Tensors causal_convolution(const Node& n) {
  const Tensor x = at_least(3, n.input(0));
  const std::int64_t size = at_least(3, n.input(1)).shape(2);
  const std::int64_t dilation = n.attr("dilation", 1);
  if (size < 1 || dilation < 1)
    fail("the kernel's size and dilation must be positive, not {} and {}", size, dilation);
  const std::int64_t reach = element_count({size - 1, dilation});
  const Tensor all = concat({first_state(n, 3, {x.shape(0), x.shape(1), reach}), x}, 2);
  const Tensor state = narrow(all, 2, x.shape(2), all.shape(2));
  if (x.size() == 0) return {x, state};
  const Tensor y =
      conv1d(all, n.input(1), n.optional_input(2), {.dilation = dilation, .groups = x.shape(1)});
  return {n.attr("activation", "none") == "none" ? y : silu(y), state};
}

enum LinearInput : std::uint8_t { queries, keys, values, past_state, decays, rates };

/// The inputs of linear attention, as [batch, heads of the state, length, ...].
struct Tokens {
  explicit Tokens(const Node& n) {
    const std::string_view rule = n.attr("update_rule", "gated_delta");
    if (n.has_input(decays) != rule.starts_with("gated") ||
        n.has_input(rates) != rule.ends_with("delta"))
      fail("the update rule {} does not fit which of decay and beta are given", rule);
    const auto input = [&](LinearInput i, std::int64_t heads) {
      const Tensor& x = n.input(i);
      if (x.ndim() != 3 || x.shape(0) != n.input(0).shape(0) || x.shape(1) != n.input(0).shape(1)) {
        fail("input {} is {}, which lacks the batch and length of the query {}", int{i},
             to_string(x.shape()), to_string(n.input(0).shape()));
      }
      return split_heads(widened(x), heads);
    };
    const std::int64_t value_heads = n.attr("v_num_heads", 0);
    const std::int64_t heads = value_heads != 0 ? value_heads : n.integer("kv_num_heads");
    value = input(values, heads);
    key = repeat_heads(input(keys, n.integer("kv_num_heads")), heads);
    Tensor queries_by_head = input(queries, n.integer("q_num_heads"));
    if (value_heads != 0) queries_by_head = repeat_heads(queries_by_head, value_heads);
    if (queries_by_head.shape(1) % heads != 0)
      fail("{} heads cannot share {} heads", queries_by_head.shape(1), heads);
    query =
        transpose(unflatten(queries_by_head, 1, {heads, queries_by_head.shape(1) / heads}), 2, 3);
    if (n.has_input(decays)) decay = exp(input(decays, heads));
    if (n.has_input(rates)) rate = input(rates, n.input(rates).shape(-1) == 1 ? 1 : heads);
  }

  /// One row for each query head that reads the same state.
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor decay;
  Tensor rate;
};

/// The state is a matrix that maps keys to values. Each token decays it, adds its own value (or, by
/// the delta rule, a fraction of the state's error on that value), and then reads it with its
/// query. The results are the last state, all outputs and, with `keeps_states`, all states.
Tensors scan_tokens(const Tokens& all, const Tensor& first, bool keeps_states) {
  ClosureBuilder body;
  const Tensor length = scalar_tensor(all.key.shape(2), DType::int64);
  const Tensor always = scalar_tensor(true, DType::bool_);
  const Tensor index = body.parameter(length);
  const Tensor condition = body.parameter(always);
  Tensor state = body.parameter(first);
  const auto token = [&](const Tensor& x) { return take(body.capture(x), index, 2); };
  const Tensor key = token(all.key);
  Tensor written = expand_dims(token(all.value), -2);
  if (all.decay.defined()) state = state * expand_dims(token(all.decay), -1);
  if (all.rate.defined())
    written = expand_dims(token(all.rate), -1) * (written - matmul(expand_dims(key, -2), state));
  state = state + (expand_dims(key, -1) * written);
  Tensors outputs{condition, state, matmul(token(all.query), state)};
  if (keeps_states) outputs.push_back(state);
  return loop(length, always, {first}, std::move(body).finish(outputs));
}

Tensors linear_attention(const Node& n) {
  const Tokens all(n);
  const auto [batch, heads, length, size] =
      std::array{all.key.shape(0), all.key.shape(1), all.key.shape(2), all.key.shape(3)};
  const std::int64_t width = all.value.shape(3);
  const Tensor first = first_state(n, past_state, {batch, heads, size, width});
  const Tensors results = length > 0 ? scan_tokens(all, widened(first), n.wants(2))
                                     : Tensors{first, zeros({0}), zeros({0})};

  const double given = n.attr("scale", 0.0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(size));
  const Tensor y = reshape(results[1], {length, batch, heads * all.query.shape(3) * width}) * scale;
  Tensors outputs{astype(permute_dims(y, {1, 0, 2}), n.input(0).dtype()),
                  astype(reshape(results[0], first.shape()), first.dtype())};
  if (n.wants(2)) {
    const Tensor states = reshape(results[2], {length, batch, heads, size, width});
    outputs.push_back(astype(permute_dims(states, {1, 0, 2, 3, 4}), first.dtype()));
  }
  return outputs;
}

Type type_of_linear_attention(const Node& n, std::size_t output) {
  return {n.input(output > 0 && n.has_input(past_state) ? past_state : queries).dtype()};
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
      {"LSTM",
       {of_lstm, Needs::shapes, 3},
       [](const Node& n) { return recurrent_node(n, CellKind::lstm, {0, 2, 3, 1}); }},

      {"CausalConvWithState",
       {"dilation activation=none|silu|swish", Needs::shapes, 2},
       causal_convolution},
      {"LinearAttention",
       {.attributes = "q_num_heads kv_num_heads v_num_heads scale chunk_size "
                      "update_rule=linear|gated|delta|gated_delta",
        .needs = Needs::shapes,
        .outputs = 3,
        .type = type_of_linear_attention},
       linear_attention},
  };
}

}  // namespace plait::onnx
