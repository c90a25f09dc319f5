#include "model/outline.hpp"

#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "core/support/names.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "runtime/stages.hpp"

namespace plait {
namespace {

/// In the order of their enums.
constexpr std::array<std::string_view, 4> reducers{"sum", "prod", "max", "min"};
constexpr std::array<std::string_view, 8> interpolations{
    "nearest", "nearest_exact", "area", "linear", "cubic", "bilinear", "trilinear", "bicubic"};

void erase(Attributes& attributes, std::initializer_list<std::string_view> names) {
  std::erase_if(attributes, [&](const Attribute& each) { return is_among(each.name, names); });
}

/// The label of a convolution or pooling, with settings per axis and automatic padding resolved.
Label window_label(const Call& call, std::string_view family, const Window& window) {
  const auto each = [&](std::int64_t WindowAxis::* setting) {
    Shape values(window.size());
    std::ranges::transform(window, values.begin(), setting);
    return values;
  };
  Shape padding = each(&WindowAxis::before);
  std::ranges::copy(each(&WindowAxis::after), std::back_inserter(padding));
  Label label{fmt::format("{}{}d", family, window.size()),
              {{"kernel_size", each(&WindowAxis::size)},
               {"stride", each(&WindowAxis::stride)},
               {"padding", padding},
               {"dilation", each(&WindowAxis::dilation)}}};
  const auto copy = [&](std::string_view name) {
    label.attributes.emplace_back(name, call.ints(name));
  };
  copy(family.starts_with("conv") ? "groups" : "ceil_mode");
  if (family == "avg_pool") copy("count_include_pad");
  return label;
}

/// A composite is counted by decomposing it into matmuls and primitives.
std::int64_t flops_of(const Tensor& x) {
  const Op& op = *x.node().op;
  const Call call(x);
  if (&op == &matmul_op) return 2 * x.size() * call.input(0).shape(-1);
  if (&op == &convolution_input_gradient_op)
    return 2 * call.input(0).size() *
           element_count({call.shape(1).begin() + 1, call.shape(1).end()});
  if (&op == &reduce_op || &op == &cumulative_sum_op) return call.input(0).size();
  if (op.is_scalar()) return x.size();
  if (op.decompose == nullptr || x.size() == 0) return 0;

  const Trace recording(Trace::Mode::evaluation);
  const NoGrad no_grad;
  Tensors placeholders;
  for (const Tensor& input : call.inputs())
    placeholders.push_back(make_placeholder(input.node().type));
  const Tensor whole = reapply(x, placeholders);
  std::int64_t total = 0;
  for (const Tensor& part : layers_of({placeholders, {op.decompose(Call(whole))}}))
    total += flops_of(part);
  return total;
}

}  // namespace

std::optional<Dag> settled_graph(const ModelDefinition& model,
                                 const std::vector<TensorSpec>& inputs) {
  Tensors placeholders;
  for (const TensorSpec& spec : inputs) placeholders.push_back(placeholder_for(spec));
  const Program program(model.graph);
  if (!program.can_specialize(placeholders)) return std::nullopt;
  const UntracedScope outside;
  Stage stage = specialize(program, placeholders, model.device, Trace::Mode::evaluation);
  return stage.host ? std::nullopt : std::optional(std::move(stage.prefix));
}

Tensors layers_of(const Dag& graph) { return FixedNodes(graph, true).ops_to_run(graph.outputs); }

Label label_of(const Tensor& x) {
  const Op& op = *x.node().op;
  const Call call(x);
  if (has_static_shape(x)) {
    if (&op == &convolution_op || &op == &biased_convolution_op)
      return window_label(call, "conv", window_of(call));
    if (&op == &convolution_input_gradient_op)
      return window_label(call, "conv_transpose", window_of_adjoint(call));
    if (&op == &max_pool_op || &op == &avg_pool_op)
      return window_label(call, op.name, window_of(call));
  }
  Label label{std::string(op.name), x.node().attributes};
  if (&op == &reduce_op || op.name == "arg_reduce") {
    label.op = fmt::format("{}{}", &op == &reduce_op ? "" : "arg",
                           reducers.at(call.attr<std::size_t>("reducer")));
    erase(label.attributes, {"reducer"});
  } else if (op.name == "assign" && !label.attributes.empty() &&
             label.attributes[0].name == "change") {
    label.op += std::array{"", "_add", "_sub"}.at(call.attr<std::size_t>("change"));
  } else if (op.name == "interpolate") {
    erase(label.attributes, {"mode", "scales"});
    label.attributes.emplace_back("mode",
                                  std::string(interpolations.at(call.attr<std::size_t>("mode"))));
  } else if (op.name == "lstm" || op.name == "gru") {
    erase(label.attributes, {"nonlinearity"});
  } else if (op.name == "rule" || op.name == "in_training") {
    erase(label.attributes, {".wanted", ".slots", ".dtype", ".kind"});
  }
  // The op's name or its result type already shows these.
  erase(label.attributes, {"kind", "dtype"});
  if (op.view != nullptr && is_ranked(x)) erase(label.attributes, {"shape"});
  return label;
}

Label shown_label_of(const Tensor& x) {
  Label label = label_of(x);
  if (is_op(x, identity_op) && x.node().blocks_grad) label.op = "stop_gradient";
  if (is_op(x, astype_op)) label.op = to_string(x.dtype());
  erase(label.attributes, {"change", "initial", "ys", "xs"});
  std::erase_if(label.attributes, [](const Attribute& setting) {
    const auto* numbers = std::get_if<Shape>(&setting.value);
    const bool is_default =
        numbers != nullptr &&
        (numbers->empty() || (setting.name == "keepdims" && (*numbers)[0] == 0));
    return is_default || setting.name.starts_with('.') ||
           std::holds_alternative<Pending>(setting.value) ||
           std::holds_alternative<std::shared_ptr<const void>>(setting.value) ||
           std::holds_alternative<std::shared_ptr<const Dag>>(setting.value);
  });
  return label;
}

LayerInfo describe(const Tensor& x) {
  const Node& node = x.node();
  return {.name = node.origin ? node.origin->name : "",
          .kind = node.origin ? node.origin->kind : "",
          .op = node.is_recorded() ? label_of(x).op : "input",
          .shape = x.shape(),
          .dtype = x.dtype(),
          .flops = node.is_recorded() ? flops_of(x) : 0,
          .bytes = static_cast<std::int64_t>(byte_size(x.dtype(), x.size()))};
}

}  // namespace plait
