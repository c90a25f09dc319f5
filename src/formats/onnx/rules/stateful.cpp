// Layers that carry a fixed-size state from one chunk of a sequence to the next.
#include <cmath>

#include "formats/onnx/rules/attention.hpp"
#include "ops/network/layers.hpp"

namespace plait::onnx {
namespace {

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

Rules stateful_rules() {
  return {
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
