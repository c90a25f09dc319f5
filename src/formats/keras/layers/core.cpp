// Inputs, dense layers, embeddings, and the layers that wrap another.
#include <algorithm>

#include "formats/keras/layers/families.hpp"
#include "plait/linalg.hpp"

namespace plait::keras {
namespace {

KerasValue input_layer(S s) {
  if (!s.first().given()) fail("the outputs need this input, which is not among the model's");
  Flow flow = s.flows().front();
  if (const auto dtype = input_dtype(s.layer)) flow.tensor = astype(flow.tensor, *dtype);
  return flow;
}

Tensor dense(S s) {
  const Tensor product = matmul(s.real_input(), s.weight("kernel"));
  return activated(s, plus_if_any(product, s.optional_weight("bias")));
}

Tensor einsum_dense(S s) {
  const Tensor product = einsum(s["equation"].text(), {s.real_input(), s.weight("kernel")});
  return activated(s, plus_if_any(product, s.optional_weight("bias")));
}

Weights einsum_weights(const Layer& layer) {
  return layer.config["bias_axes"] ? Weights{{"kernel"}, {"bias"}} : Weights{{"kernel"}};
}

Weights embedding_weights(const Layer& layer) {
  Weights weights{{"embeddings"}};
  if (!layer.config["tie_weights"].flag(true)) weights.push_back({"reverse_embeddings"});
  return weights;
}

KerasValue embedded(S s) {
  const Tensor x = s.input();
  const Tensor table = s.weight("embeddings");
  if (s["reverse"]) {
    const Tensor logits =
        s["tie_weights"].flag(true) ? linear(x, table) : matmul(x, s.weight("reverse_embeddings"));
    const double cap = s["logit_soft_cap"].real(0);
    return cap == 0 ? logits : tanh(logits / cap) * cap;
  }
  const Tensor vectors = embedding(is_integer(x.dtype()) ? x : astype(x, DType::int32), table);
  return Flow{vectors, s["mask_zero"] ? x != 0 : Tensor()};
}

KerasValue masked(S s) {
  const Tensor x = s.real_input();
  const Tensor mask = any(x != s["mask_value"].real(0), -1);
  return Flow{where(expand_dims(mask, -1), x, 0), mask};
}

KerasValue identity_layer(S s) {
  if (!s.layer.dialect.is_keras_2()) return s.first();
  return s.first().with_leaves([](const KerasValue& masked) { return masked.tensor(); });
}

bool takes_batch_statistics(const Layer& layer) {
  if (layer.kind == "BatchNormalization") return layer.config["trainable"].flag(true);
  return std::ranges::any_of(
      layer.parts, [](const Layer::Part& part) { return takes_batch_statistics(*part.layer); });
}

/// The steps join the batch. Keras 2 does the same, and Keras 3 calls the layer for each step.
KerasValue time_distributed(S s) {
  const Dialect& dialect = s.layer.dialect;
  if (!dialect.is_keras_2() && takes_batch_statistics(s.layer))
    s.refuse_training("batch norm with statistics for each step of TimeDistributed");
  const Tensor x = at_least(2, s.input());
  const Tensor mask = s.mask();
  const bool masks_within =
      mask.defined() && mask.ndim() >= std::min(x.ndim() - 1, 3) && mask.ndim() > 1;
  const Flow merged{flatten(x, 0, 1), masks_within ? flatten(mask, 0, 1) : Tensor()};

  Tensor passed = dialect.sequences_keep_masks() ? s.passed_mask() : Tensor();
  if (dialect.is_keras_2() && passed.defined() && passed.ndim() > 2)
    passed = any(passed, axes_between(2, passed.ndim()));
  return s.call("layer", merged).with_leaves([&](const KerasValue& result) -> KerasValue {
    const auto [y, own] = result.flow();
    return Flow{with_steps_of(x, y),
                dialect.is_keras_2() && own.defined() ? with_steps_of(x, own) : passed};
  });
}

}  // namespace

std::optional<DType> input_dtype(const Layer& layer) {
  const KerasValue dtype = layer.config["dtype"];
  if (!dtype.is<std::string>()) return std::nullopt;
  if (dtype == "string") {
    fail(
        "the input \"{}\" takes strings, which plait does not have. Turn them into numbers outside "
        "of the model, and save the layers that follow as a model of their own.",
        layer.name);
  }
  // The first layer of a Sequential may have a policy here.
  return dtype.text().starts_with("mixed_") ? DType::float32 : parse_dtype(dtype.text());
}

Rules core_rules() {
  return {
      {"InputLayer", "optional", input_layer},
      {"Identity", "", identity_layer},
      {"ActivityRegularization", "l1 l2", [](S s) { return s.input(); }, keeps_mask},
      // A file has the kernel with its adapters added in.
      {"Dense",
       "units activation use_bias lora_rank lora_alpha input_dim",
       dense,
       {.weights = kernel_and_bias, .keeps_mask = true}},
      {"EinsumDense",
       "equation output_shape activation bias_axes lora_rank lora_alpha",
       einsum_dense,
       {.weights = einsum_weights}},
      {"Embedding ReversibleEmbedding",
       "reverse; input_dim output_dim mask_zero input_length lora_rank lora_alpha tie_weights "
       "logit_soft_cap reverse_dtype=float32",
       embedded,
       {.weights = embedding_weights}},
      {"Masking", "mask_value", masked},
      {"TimeDistributed", "layer", time_distributed, {.default_training = std::nullopt}},
  };
}

}  // namespace plait::keras
