// Losses over classes, which lie along axis 1.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

NLLLossOptions loss_options(const Node& n) {
  const std::string_view reduction = n.attr("reduction", "mean");
  NLLLossOptions options{
      .weight = n.optional_input(2),
      .ignore_index = n.attr("ignore_index", std::numeric_limits<std::int64_t>::min())};
  if (reduction != "mean")
    options.reduction = reduction == "sum" ? Reduction::sum : Reduction::none;
  return options;
}

Tensors softmax_cross_entropy(const Node& n) {
  const auto [weight, ignore_index, reduction] = loss_options(n);
  return {cross_entropy(n.input(0), n.input(1), {weight, ignore_index, reduction}),
          n.wants(1) ? log_softmax(n.input(0), 1) : Tensor()};
}

}  // namespace

Rules loss_rules() {
  constexpr std::string_view attributes = "ignore_index reduction=none|sum|mean";
  return {
      {"NegativeLogLikelihoodLoss", with_settings(attributes, Needs::ranks),
       [](const Node& n) { return nll_loss(n.input(0), n.input(1), loss_options(n)); }},
      {"SoftmaxCrossEntropyLoss", with_settings(attributes, Needs::ranks, 2),
       softmax_cross_entropy},
  };
}

}  // namespace plait::onnx
