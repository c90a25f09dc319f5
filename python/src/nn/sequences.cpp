// Recurrent networks and transformers. They take and return states as PyTorch's do.
#include <nanobind/stl/function.h>

#include "nn/layers.hpp"

namespace plait::python {

using Activation = decltype(nn::TransformerLayerOptions::activation);

namespace {

Tensor exact_gelu(const Tensor& x) { return gelu(x); }

}  // namespace

template <>
struct Conversion<Activation> {
  static constexpr auto hint = nb::detail::const_name(
      "str | collections.abc.Callable[[plait._core.Tensor], plait._core.Tensor]");
  static Activation from(nb::handle value) {
    if (PyCallable_Check(value.ptr()) != 0) return nb::cast<Activation>(value);
    return find_name(std::array{"relu", "gelu"}, value) == 0 ? relu : exact_gelu;
  }
};

template <>
struct Conversion<LSTMState> {
  static constexpr auto hint = Conversion<Tensors>::hint;
  static LSTMState from(nb::handle value) {
    if (value.is_none()) return {};
    const Tensors pair = Conversion<Tensors>::from(value);
    if (pair.size() != 2) throw Error("the state of an LSTM is a pair: (h, c)");
    return {pair[0], pair[1]};
  }
};

namespace {

using Size = std::int64_t;
using T = const Tensor&;

auto with_h(const RecurrentResult& result) { return std::pair{result.output, result.h_n}; }
auto with_h_and_c(const RecurrentResult& result) {
  return std::pair{result.output, std::pair{result.h_n, result.c_n}};
}
auto as_pair(const LSTMState& state) { return std::pair{state.h, state.c}; }

void bind_recurrent_functions(nb::module_& m) {
  const auto state = "hx"_a = nb::none();
  const auto def = [&](const char* name, auto function, const auto&... more) {
    m.def(name, wrap(function), "x"_a, "weights"_a, state, nb::kw_only(), "num_layers"_a = 1,
          "batch_first"_a = false, "dropout"_a = 0.0, "bidirectional"_a = false,
          "training"_a = false, "lengths"_a = nb::none(), more...,
          "`weights` holds, for each layer and within it for each direction: weight_ih, weight_hh "
          "and, if there are biases, bias_ih and bias_hh.");
  };
  def(
      "rnn",
      [](T x, const Tensors& weights, T h, Size layers, bool batch_first, double dropout,
         bool both_ways, bool training, T lengths, Nonlinearity nonlinearity) {
        return with_h(
            rnn(x, weights, h,
                {layers, batch_first, dropout, both_ways, training, nonlinearity, lengths}));
      },
      "nonlinearity"_a = "tanh");
  def("gru", [](T x, const Tensors& weights, T h, Size layers, bool batch_first, double dropout,
                bool both_ways, bool training, T lengths) {
    return with_h(
        gru(x, weights, h, {layers, batch_first, dropout, both_ways, training, {}, lengths}));
  });
  def("lstm", [](T x, const Tensors& weights, const LSTMState& first, Size layers, bool batch_first,
                 double dropout, bool both_ways, bool training, T lengths) {
    return with_h_and_c(lstm(x, weights, first.h, first.c,
                             {layers, batch_first, dropout, both_ways, training, {}, lengths}));
  });
  m.def("rnn_cell", wrap(&rnn_cell), "x"_a, "weights"_a, state, "nonlinearity"_a = "tanh");
  m.def("gru_cell", wrap(&gru_cell), "x"_a, "weights"_a, state);
  m.def("lstm_cell", wrap([](T x, const Tensors& weights, const LSTMState& first) {
          return as_pair(lstm_cell(x, weights, first.h, first.c));
        }),
        "x"_a, "weights"_a, state);
}

template <class Layer>
Layer gated(Size input_size, Size hidden_size, Size layers, bool bias, bool batch_first,
            double dropout, bool both_ways) {
  return Layer(input_size, hidden_size, {layers, {}, bias, batch_first, dropout, both_ways});
}

template <class Cell>
Cell gated_cell(Size input_size, Size hidden_size, bool bias) {
  return Cell(input_size, hidden_size, {bias});
}

/// What the recurrent layers and the cells share.
template <class Layer, class Options>
Attributes<Layer> def_sizes(nb::handle type) {
  return Attributes<Layer>{type}
      .fixed("input_size", &Layer::input_size)
      .fixed("hidden_size", &Layer::hidden_size)
      .fixed("bias", &Options::bias);
}

void def_recurrent_options() {
  using nn::RecurrentCell, nn::RNNOptions;
  for (const nb::handle type : {nb::type<nn::RNN>(), nb::type<nn::GRU>(), nb::type<nn::LSTM>()}) {
    def_sizes<nn::Recurrent, RNNOptions>(type)
        .option("batch_first", &RNNOptions::batch_first)
        .option("dropout", &RNNOptions::dropout)
        .fixed("num_layers", &RNNOptions::num_layers)
        .fixed("bidirectional", &RNNOptions::bidirectional)
        .constant("proj_size", 0);
  }
  // PyTorch's RNN reads `mode`, and ignores `nonlinearity` after construction.
  Attributes<nn::RNN>{nb::type<nn::RNN>()}
      .fixed("nonlinearity", &RNNOptions::nonlinearity)
      .fixed("mode", [](const nn::RNN& layer) {
        return layer.get_options().nonlinearity == Nonlinearity::tanh ? "RNN_TANH" : "RNN_RELU";
      });
  Attributes<nn::GRU>{nb::type<nn::GRU>()}.constant("mode", "GRU");
  Attributes<nn::LSTM>{nb::type<nn::LSTM>()}.constant("mode", "LSTM");

  for (const nb::handle type :
       {nb::type<nn::RNNCell>(), nb::type<nn::GRUCell>(), nb::type<nn::LSTMCell>()}) {
    def_sizes<RecurrentCell, nn::CellOptions>(type)
        .variable("weight_ih", &RecurrentCell::weight_ih)
        .variable("weight_hh", &RecurrentCell::weight_hh)
        .variable("bias_ih", &RecurrentCell::bias_ih)
        .variable("bias_hh", &RecurrentCell::bias_hh);
  }
  Attributes<RecurrentCell>{nb::type<nn::RNNCell>()}.option("nonlinearity",
                                                            &nn::CellOptions::nonlinearity);
}

void bind_recurrent_layers(nb::module_& m) {
  const nb::arg in("input_size");
  const nb::arg hidden("hidden_size");
  const auto state = "hx"_a = nb::none();
  const auto def = [&](const char* name, auto* make, auto forward, const auto&... more) {
    def_layer(m, name, make, in, hidden, "num_layers"_a = 1, more..., "bias"_a = true,
              "batch_first"_a = false, "dropout"_a = 0.0, "bidirectional"_a = false)
        .def("forward", wrap(forward), "x"_a, state, nb::kw_only(), "lengths"_a = nb::none());
  };
  def(
      "RNN",
      +[](Size input_size, Size hidden_size, Size layers, Nonlinearity nonlinearity, bool bias,
          bool batch_first, double dropout, bool both_ways) {
        return nn::RNN(input_size, hidden_size,
                       {layers, nonlinearity, bias, batch_first, dropout, both_ways});
      },
      [](const nn::RNN& self, T x, T h, T lengths) {
        return with_h(self.call(x, {h, {}, lengths}));
      },
      "nonlinearity"_a = "tanh");
  def("GRU", gated<nn::GRU>, [](const nn::GRU& self, T x, T h, T lengths) {
    return with_h(self.call(x, {h, {}, lengths}));
  });
  def("LSTM", gated<nn::LSTM>, [](const nn::LSTM& self, T x, const LSTMState& first, T lengths) {
    return with_h_and_c(self.call(x, {first.h, first.c, lengths}));
  });

  def_layer(
      m, "RNNCell",
      +[](Size input_size, Size hidden_size, bool bias, Nonlinearity nonlinearity) {
        return nn::RNNCell(input_size, hidden_size, {bias, nonlinearity});
      },
      in, hidden, "bias"_a = true, "nonlinearity"_a = "tanh")
      .def("forward", wrap([](const nn::RNNCell& self, T x, T h) { return self.call(x, h); }),
           "x"_a, state);
  def_layer(m, "GRUCell", gated_cell<nn::GRUCell>, in, hidden, "bias"_a = true)
      .def("forward", wrap([](const nn::GRUCell& self, T x, T h) { return self.call(x, h); }),
           "x"_a, state);
  def_layer(m, "LSTMCell", gated_cell<nn::LSTMCell>, in, hidden, "bias"_a = true)
      .def("forward", wrap([](const nn::LSTMCell& self, T x, const LSTMState& first) {
             return as_pair(self.call(x, first));
           }),
           "x"_a, state);
  def_recurrent_options();
}

void bind_attention(nb::module_& m) {
  using nn::MultiheadAttention;
  def_layer(
      m, "MultiheadAttention",
      +[](Size size, Size heads, double dropout, bool bias, std::optional<Size> kdim,
          std::optional<Size> vdim, bool batch_first) {
        return MultiheadAttention(size, heads, {dropout, bias, kdim, vdim, batch_first});
      },
      "embed_dim"_a, "num_heads"_a, "dropout"_a = 0.0, "bias"_a = true, nb::kw_only(),
      "kdim"_a = nb::none(), "vdim"_a = nb::none(), "batch_first"_a = false)
      .def("forward",
           wrap([](const MultiheadAttention& self, T query, T key, T value, T key_padding_mask,
                   bool need_weights, T attn_mask, bool averages, bool is_causal) {
             const nn::AttentionMasks masks{attn_mask, key_padding_mask, is_causal};
             const auto [output, weights] =
                 need_weights ? self.call_with_weights(query, key, value, masks, averages)
                              : nn::AttentionResult{self.call(query, key, value, masks), {}};
             return std::pair{output, if_defined(weights)};
           }),
           "query"_a, "key"_a, "value"_a, "key_padding_mask"_a = nb::none(),
           "need_weights"_a = true, "attn_mask"_a = nb::none(), "average_attn_weights"_a = true,
           "is_causal"_a = false);

  using Options = nn::MultiheadAttentionOptions;
  const nb::handle type = nb::type<MultiheadAttention>();
  Attributes<MultiheadAttention>{type}
      .option("dropout", &Options::dropout)
      .option("batch_first", &Options::batch_first)
      .fixed("kdim", &Options::kdim)
      .fixed("vdim", &Options::vdim)
      .fixed("embed_dim", &MultiheadAttention::embed_dim)
      .fixed("num_heads", &MultiheadAttention::num_heads)
      .fixed("head_dim",
             [](const MultiheadAttention& layer) { return layer.embed_dim() / layer.num_heads(); })
      .constant("add_zero_attn", false)
      .constant("bias_k", no_value)
      .constant("bias_v", no_value)
      .variable("in_proj_weight", &MultiheadAttention::in_proj_weight)
      .variable("q_proj_weight", &MultiheadAttention::q_proj_weight)
      .variable("k_proj_weight", &MultiheadAttention::k_proj_weight)
      .variable("v_proj_weight", &MultiheadAttention::v_proj_weight)
      .variable("in_proj_bias", &MultiheadAttention::in_proj_bias);
  def_option(type, "bias", {});
}

nb::object activation_of(const nn::TransformerLayer& layer) {
  const auto* named = layer.options.activation.target<decltype(&relu)>();
  if (named == nullptr) return nb::cast(layer.options.activation);
  return nb::module_::import_("plait._core").attr(*named == relu ? "relu" : "gelu");
}

void def_transformer_options(nb::handle type) {
  using Layer = nn::TransformerLayer;
  using Options = nn::TransformerLayerOptions;
  Attributes<Layer>{type}
      .option("norm_first", &Options::norm_first)
      .option("activation", activation_of, &Options::activation)
      .fixed("d_model", &Layer::d_model)
      .fixed("nhead", &Layer::nhead)
      .fixed("dim_feedforward", &Options::dim_feedforward)
      .fixed("layer_norm_eps", &Options::layer_norm_eps)
      .fixed("batch_first", &Options::batch_first);
  def_option(type, "bias", {});
}

template <class Layer>
auto def_transformer_layer(nb::module_& m, const char* name) {
  const nn::TransformerLayerOptions usual;
  auto type = def_layer(
      m, name,
      +[](Size size, Size heads, Size wide, double dropout, const Activation& activation,
          double eps, bool batch_first, bool norm_first, bool bias) {
        Layer layer(size, heads, {wide, dropout, activation, eps, batch_first, norm_first, bias});
        // An activation that is a module may have parameters and a mode, so register it.
        if (const nb::object given = nb::cast(activation); nb::isinstance<Module>(given))
          layer.register_module("activation", adopt(given));
        return layer;
      },
      "d_model"_a, "nhead"_a, "dim_feedforward"_a = usual.dim_feedforward,
      "dropout"_a = usual.dropout, "activation"_a = "relu",
      "layer_norm_eps"_a = usual.layer_norm_eps, "batch_first"_a = false, "norm_first"_a = false,
      "bias"_a = true);
  def_transformer_options(type);
  return type;
}

void def_stack_options(nb::handle type) {
  Attributes<Module>{type}.fixed("num_layers", [](const Module& stack) {
    return stack.child("layers").named_children().size();
  });
  def_option(
      type, "norm", [](const Module& stack) { return nb::cast(stack.find_child("norm")); },
      [](Module& stack, nb::handle value) -> std::function<void()> {
        if (value.is_none() && !stack.find_child("norm")) return [] {};
        return [&stack, norm = adopt(value)] { stack.register_module("norm", norm); };
      });
}

template <class Stack, class Layer>
auto def_stack(nb::module_& m, const char* name, const char* layer_name) {
  auto type = def_layer(
      m, name,
      +[](nb::pointer_and_handle<Layer> layer, Size count, const ModulePointer& norm) {
        if (has_own_forward(layer.h))
          throw Error(
              "a stack cannot copy a layer with its own forward(); put such layers in a "
              "ModuleList");
        return Stack(*layer.p, count, norm ? adopt(nb::cast(norm)) : norm);
      },
      nb::arg(layer_name), "num_layers"_a, "norm"_a = nb::none());
  def_stack_options(type);
  return type;
}

template <class Encoder>
void def_encoding(nb::class_<Encoder, Module> encoder, const char* mask_name) {
  encoder.def("forward", wrap([](const Encoder& self, T src, T mask, T padding, bool is_causal) {
                return self.call(src, {mask, padding, is_causal});
              }),
              "src"_a, nb::arg(mask_name) = nb::none(), "src_key_padding_mask"_a = nb::none(),
              "is_causal"_a = false);
}

template <class Decoder>
void def_decoding(nb::class_<Decoder, Module> decoder) {
  decoder.def("forward",
              wrap([](const Decoder& self, T tgt, T memory, T tgt_mask, T memory_mask,
                      T tgt_padding, T memory_padding, bool tgt_is_causal, bool memory_is_causal) {
                return self.call(tgt, memory, {tgt_mask, tgt_padding, tgt_is_causal},
                                 {memory_mask, memory_padding, memory_is_causal});
              }),
              "tgt"_a, "memory"_a, "tgt_mask"_a = nb::none(), "memory_mask"_a = nb::none(),
              "tgt_key_padding_mask"_a = nb::none(), "memory_key_padding_mask"_a = nb::none(),
              "tgt_is_causal"_a = false, "memory_is_causal"_a = false);
}

}  // namespace

void bind_sequences(nb::module_& functions, nb::module_& layers) {
  bind_recurrent_functions(functions);
  bind_recurrent_layers(layers);
  bind_attention(layers);
  using nn::TransformerDecoderLayer, nn::TransformerEncoderLayer;
  def_encoding(def_transformer_layer<TransformerEncoderLayer>(layers, "TransformerEncoderLayer"),
               "src_mask");
  def_decoding(def_transformer_layer<TransformerDecoderLayer>(layers, "TransformerDecoderLayer"));
  def_encoding(def_stack<nn::TransformerEncoder, TransformerEncoderLayer>(
                   layers, "TransformerEncoder", "encoder_layer"),
               "mask");
  def_decoding(def_stack<nn::TransformerDecoder, TransformerDecoderLayer>(
      layers, "TransformerDecoder", "decoder_layer"));
}

}  // namespace plait::python
