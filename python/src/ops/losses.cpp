// The losses, as functions and as modules. The fields of their options become keywords.
#include "nn/layers.hpp"

namespace plait::python {
namespace {

template <class Options>
using LossFunction = Tensor (*)(const Tensor&, const Tensor&, const Options&);

template <class Options>
void def_options(nb::handle type) {
  const Attributes<nn::LossWith<Options>> attributes{type};
  attributes.option("reduction", &Options::reduction);
  if constexpr (requires { &Options::weight; }) attributes.option("weight", &Options::weight);
  if constexpr (requires { &Options::pos_weight; })
    attributes.option("pos_weight", &Options::pos_weight);
  if constexpr (requires { &Options::ignore_index; })
    attributes.option("ignore_index", &Options::ignore_index);
  if constexpr (requires { &Options::label_smoothing; })
    attributes.option("label_smoothing", &Options::label_smoothing);
  if constexpr (requires { &Options::beta; }) attributes.option("beta", &Options::beta);
  if constexpr (requires { &Options::delta; }) attributes.option("delta", &Options::delta);
}

struct Scopes {
  nb::module_& functions;
  nb::module_& layers;

  /// `Fields` are the types of the option struct's fields, and `named` their names, in order.
  template <class Layer, class... Fields, class Options, class... Named>
  void def(const char* class_name, const char* name, LossFunction<Options> loss,
           const Named&... named) const {
    functions.def(
        name,
        wrap(
            loss, +[](LossFunction<Options> loss, const Tensor& input, const Tensor& target,
                      Fields... fields) { return loss(input, target, {fields...}); }),
        "input"_a, "target"_a, named...);
    def_options<Options>(def_layer<nn::Loss>(
        layers, class_name, +[](Fields... fields) { return Layer(Options{fields...}); }, named...));
  }
};

}  // namespace

void bind_losses(nb::module_& functions, nb::module_& layers) {
  nb::class_<nn::Loss, Module>(layers, "Loss")
      .def("forward", wrap([](const nn::Loss& self, const Tensor& input, const Tensor& target) {
             return self(input, target);
           }),
           "input"_a, "target"_a);

  const Scopes scopes{functions, layers};
  const nb::kw_only rest;
  const auto weight = "weight"_a = nb::none();
  const auto ignored = "ignore_index"_a = NLLLossOptions{}.ignore_index;
  const auto reduction = "reduction"_a = "mean";
  using Weight = const Tensor&;
  scopes.def<nn::MSELoss, Reduction>("MSELoss", "mse_loss", mse_loss, rest, reduction);
  scopes.def<nn::L1Loss, Reduction>("L1Loss", "l1_loss", l1_loss, rest, reduction);
  scopes.def<nn::SmoothL1Loss, Reduction, double>("SmoothL1Loss", "smooth_l1_loss", smooth_l1_loss,
                                                  rest, reduction, "beta"_a = 1.0);
  scopes.def<nn::HuberLoss, Reduction, double>("HuberLoss", "huber_loss", huber_loss, reduction,
                                               "delta"_a = 1.0);
  scopes.def<nn::NLLLoss, Weight, std::int64_t, Reduction>("NLLLoss", "nll_loss", nll_loss, weight,
                                                           rest, ignored, reduction);
  scopes.def<nn::CrossEntropyLoss, Weight, std::int64_t, Reduction, double>(
      "CrossEntropyLoss", "cross_entropy", cross_entropy, weight, rest, ignored, reduction,
      "label_smoothing"_a = 0.0);
  scopes.def<nn::BCELoss, Weight, Reduction>("BCELoss", "binary_cross_entropy",
                                             binary_cross_entropy, weight, rest, reduction);
  scopes.def<nn::BCEWithLogitsLoss, Weight, Reduction, Weight>(
      "BCEWithLogitsLoss", "binary_cross_entropy_with_logits", binary_cross_entropy_with_logits,
      weight, rest, reduction, "pos_weight"_a = nb::none());
}

}  // namespace plait::python
