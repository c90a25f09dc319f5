#include "train/head.hpp"

#include <algorithm>
#include <limits>

#include "core/graph/dag.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

using Kind = Head::Kind;

/// Marks an output on a tape as having an unclear head.
const Op unclear_op{.name = "unclear"};

bool is_any(const Node& node, std::initializer_list<const Op*> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

bool is_named(const Node& node, std::string_view name) {
  return node.op != nullptr && node.op->name == name;
}

/// Finds the last op that does more than rearrange values or apply log() or exp().
struct LastOp {
  explicit LastOp(Tensor y) {
    for (;; y = Tensor(y.node().inputs[0])) {
      const Node& node = y.node();
      if (is_any(node, {&log_op, &exp_op})) {
        logarithms += node.op == &log_op ? 1 : -1;
      } else if (is_any(node, {&identity_op, &copy_op, &transfer_op, &astype_op, &reshape_op,
                               &permute_op})) {
        views.push_back(y);
      } else {
        break;
      }
    }
    std::ranges::reverse(views);
    if (is_named(y.node(), "log_softmax")) ++logarithms;
    last = y;
  }

  [[nodiscard]] std::optional<Head> head() const {
    const Node& node = last.node();
    if (node.op == &sigmoid_op && logarithms == 0) return Head{Kind::sigmoid};
    const bool normalizes = node.op == &softmax_op || is_named(node, "log_softmax");
    if (!normalizes || !node.type.ranked || logarithms < 0 || logarithms > 1) return {};
    std::optional<int> axis = Call(last).axis();
    for (const Tensor& view : views) axis = axis ? axis_after(view, *axis) : axis;
    // A softmax over the batch, or over one number, gives no probabilities of classes.
    if (!axis || *axis == 0 || last.shape(Call(last).axis()) == 1) return Head{Kind::unclear};
    return Head{logarithms == 0 ? Kind::softmax : Kind::log_softmax, *axis};
  }

  /// The axis of `view` that corresponds to `axis` of its input. Empty if the view splits or merges
  /// that axis.
  static std::optional<int> axis_after(const Tensor& view, int axis) {
    if (!is_ranked(view)) return {};
    const Call call(view);
    if (view.node().op == &permute_op) {
      const std::vector<std::int64_t>& order = call.ints("axes");
      if (order.empty()) return view.ndim() - 1 - axis;
      const auto resolved = [&](std::int64_t i) { return normalize_axis(i, order.size()); };
      return static_cast<int>(std::ranges::find(order, axis, resolved) - order.begin());
    }
    const auto size_and_step = [](const Shape& shape, int i) {
      return std::pair{shape[i], element_count({shape.begin() + i + 1, shape.end()})};
    };
    for (int i = 0; i < view.ndim(); ++i) {
      if (size_and_step(view.shape(), i) == size_and_step(call.shape(0), axis)) return i;
    }
    return {};
  }

  Tensor last;
  /// The views that follow `last`, in order.
  Tensors views;
  int logarithms = 0;
};

/// What a value is computed from. An op's Source is the greatest among those of its inputs.
enum class Source : std::uint8_t { constants, probabilities, their_logarithms, anything };

bool clips_to_probabilities(const Node& node) {
  const auto is = [&](std::size_t input, double bound) {
    const std::optional<Scalar> value = uniform_value(node.inputs[input]);
    return value && value->as<double>() == bound;
  };
  return node.op == &clip_op && is(1, 0) && is(2, 1);
}

Source source_of(const Node& node, const NodeMap<Source>& known) {
  if (node.op == nullptr) {
    const bool is_constant = node.has_data() && !node.requires_grad;
    return is_constant || !is_floating(node.type.dtype) ? Source::constants : Source::anything;
  }
  if (node.type.dtype == DType::bool_) return Source::constants;
  // exp() is taken as a sign of a softmax or a sigmoid that is written out.
  if (is_any(node, {&softmax_op, &sigmoid_op, &hardsigmoid_op, &exp_op, &unclear_op}) ||
      clips_to_probabilities(node))
    return Source::probabilities;
  if (is_named(node, "log_softmax") || is_named(node, "softplus")) return Source::their_logarithms;
  if (is_any(node, {&matmul_op, &convolution_op, &convolution_input_gradient_op}))
    return Source::anything;
  Source source = Source::constants;
  for (const Tensor& input : node.inputs) source = std::max(source, known.at(&input.node()));
  return node.op == &log_op && source == Source::probabilities ? Source::their_logarithms : source;
}

Source source_of(const Tensor& outputs) {
  NodeMap<Source> known;
  for (const Tensor& x : topological_order({outputs}, [](const Node&) { return false; }))
    known.emplace(&x.node(), source_of(x.node(), known));
  return known.at(&outputs.node());
}

}  // namespace

Head head_of(const Tensor& outputs) {
  if (const std::optional<Head> head = LastOp(outputs).head()) return *head;
  const Source source = source_of(outputs);
  // Log-probabilities of all classes are valid logits, but a single log-probability is not.
  const bool has_classes = outputs.ndim() > 1 && outputs.shape(1) != 1;
  const bool is_unclear =
      source == Source::probabilities || (source == Source::their_logarithms && !has_classes);
  return {is_unclear ? Kind::unclear : Kind::logits};
}

Tensor logits_of(const Tensor& outputs, const Head& head) {
  if (!head.is_activation()) return outputs;
  if (const LastOp last_op(outputs); last_op.head()) {
    Tensor logits = last_op.last.node().inputs[0];
    for (const Tensor& view : last_op.views) {
      Tensors inputs = view.node().inputs;
      inputs[0] = logits;
      logits = reapply(view, std::move(inputs));
    }
    return logits;
  }
  if (head.kind == Kind::log_softmax) return outputs;
  const auto finite_log = [](const Tensor& p) {
    return log(maximum(widened(p), std::numeric_limits<float>::min()));
  };
  return head.kind == Kind::softmax ? finite_log(outputs)
                                    : finite_log(outputs) - finite_log(1 - outputs);
}

Tensor outputs_from(const Tensor& logits, const Head& head) {
  const GradMode recording(true);
  Tensor leaf = as_leaf(logits);
  if (head.kind == Kind::sigmoid) return sigmoid(leaf);
  if (head.kind == Kind::softmax) return softmax(leaf, head.axis);
  if (head.kind == Kind::log_softmax) return log_softmax(leaf, head.axis);
  if (head.kind == Kind::unclear) leaf.node().op = &unclear_op;
  return leaf;
}

}  // namespace plait
