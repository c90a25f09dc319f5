// Recurrent layers. Each cell becomes one call of recur().

#include "core/support/names.hpp"
#include "core/tensor/variable.hpp"
#include "formats/keras/layers/families.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace plait::keras {
namespace {

CellKind cell_kind(const Layer& layer) {
  if (layer.kind.starts_with("GRU")) return CellKind::gru;
  return layer.kind.find("LSTM") != std::string::npos ? CellKind::lstm : CellKind::rnn;
}

CellActivation cell_activation(const Layer& layer, std::string_view option) {
  const KerasValue value = layer.config[option];
  const Activation function = find_activation(value, layer.dialect);
  if (!function) fail("a layer cannot be the {} of a cell", option);
  const std::string name = function_name(value);
  if (find_custom_function(value, layer.dialect)) return {.name = name, .function = function};
  if (name == "hard_sigmoid") {
    return layer.dialect.is_keras_2() ? CellActivation{"clipped_affine", 0.2, 0.5}
                                      : CellActivation{"hardsigmoid"};
  }
  const bool is_built_in = is_among(name, {"tanh", "sigmoid", "relu", "softsign", "softplus"});
  return {.name = name, .function = is_built_in ? nullptr : function};
}

RecurrenceOptions cell_options(const Layer& layer) {
  const CellKind kind = cell_kind(layer);
  const CellActivation activation = cell_activation(layer, "activation");
  if (kind == CellKind::rnn) return {.activations = {activation}};
  std::vector activations{cell_activation(layer, "recurrent_activation"), activation};
  if (kind == CellKind::lstm) activations.push_back(activation);
  return {.kind = kind,
          .activations = activations,
          .resets_first = kind == CellKind::gru && !layer.config["reset_after"].flag(false)};
}

/// Runs one cell over a batch of sequences. Its tensors have their channels before any spatial
/// axes.
class CellRunner {
 public:
  /// `layer` has the cell's options and weights. `initial` may hold undefined tensors.
  CellRunner(S call, const Layer& layer, Tensors initial)
      : call_(call),
        own_(layer, layer.config),
        options_(cell_options(layer)),
        convolves_(layer.kind.starts_with("Conv")),
        initial_(std::move(initial)) {
    const auto converted = [&](std::string_view name) {
      const Tensor kernel = own_.weight(name);
      return convolves_ ? convolution_weight(kernel, layer.dialect) : matrix_transpose(kernel);
    };
    input_weight_ = converted("kernel");
    state_weight_ = converted("recurrent_kernel");
    input_bias_ = own_.optional_weight("bias");
    if (input_bias_.defined() && input_bias_.ndim() == 2) {
      const Tensors both = split(input_bias_, {1, 1});
      input_bias_ = flatten(both[0]);
      state_bias_ = flatten(both[1]);
    }
    if (options_.kind != CellKind::gru) return;
    // Keras has the update gate of a GRU before the reset gate.
    for (Tensor* weight : {&input_weight_, &state_weight_, &input_bias_, &state_bias_})
      *weight = reordered_gates(*weight, {1, 0, 2});
  }

  /// For x of [batch, steps, channels, ...]: the outputs at all steps, then the last states.
  [[nodiscard]] Tensors run(const Tensor& x, const Tensor& mask) const {
    Tensors inputs = recurrence_inputs(x);
    inputs.insert(inputs.end(), initial_.begin(), initial_.end());
    inputs.resize(recurrence::first_dropout_mask);
    if (mask.defined()) inputs[recurrence::step_mask] = transpose(mask, 0, 1);
    const bool is_plain = is_standard() && !mask.defined() && !drops_inputs_by_gate();
    Tensors results = is_plain ? recur(inputs, options_) : recur_deferred(inputs);
    results[0] = transpose(results[0], 0, 1);
    for (Tensor& state : std::span(results).subspan(1)) state = squeeze(state, 0);
    return results;
  }

 private:
  /// Keras 2 runs these cells as one fused function, which draws an input dropout mask per step.
  [[nodiscard]] bool is_fused() const {
    const Layer& layer = own_.layer;
    return layer.dialect.is_keras_2() && (layer.kind == "LSTM" || layer.kind == "GRU") &&
           is_standard() && input_bias_.defined() && !own_["unroll"];
  }

  /// One, or one for each gate. All steps share them.
  [[nodiscard]] std::int64_t dropout_masks() const {
    const bool is_implied = own_.layer.dialect.drops_by_gate() && own_["recurrent_dropout"];
    const bool by_gate =
        convolves_ || is_implied || (own_["implementation"].integer(2) != 2 && !is_fused());
    return by_gate ? gates_of(options_.kind) : 1;
  }

  [[nodiscard]] bool drops_inputs_by_gate() const { return own_["dropout"] && dropout_masks() > 1; }

  [[nodiscard]] bool is_standard() const {
    const auto is = [&](std::size_t i, std::string_view name) {
      return options_.activations[i].name == name && !options_.activations[i].function;
    };
    if (convolves_ || own_["recurrent_dropout"] || options_.resets_first) return false;
    return options_.kind == CellKind::rnn ? is(0, "tanh") || is(0, "relu")
                                          : is(0, "sigmoid") && is(1, "tanh");
  }

  /// The sequence, the weights and the biases. recur() projects its input only by a plain matmul,
  /// so any other projection is done here.
  [[nodiscard]] Tensors recurrence_inputs(const Tensor& given) const {
    const auto projected = [&](const Tensor& sums) -> Tensors {
      return {transpose(sums, 0, 1), {}, state_weight_, {}, state_bias_};
    };
    if (drops_inputs_by_gate()) return projected(dropped_by_gate(given));
    const Tensor x =
        dropped(call_, given, own_["dropout"].real(0), is_fused() ? Integers() : Integers{1});
    if (convolves_) return projected(input_projection()(x, input_weight_, input_bias_));
    // An exported ONNX node takes both biases or neither.
    const bool lacks_one = input_bias_.defined() && !state_bias_.defined();
    return {transpose(x, 0, 1), input_weight_, state_weight_, input_bias_,
            lacks_one ? zeros(input_bias_.shape()) : state_bias_};
  }

  /// Applies a weight and a bias to all steps at once.
  using Projection = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;

  [[nodiscard]] Projection input_projection() const {
    if (!convolves_) return linear;
    return [options = convolution_options(own_, input_weight_)](
               const Tensor& x, const Tensor& weight, const Tensor& bias) {
      return with_steps_of(x, convolution(flatten(x, 0, 1), weight, bias, options));
    };
  }

  /// The projected input. In training, each gate applies its own dropout mask first.
  [[nodiscard]] Tensor dropped_by_gate(const Tensor& given) const {
    const Projection project = input_projection();
    const auto rule = [project, rate = own_["dropout"].real(), gates = dropout_masks(),
                       units = state_weight_.shape(1)](const Tensors& inputs) {
      enum Input : std::uint8_t { x = 1, weight, bias };
      Tensors parts;
      for (std::int64_t i = 0; i < gates; ++i) {
        const auto rows = [&](const Tensor& all) {
          return all.defined() ? slice(all, i * units, (i + 1) * units) : all;
        };
        parts.push_back(
            project(dropout_along(inputs[x], rate, {1}), rows(inputs[weight]), rows(inputs[bias])));
      }
      return Tensors{concat(parts, 2)};
    };
    const Tensor sums = project(given, input_weight_, input_bias_);
    return by_mode(call_, {sums, given, input_weight_, input_bias_}, rule);
  }

  /// recur() with recurrent dropout, deferred until the sizes are known.
  [[nodiscard]] Tensors recur_deferred(Tensors inputs) const {
    const Tensor x = inputs[recurrence::sequence];
    Type outputs{x.dtype(), x.shape()};
    outputs.shape[2] = state_weight_.shape(1);
    Type state = outputs;
    state.shape[0] = 1;
    std::vector<Type> types(1 + initial_.size(), state);
    types.front() = outputs;

    std::vector<TensorLike> sizes;
    for (int axis = 1; axis < x.ndim(); ++axis)
      sizes.emplace_back(axis == 2 ? TensorLike(state.shape[2]) : extent(x, axis));
    const double rate = call_.training() == false ? 0 : own_["recurrent_dropout"].real(0);
    for (std::int64_t i = 0; rate != 0 && i < dropout_masks(); ++i) {
      const Tensor ones = with_shape(full(sizes, 1.0, {.dtype = x.dtype()}),
                                     {state.shape.begin() + 1, state.shape.end()});
      inputs.push_back(dropped(call_, ones, rate));
    }

    const auto rule = [options = options_, is_pinned = call_.training().has_value()](Tensors all) {
      // In evaluation the masks are all ones. Without them, one matmul serves all gates.
      if (!is_pinned && replays_in_training() == false) all.resize(recurrence::first_dropout_mask);
      return recur(std::move(all), options);
    };
    Tensors results = defer(call_.layer.kind, inputs, types, rule);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = with_shape(results[i], types[i].shape);
    return results;
  }

  S call_;
  Site own_;
  RecurrenceOptions options_;
  bool convolves_;
  Tensors initial_;
  Tensor input_weight_;
  Tensor state_weight_;
  Tensor input_bias_;
  Tensor state_bias_;
};

/// The layers that hold the options and weights of a layer's cells, from input to output.
std::vector<const Layer*> cells_of(const Layer& layer) {
  if (layer.custom) fail("a rule cannot stand for a cell; register it for the whole layer");
  std::vector<const Layer*> cells;
  for (const auto& [option, part] : layer.parts) {
    if (option == "cell" || option == "cells")
      std::ranges::copy(cells_of(*part), back_inserter(cells));
  }
  return cells.empty() ? std::vector{&layer} : cells;
}

/// The initial states of the call. Keras 2 passes them in one list with the input.
Tensors given_states(S s) {
  KerasValue::List given = KerasValue(KerasValue::List{s.first(), s["initial_state"]}).leaves();
  Tensors states;
  for (const KerasValue& each : std::span(given).subspan(1)) {
    if (each.given()) states.push_back(astype(each.tensor(), s.real_dtype()));
  }
  return states;
}

/// Keras 3 passes a layer its input's mask only if the call has no other tensor.
Tensor effective_mask(S s) {
  const bool applies =
      s["mask"].given() || s.layer.dialect.masks_beside_states() || given_states(s).empty();
  return applies ? s.mask() : Tensor();
}

Tensor sequence_mask(S s) {
  return s.layer.dialect.sequences_keep_masks() ? s.passed_mask() : Tensor();
}

/// The buffers in which a stateful layer keeps its states from call to call.
Tensors state_buffers(S s, const Tensor& x) {
  Weights& states = s.layer.states;
  for (const Layer* cell : states.empty() ? cells_of(s.layer) : std::vector<const Layer*>()) {
    if (x.shape(0) == unknown_dim || x.ndim() != 3)
      fail("stateful=True needs a fixed batch size, and a cell that is no convolution");
    for (int i = 0; i < states_of(cell_kind(*cell)); ++i) {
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
KerasValue recurrent_layer_rule(S s) {
  Tensor x = s.flows().front().tensor;
  Tensor mask = effective_mask(s);
  const int channels = x.ndim() > 3 && channel_axis(s) == 1 ? 2 : -1;
  x = moved(at_least(3, astype(x, s.real_dtype())), channels, 2);
  if (s["go_backwards"]) x = flip(x, 1);
  if (s["go_backwards"] && mask.defined()) mask = flip(mask, 1);

  const Tensors kept = s["stateful"] ? state_buffers(s, x) : Tensors();
  Tensors first = given_states(s);
  if (first.empty()) first = kept;
  Tensors last;
  for (const Layer* cell : cells_of(s.layer)) {
    Tensors own(states_of(cell_kind(*cell)));
    for (std::size_t i = 0; i < own.size() && !first.empty(); ++i) {
      if (last.size() + i >= first.size()) fail("{} initial states are too few", first.size());
      own[i] = moved(read(first[last.size() + i]), channels == 2 ? 1 : -1, 1);
    }
    const Tensors results = CellRunner(s, *cell, own).run(x, mask);
    x = results.front();
    last.insert(last.end(), results.begin() + 1, results.end());
  }
  for (std::size_t i = 0; i < kept.size(); ++i) kept[i].assign(last[i]);

  if (mask.defined() && (s["zero_output_for_mask"] || !first.empty())) {
    // Before the first unmasked step the output is zero, not the initial state.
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

KerasValue bidirectional(S s) {
  const Tensor input = s.flows().front().tensor;
  const Tensor input_mask = effective_mask(s);
  const Tensors states = given_states(s);
  const auto half = states.begin() + (std::ssize(states) / 2);
  const auto direction = [&](std::string_view part, const Tensors& first) {
    return s
        .call(part, input,
              {{"initial_state", KerasValue::List(first.begin(), first.end())},
               {"mask", input_mask.defined() ? KerasValue(input_mask) : KerasValue()}})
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

Tensor bare_cell(S /*call*/) { fail("a cell is supported only within an RNN layer"); }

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
  static const std::string convolutional =
      loop + cell + "filters kernel_size strides padding=valid|same data_format dilation_rate";
  return {
      {"SimpleRNN GRU LSTM", with_cell, recurrent_layer_rule, {weights_of_own_cell}},
      {"ConvLSTM1D ConvLSTM2D ConvLSTM3D",
       convolutional,
       recurrent_layer_rule,
       {weights_of_own_cell}},
      {"RNN", around_cell, recurrent_layer_rule},
      {"SimpleRNNCell GRUCell LSTMCell", cell, bare_cell, {cell_weights}},
      {"StackedRNNCells", "cells", bare_cell},
      {"Bidirectional",
       "initial_state; layer backward_layer merge_mode=concat|sum|ave|mul",
       bidirectional,
       {.default_training = std::nullopt}},
  };
}

}  // namespace plait::keras
