// Recurrent layers. Those that plait's own ops can stand for stay one op, and the rest are unrolled
// once the length is known.
#include "core/tensor/variable.hpp"
#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"
#include "ops/network/unroll.hpp"

namespace plait::keras {
namespace {

using S = const Site&;

/// The rows of a weight or a bias, if there is one, from the gate `first` up to the gate `last`.
Tensor gates_in(const Tensor& weight, std::int64_t units, std::int64_t first, std::int64_t last) {
  return weight.defined() ? slice(weight, first * units, last * units) : weight;
}

/// A cell's equations. Its tensors have their channels on axis 1.
struct Cell {
  explicit Cell(const Layer& layer)
      : activation(function_in(layer, "activation")),
        gate(function_in(layer, "recurrent_activation")),
        resets_last(layer.config["reset_after"].flag(false)),
        slides(layer.kind.starts_with("Conv")) {
    if (layer.kind.find("LSTM") != std::string::npos) kind = CellKind::lstm;
    if (layer.kind.starts_with("GRU")) kind = CellKind::gru;
  }

  static Activation function_in(const Layer& layer, std::string_view setting) {
    Activation function = find_activation(layer.config[setting], layer.dialect);
    if (!function) fail("a layer cannot be the {} of a cell", setting);
    return function;
  }

  /// `x` has been through the kernel already. `weight` is as linear() or convolution() takes it.
  /// `kept` is the recurrent dropout: none, one factor for the state, or one for each gate.
  [[nodiscard]] Tensors step(const Tensor& x, const Tensors& state, const Tensor& weight,
                             const Tensor& bias, const Tensors& kept) const {
    const Tensor h = kept.size() == 1 ? state[0] * kept[0] : state[0];
    const std::int64_t units = h.shape(1);
    const auto product = [&](const Tensor& y, std::int64_t first, std::int64_t last) {
      const Tensor rows = gates_in(weight, units, first, last);
      return slides ? convolution(y, rows, {}, {.auto_pad = AutoPad::same_upper})
                    : linear(y, rows, gates_in(bias, units, first, last));
    };
    const auto recurrent = [&](const Tensor& y, std::int64_t first, std::int64_t last) {
      if (kept.size() <= 1) return product(y, first, last);
      Tensors parts;
      for (std::int64_t i = first; i < last; ++i) parts.push_back(product(y * kept[i], i, i + 1));
      return concat(parts, 1);
    };
    if (kind == CellKind::gru) {
      const Tensors in = split(x, {2 * units, units}, 1);
      const Tensors gates = split(gate(in[0] + recurrent(h, 0, 2)), {units, units}, 1);
      const Tensor candidate = activation(
          in[1] + (resets_last ? gates[1] * recurrent(h, 2, 3) : recurrent(gates[1] * h, 2, 3)));
      return {candidate + gates[0] * (h - candidate)};
    }
    const Tensor total = x + recurrent(h, 0, gates_of(kind));
    if (kind == CellKind::rnn) return {activation(total)};
    const Tensors sums = split(total, Shape(4, units), 1);
    const Tensor memory = gate(sums[1]) * state[1] + gate(sums[0]) * activation(sums[2]);
    return {gate(sums[3]) * activation(memory), memory};
  }

  CellKind kind = CellKind::rnn;
  Activation activation;
  Activation gate;
  bool resets_last;
  bool slides;
};

/// A cell on its way over one batch of sequences.
class Pass {
 public:
  /// `layer` has the cell's settings and weights. `first` may hold undefined tensors.
  Pass(S call, const Layer& layer, Tensors first)
      : call_(call), own_(layer, layer.config), cell_(layer), first_(std::move(first)) {
    const auto turned = [&](std::string_view name) {
      const Tensor kernel = own_.weight(name);
      return cell_.slides ? convolution_weight(kernel, layer.dialect) : matrix_transpose(kernel);
    };
    input_weight_ = turned("kernel");
    state_weight_ = turned("recurrent_kernel");
    input_bias_ = own_.optional_weight("bias");
    if (input_bias_.defined() && input_bias_.ndim() == 2) {
      const Tensors both = split(input_bias_, {1, 1});
      input_bias_ = flatten(both[0]);
      state_bias_ = flatten(both[1]);
    }
  }

  /// For x of [batch, steps, channels, ...]: the outputs at all steps, and the last states.
  [[nodiscard]] Tensors run(const Tensor& given, const Tensor& mask) const {
    if (own_["dropout"] && dropout_masks() > 1) return unrolled(dropped_by_gate(given), mask);
    const Tensor x =
        dropped(call_, given, own_["dropout"].real(0), is_fused() ? Integers() : Integers{1});
    if (!mask.defined() && is_standard()) return as_one_op(x);
    return unrolled(kernel_product()(x, input_weight_, input_bias_), mask);
  }

 private:
  /// Keras 2 hands these to one function, and drops each step's inputs by a mask of its own.
  [[nodiscard]] bool is_fused() const {
    const Layer& layer = own_.layer;
    return layer.dialect.is_keras_2() && (layer.kind == "LSTM" || layer.kind == "GRU") &&
           is_standard() && input_bias_.defined() && !own_["unroll"];
  }

  /// One, or one for each gate. All steps share them.
  [[nodiscard]] std::int64_t dropout_masks() const {
    const bool is_implied = own_.layer.dialect.drops_by_gate() && own_["recurrent_dropout"];
    const bool by_gate =
        cell_.slides || is_implied || (own_["implementation"].integer(2) != 2 && !is_fused());
    return by_gate ? gates_of(cell_.kind) : 1;
  }

  [[nodiscard]] bool is_standard() const {
    if (cell_.slides || own_["recurrent_dropout"]) return false;
    if (cell_.kind == CellKind::rnn)
      return own_["activation"] == "tanh" || own_["activation"] == "relu";
    return own_["activation"] == "tanh" && own_["recurrent_activation"] == "sigmoid" &&
           (cell_.kind == CellKind::lstm || cell_.resets_last);
  }

  [[nodiscard]] Tensors as_one_op(const Tensor& x) const {
    Tensors weights{input_weight_, state_weight_};
    if (input_bias_.defined())
      weights.insert(
          weights.end(),
          {input_bias_, state_bias_.defined() ? state_bias_ : zeros(input_bias_.shape())});
    // Keras has the update gate of a GRU before the reset gate.
    for (Tensor& weight : weights) {
      if (cell_.kind != CellKind::gru) break;
      const Tensors gates = split(weight, Shape(3, weight.shape(0) / 3));
      weight = concat({gates[1], gates[0], gates[2]});
    }
    Tensors first(2);
    for (std::size_t i = 0; i < first_.size(); ++i) {
      if (first_[i].defined()) first[i] = expand_dims(first_[i], 0);
    }
    const bool rectifies = own_["activation"] == "relu";
    const auto [outputs, h, c] = recurrent_layer(
        cell_.kind, x, weights, first[0], first[1],
        {.batch_first = true, .nonlinearity = rectifies ? Nonlinearity::relu : Nonlinearity::tanh});
    Tensors results{outputs, squeeze(h, 0)};
    if (c.defined()) results.push_back(squeeze(c, 0));
    return results;
  }

  /// Takes all steps through a weight and a bias.
  using Product = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;

  [[nodiscard]] Product kernel_product() const {
    if (!cell_.slides) return linear;
    return [options = convolution_options(own_, input_weight_)](
               const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return with_steps_of(x, convolution(flatten(x, 0, 1), weight, bias, options));
    };
  }

  /// x through the kernel. In training, each gate gets it through another dropout mask.
  [[nodiscard]] Tensor dropped_by_gate(const Tensor& given) const {
    const Product product = kernel_product();
    const auto meaning = [product, rate = own_["dropout"].real(), gates = dropout_masks(),
                          units = state_weight_.shape(1)](const Tensors& inputs) {
      enum Input : std::uint8_t { x = 1, weight, bias };
      Tensors parts;
      for (std::int64_t i = 0; i < gates; ++i) {
        parts.push_back(product(dropout_along(inputs[x], rate, {1}),
                                gates_in(inputs[weight], units, i, i + 1),
                                gates_in(inputs[bias], units, i, i + 1)));
      }
      return Tensors{concat(parts, 2)};
    };
    const Tensor sums = product(given, input_weight_, input_bias_);
    return by_mode(call_, {sums, given, input_weight_, input_bias_}, meaning);
  }

  /// `sums` are the inputs after the kernel.
  [[nodiscard]] Tensors unrolled(const Tensor& sums, const Tensor& mask) const {
    Type sequence{sums.dtype(), sums.shape()};
    sequence.shape[2] = state_weight_.shape(1);
    Type state = sequence;
    state.shape.erase(state.shape.begin() + 1);
    std::vector<Type> types(1 + first_.size(), state);
    types.front() = sequence;

    std::vector<TensorLike> sizes;
    for (int axis = 0; axis < sums.ndim(); ++axis) {
      if (axis != 1)
        sizes.emplace_back(axis == 2 ? TensorLike(state.shape[1]) : extent(sums, axis));
    }
    const auto filled = [&](double value) {
      return with_shape(full(sizes, value, {.dtype = sums.dtype()}), state.shape);
    };
    Tensors inputs{sums, mask, state_weight_, state_bias_};
    for (const Tensor& given : first_) inputs.push_back(given.defined() ? given : filled(0));
    const double rate = call_.training() == false ? 0 : own_["recurrent_dropout"].real(0);
    for (std::int64_t i = 0; rate != 0 && i < dropout_masks(); ++i)
      inputs.push_back(dropped(call_, filled(1), rate));

    const auto meaning = [cell = cell_,
                          is_pinned = call_.training().has_value()](const Tensors& all) {
      // Without dropout, one product serves all gates.
      return unroll_cell(cell, all, is_pinned || replays_in_training() != false);
    };
    Tensors results = defer(call_.layer.kind, inputs, types, meaning);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = with_shape(results[i], types[i].shape);
    return results;
  }

  /// At a masked step, the states stay as they are, and so does the output.
  static Tensors unroll_cell(const Cell& cell, const Tensors& inputs, bool may_drop) {
    enum Input : std::uint8_t { sums, mask, weight, bias, first };
    const auto after_states = inputs.begin() + first + states_of(cell.kind);
    const Tensors kept = may_drop ? Tensors(after_states, inputs.end()) : Tensors();
    std::int64_t time = 0;
    const auto step = [&](const Tensor& x, const Tensors& state) {
      Tensors next = cell.step(x, state, inputs[weight], inputs[bias], kept);
      if (!inputs[mask].defined()) return next;
      const Tensor counts = up_to_rank(slice(inputs[mask], time, time + 1, {.axes = 1}), x.ndim());
      ++time;
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(counts, next[i], state[i]);
      return next;
    };
    auto [outputs, results] = unroll(transpose(inputs[sums], 0, 1),
                                     {inputs.begin() + first, after_states}, step, false, {});
    results.insert(results.begin(), transpose(outputs, 0, 1));
    return results;
  }

  S call_;
  Site own_;
  Cell cell_;
  Tensors first_;
  Tensor input_weight_;
  Tensor state_weight_;
  Tensor input_bias_;
  Tensor state_bias_;
};

/// The layers that hold the settings and the weights of its cells, from the input on.
std::vector<const Layer*> cells_of(const Layer& layer) {
  if (layer.custom) fail("a rule cannot stand for a cell; register it for the whole layer");
  std::vector<const Layer*> cells;
  for (const auto& [setting, part] : layer.parts) {
    if (setting == "cell" || setting == "cells")
      std::ranges::copy(cells_of(*part), back_inserter(cells));
  }
  return cells.empty() ? std::vector{&layer} : cells;
}

/// Keras 2 has them in one list with the input.
Tensors given_states(S s) {
  KerasValue::List given = KerasValue(KerasValue::List{s.first(), s["initial_state"]}).leaves();
  Tensors states;
  for (const KerasValue& each : std::span(given).subspan(1)) {
    if (each.given()) states.push_back(astype(each.tensor(), s.real_dtype()));
  }
  return states;
}

/// Keras 3 passes a layer its input's mask only if the call has no other tensor.
Tensor heeded_mask(S s) {
  const bool is_heeded =
      s["mask"].given() || s.layer.dialect.masks_beside_states() || given_states(s).empty();
  return is_heeded ? s.mask() : Tensor();
}

Tensor sequence_mask(S s) {
  return s.layer.dialect.sequences_keep_masks() ? s.passed_mask() : Tensor();
}

/// The buffers in which a stateful layer keeps its states from call to call.
Tensors kept_states(S s, const Tensor& x) {
  Weights& states = s.layer.states;
  for (const Layer* cell : states.empty() ? cells_of(s.layer) : std::vector<const Layer*>()) {
    if (x.shape(0) == unknown_dim || x.ndim() != 3)
      fail("stateful=True needs a fixed batch size, and a cell that is no convolution");
    for (int i = 0; i < states_of(Cell(*cell).kind); ++i) {
      const UntracedScope outside;
      const std::int64_t units = checked_count("units", cell->config["units"].integer());
      const Tensor initial = zeros({x.shape(0), units}, {x.dtype()});
      states.push_back({fmt::format("state_{}", states.size()), false, "", variable(initial)});
    }
  }
  Tensors variables;
  for (const Weight& state : states) variables.push_back(state.variable);
  return variables;
}

/// With go_backwards, the outputs come in the order in which they were computed.
KerasValue recurred(S s) {
  Tensor x = s.flows().front().tensor;
  Tensor mask = heeded_mask(s);
  const int channels = x.ndim() > 3 && channel_axis(s) == 1 ? 2 : -1;
  x = moved(at_least(3, astype(x, s.real_dtype())), channels, 2);
  if (s["go_backwards"]) x = flip(x, 1);
  if (s["go_backwards"] && mask.defined()) mask = flip(mask, 1);

  const Tensors kept = s["stateful"] ? kept_states(s, x) : Tensors();
  Tensors first = given_states(s);
  if (first.empty()) first = kept;
  Tensors last;
  for (const Layer* cell : cells_of(s.layer)) {
    Tensors own(states_of(Cell(*cell).kind));
    for (std::size_t i = 0; i < own.size() && !first.empty(); ++i) {
      if (last.size() + i >= first.size()) fail("{} initial states are too few", first.size());
      own[i] = moved(read(first[last.size() + i]), channels == 2 ? 1 : -1, 1);
    }
    const Tensors results = Pass(s, *cell, own).run(x, mask);
    x = results.front();
    last.insert(last.end(), results.begin() + 1, results.end());
  }
  for (std::size_t i = 0; i < kept.size(); ++i) kept[i].assign(last[i]);

  if (mask.defined() && (s["zero_output_for_mask"] || !first.empty())) {
    // Before the first step that counts, the output is zero, and not the initial state.
    const Tensor shown = s["zero_output_for_mask"] ? mask : cumulative_sum(mask, 1) > 0;
    x = where(up_to_rank(shown, x.ndim()), x, 0);
  }
  x = moved(x, 2, channels);
  Flow output{x, sequence_mask(s)};
  if (!s["return_sequences"]) output = {squeeze(slice(x, -1, open_end, {.axes = 1}), 1)};
  KerasValue::List results{output};
  for (const Tensor& state : s["return_state"] ? last : Tensors())
    results.emplace_back(moved(state, 1, channels == 2 ? 1 : -1));
  return results;
}

KerasValue in_both_directions(S s) {
  const Tensor input = s.flows().front().tensor;
  const Tensor heeded = heeded_mask(s);
  const Tensors states = given_states(s);
  const auto half = states.begin() + (std::ssize(states) / 2);
  const auto direction = [&](std::string_view part, const Tensors& first) {
    return s
        .call(part, input,
              {{"initial_state", KerasValue::List(first.begin(), first.end())},
               {"mask", heeded.defined() ? KerasValue(heeded) : KerasValue()}})
        .leaves();
  };
  const KerasValue::List forward = direction("forward_layer", {states.begin(), half});
  const KerasValue::List backward = direction("backward_layer", {half, states.end()});
  const Tensor a = KerasValue(forward).at(0).tensor();
  Tensor b = KerasValue(backward).at(0).tensor();
  Tensor mask;
  if (s["layer"]["config"]["return_sequences"]) {
    b = flip(b, 1);
    mask = sequence_mask(s);
  }

  const KerasValue mode = s["merge_mode"];
  KerasValue::List results{Flow{a, mask}, Flow{b, mask}};
  if (mode == "concat") results = {Flow{concat({a, b}, -1), mask}};
  if (mode == "sum") results = {Flow{a + b, mask}};
  if (mode == "ave") results = {Flow{(a + b) / 2, mask}};
  if (mode == "mul") results = {Flow{a * b, mask}};
  for (const KerasValue::List* each : {&forward, &backward})
    results.insert(results.end(), each->begin() + 1, each->end());
  return results;
}

Weights cell_weights(const Layer& layer) {
  return with_bias(layer, {"kernel", "recurrent_kernel"});
}

Weights weights_of_own_cell(const Layer& layer) {
  Weights weights = cell_weights(layer);
  for (Weight& weight : weights) weight.folder = "cell";
  return weights;
}

Tensor not_alone(S /*call*/) { fail("a cell is supported only within an RNN layer"); }

}  // namespace

Rules recurrent_rules() {
  static const std::string loop =
      "initial_state; return_sequences return_state go_backwards stateful unroll "
      "zero_output_for_mask use_cudnn ";
  static const std::string cell =
      "units activation recurrent_activation use_bias unit_forget_bias dropout recurrent_dropout "
      "reset_after implementation ";
  static const std::string with_cell = loop + cell + "input_dim input_length";
  static const std::string around_cell = loop + "cell";
  static const std::string sliding =
      loop + cell + "filters kernel_size strides padding=valid|same data_format dilation_rate";
  return {
      {"SimpleRNN GRU LSTM", with_cell, recurred, {weights_of_own_cell}},
      {"ConvLSTM1D ConvLSTM2D ConvLSTM3D", sliding, recurred, {weights_of_own_cell}},
      {"RNN", around_cell, recurred},
      {"SimpleRNNCell GRUCell LSTMCell", cell, not_alone, {cell_weights}},
      {"StackedRNNCells", "cells", not_alone},
      {"Bidirectional",
       "initial_state; layer backward_layer merge_mode=concat|sum|ave|mul",
       in_both_directions,
       {.default_training = std::nullopt}},
  };
}

}  // namespace plait::keras
