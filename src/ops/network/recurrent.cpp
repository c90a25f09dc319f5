// RNN, GRU and LSTM. Each direction of each layer is one node, whose definition is the unrolled
// loop.
#include "plait/recurrent.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "ops/network/layers.hpp"
#include "ops/network/unroll.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

using namespace recurrence;

Tensor if_given(const Call& call, Input input) {
  return call.input(input).ndim() > 0 ? widened(call.input(input)) : Tensor();
}

Shape recurrence_shape(const Call& call) {
  const auto kind = call.attr<CellKind>("kind");
  const Shape& x = call.shape(sequence);
  if (x.size() != 3) fail("the input must be [steps, batch, size], not {}", to_string(x));
  const std::int64_t hidden = call.input(weight_hh).shape(-1);
  const std::int64_t rows = element_count({gates_of(kind), hidden});
  const auto require = [&](Input input, std::string_view name, const Shape& shape) {
    if ((input >= bias_ih && call.input(input).ndim() == 0) ||
        std::ranges::equal(call.shape(input), shape, sizes_fit))
      return;
    fail("{} is {}, but a batch of {} with {} features and a hidden size of {} needs {}", name,
         to_string(call.shape(input)), x[1], x[2], hidden, to_string(shape));
  };
  require(weight_ih, "weight_ih", {rows, x[2]});
  require(weight_hh, "weight_hh", {rows, hidden});
  require(bias_ih, "bias_ih", {rows});
  require(bias_hh, "bias_hh", {rows});
  require(first_h, "the hidden state", {x[1], hidden});
  require(first_c, "the cell state", {x[1], hidden});
  require(step_counts, "lengths", {x[1]});
  return {x[0] == unknown_dim ? unknown_dim : x[0] + states_of(kind), x[1], hidden};
}

Tensors gates_in(const Tensor& x, CellKind kind) {
  return split(x, Shape(gates_of(kind), x.shape(1) / gates_of(kind)), 1);
}

Tensors lstm_step(const Tensor& sums, const Tensor& cell) {
  const Tensors gates = gates_in(sums, CellKind::lstm);
  const Tensor next = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(next), next};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_state, const Tensor& h) {
  const Tensors a = gates_in(from_input, CellKind::gru);
  const Tensors b = gates_in(from_state, CellKind::gru);
  const Tensor candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
  return {candidate + sigmoid(a[1] + b[1]) * (h - candidate)};
}

Tensor unroll_cells(const Call& call) {
  const auto kind = call.attr<CellKind>("kind");
  const bool rectifies = call.attr<Nonlinearity>("nonlinearity") == Nonlinearity::relu;
  const Tensor x = widened(call.input(sequence));
  Tensor input_bias = if_given(call, bias_ih);
  Tensor state_bias = if_given(call, bias_hh);
  // Only the reset gate of a GRU comes between the two biases.
  if (kind != CellKind::gru && input_bias.defined() && state_bias.defined())
    input_bias = input_bias + std::exchange(state_bias, {});

  const Tensor recurrent = matrix_transpose(widened(call.input(weight_hh)));
  const auto step = [&](const Tensor& input, const Tensors& state) -> Tensors {
    Tensor product = matmul(state[0], recurrent);
    if (state_bias.defined()) product = product + state_bias;
    if (kind == CellKind::gru) return gru_step(input, product, state[0]);
    if (kind == CellKind::lstm) return lstm_step(product + input, state[1]);
    return {rectifies ? relu(product + input) : tanh(product + input)};
  };
  Tensors first;
  for (std::int64_t i = 0; i < states_of(kind); ++i)
    first.push_back(broadcast_to(widened(call.input(first_h + i)).to(x.device()),
                                 {x.shape(1), recurrent.shape(0)}));

  const auto [outputs, last] =
      unroll(linear(x, widened(call.input(weight_ih)), input_bias), first, step,
             call.attr<bool>("reverse"), if_given(call, step_counts));
  return astype(concat({outputs, stack(last)}), call.output().dtype());
}

/// (those of Input; kind, nonlinearity, reverse), for each CellKind.
const std::array<Op, 3> recurrence_ops{{
    {.name = "rnn", .shape = recurrence_shape, .decompose = unroll_cells},
    {.name = "gru", .shape = recurrence_shape, .decompose = unroll_cells},
    {.name = "lstm", .shape = recurrence_shape, .decompose = unroll_cells},
}};

/// x[start:stop], where a stop of 0 is the end.
Tensor rows(const Tensor& x, std::int64_t start, std::int64_t stop) {
  return slice(x, start, stop == 0 ? std::numeric_limits<std::int64_t>::max() : stop);
}

/// One call of a stack of layers, on sequences of [steps, batch, size].
struct Stack {
  CellKind kind;
  const Tensors& weights;
  /// The hidden and the cell states: [layers · directions, batch, hidden size], or undefined.
  std::array<Tensor, 2> first;
  const RecurrentOptions& options;
  Tensor (*drop)(const Tensor&, double, bool) = dropout;

  [[nodiscard]] const Op& op() const { return recurrence_ops.at(static_cast<std::size_t>(kind)); }
  [[nodiscard]] std::int64_t directions() const { return options.bidirectional ? 2 : 1; }
  [[nodiscard]] std::int64_t passes() const { return options.num_layers * directions(); }

  void check() const {
    const std::int64_t count = std::ssize(weights);
    if (options.num_layers < 1 || options.num_layers > count ||
        (count != 2 * passes() && count != 4 * passes())) {
      fail("{}: {} layers in {} directions take 2 or 4 weights each, but there are {}", op().name,
           options.num_layers, directions(), count);
    }
    for (const Tensor& state : first) {
      if (state.defined() && state.node().type.ranked &&
          (state.ndim() != 3 || !sizes_fit(state.shape(0), passes())))
        fail("{}: a state must be [{}, batch, hidden size], not {}", op().name, passes(),
             to_string(state.shape()));
    }
    if (options.lengths.defined() && !is_integer(options.lengths.dtype()))
      fail("{}: lengths must be integers, not {}", op().name, to_string(options.lengths.dtype()));
  }

  [[nodiscard]] Tensor pass(const Tensor& x, std::int64_t index) const {
    const std::int64_t each = std::ssize(weights) / passes();
    const Tensor absent = scalar_tensor(0, x.dtype());
    Tensors inputs{x};
    inputs.insert(inputs.end(), weights.begin() + (index * each),
                  weights.begin() + ((index + 1) * each));
    inputs.resize(first_h, absent);
    for (const Tensor& state : first)
      inputs.push_back(state.defined() ? squeeze(rows(state, index, index + 1), 0) : absent);
    inputs = in_common_dtype(std::move(inputs));
    inputs.push_back(options.lengths.defined() ? flatten(options.lengths) : absent);
    return apply(op(), std::move(inputs),
                 {{"kind", kind},
                  {"nonlinearity", options.nonlinearity},
                  {"reverse", index % directions() == 1}});
  }

  [[nodiscard]] RecurrentResult run(Tensor x) const {
    check();
    const std::int64_t states = states_of(kind);
    std::array<Tensors, 2> last;
    for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
      if (layer > 0 && options.dropout != 0) x = drop(x, options.dropout, options.training);
      Tensors outputs;
      for (std::int64_t direction = 0; direction < directions(); ++direction) {
        const Tensor all = pass(x, (layer * directions()) + direction);
        outputs.push_back(rows(all, 0, -states));
        for (std::int64_t i = 0; i < states; ++i)
          last.at(i).push_back(rows(all, i - states, i - states + 1));
      }
      x = concat(outputs, 2);
    }
    return {x, concat(last[0]), states > 1 ? concat(last[1]) : Tensor()};
  }
};

Tensor with_axis(const Tensor& x, int axis) { return x.defined() ? expand_dims(x, axis) : x; }
Tensor without_axis(const Tensor& x, int axis) { return x.defined() ? squeeze(x, axis) : x; }

void require_lengths(const Stack& stack, const Tensor& x) {
  if (!stack.options.lengths.defined() || !x.node().type.ranked || x.shape(0) == unknown_dim)
    return;
  check_elements(stack.options.lengths,
                 [name = stack.op().name, steps = x.shape(0)](const Tensor& values) {
                   for (const std::int64_t length : values.to_vector<std::int64_t>()) {
                     if (length < 0 || length > steps)
                       fail("{}: a sequence of the input's {} steps cannot have the length {}",
                            name, steps, length);
                   }
                 });
}

/// Brings x to [steps, batch, size], and the result back.
RecurrentResult run_in_any_layout(Stack stack, const Tensor& given) {
  const Tensor x = as_real(given);
  const int rank = x.node().type.ranked ? x.ndim() : 3;
  if (rank != 2 && rank != 3) {
    fail("{}: the input must be [{}, size], with or without the batch, not {}", stack.op().name,
         stack.options.batch_first ? "batch, steps" : "steps, batch", to_string(x.shape()));
  }
  if (rank == 2) {
    require_lengths(stack, x);
    for (Tensor& state : stack.first) state = with_axis(state, 1);
    const auto [output, h, c] = stack.run(expand_dims(x, 1));
    return {squeeze(output, 1), squeeze(h, 1), without_axis(c, 1)};
  }
  const auto turned = [&](const Tensor& y) {
    return stack.options.batch_first ? transpose(y, 0, 1) : y;
  };
  const Tensor steps = turned(x);
  require_lengths(stack, steps);
  const auto [output, h, c] = stack.run(steps);
  return {turned(output), h, c};
}

/// A cell is one layer, run for one step.
LSTMState run_cell(CellKind kind, const Tensor& x, const Tensors& weights, const LSTMState& state,
                   Nonlinearity nonlinearity = {}) {
  const RecurrentOptions options{.nonlinearity = nonlinearity};
  const Stack stack{kind, weights, {with_axis(state.h, 0), with_axis(state.c, 0)}, options};
  if (x.node().type.ranked && x.ndim() != 1 && x.ndim() != 2)
    fail("{}_cell: the input must be [batch, size] or [size], not {}", stack.op().name,
         to_string(x.shape()));
  const auto [output, h, c] = run_in_any_layout(stack, expand_dims(x, 0));
  return {squeeze(h, 0), without_axis(c, 0)};
}

}  // namespace

RecurrentResult rnn(const Tensor& x, const Tensors& weights, const Tensor& h_0,
                    const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::rnn, weights, {h_0}, options}, x);
}
RecurrentResult gru(const Tensor& x, const Tensors& weights, const Tensor& h_0,
                    const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::gru, weights, {h_0}, options}, x);
}
RecurrentResult lstm(const Tensor& x, const Tensors& weights, const Tensor& h_0, const Tensor& c_0,
                     const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::lstm, weights, {h_0, c_0}, options}, x);
}

RecurrentResult recurrent_layer(CellKind kind, const Tensor& x, const Tensors& weights,
                                const Tensor& h_0, const Tensor& c_0,
                                const RecurrentOptions& options) {
  return run_in_any_layout({kind, weights, {h_0, c_0}, options, dropout_layer}, x);
}

Tensor rnn_cell(const Tensor& x, const Tensors& weights, const Tensor& h,
                Nonlinearity nonlinearity) {
  return run_cell(CellKind::rnn, x, weights, {h, {}}, nonlinearity).h;
}
Tensor gru_cell(const Tensor& x, const Tensors& weights, const Tensor& h) {
  return run_cell(CellKind::gru, x, weights, {h, {}}).h;
}
LSTMState lstm_cell(const Tensor& x, const Tensors& weights, const Tensor& h, const Tensor& c) {
  return run_cell(CellKind::lstm, x, weights, {h, c});
}

}  // namespace plait
