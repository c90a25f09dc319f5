// A decoder is asked for the logits of the last token of a prompt, and so need compute no others.
#include "compiler/passes/passes.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

class RowNarrower {
 public:
  RowNarrower(const Tensor& slice, const NodeMap<int>& uses) : slice_(slice), uses_(uses) {}

  /// The slice's rows of `x`, which has as many rows as the slice's input, in the same order.
  Tensor rows_of(const Tensor& x, int depth = 0) {
    // An output layer is a few ops.
    constexpr int deepest = 8;
    const bool may_change = depth < deepest && x.node().is_recorded() && uses_.at(&x.node()) == 1;
    const std::optional<std::size_t> carrier = may_change ? input_with_rows(x) : std::nullopt;
    if (!carrier) return reapply(slice_, {reshape(x, with_width(input_of(slice_, 0).shape(), x))});
    Tensors inputs = x.node().inputs;
    inputs[*carrier] = rows_of(inputs[*carrier], depth + 1);
    saves_a_product_ |= is_op(x, matmul_op) || is_op(x, block_matmul_op);
    return is_op(x, reshape_op) ? inputs[0] : reapply(x, std::move(inputs));
  }

  [[nodiscard]] bool saves_a_product() const { return saves_a_product_; }

 private:
  static Shape with_width(Shape shape, const Tensor& x) {
    shape.back() = x.shape(-1);
    return shape;
  }

  /// The only input that has rows, if each of them gives one row of x.
  static std::optional<std::size_t> input_with_rows(const Tensor& x) {
    const Tensors& inputs = x.node().inputs;
    const auto is_matrix = [](const Tensor& y) { return y.ndim() > 1; };
    if (is_op(x, block_matmul_op) || (is_op(x, matmul_op) && inputs[1].ndim() == 2) ||
        (is_op(x, reshape_op) && is_matrix(inputs[0]) && inputs[0].shape(-1) == x.shape(-1)))
      return 0;
    if ((!x.node().op->is_scalar() && !is_op(x, astype_op)) ||
        std::ranges::count_if(inputs, is_matrix) != 1)
      return std::nullopt;
    return std::ranges::find_if(inputs, is_matrix) - inputs.begin();
  }

  const Tensor& slice_;
  const NodeMap<int>& uses_;
  bool saves_a_product_ = false;
};

/// Whether x is a slice that keeps each row whole and in its order.
bool picks_whole_rows(const Tensor& x) {
  if (!is_op(x, slice_op) || x.ndim() < 2 || x.size() == 0) return false;
  const Call call(x);
  return !call.ints("axes").empty() && call.axes().back() < x.ndim() - 1;
}

}  // namespace

Dag narrow_rows(Dag graph) {
  if (std::ranges::none_of(graph.outputs, picks_whole_rows)) return graph;
  const NodeMap<int> uses = count_uses(graph);
  return rewrite(graph, [&](const Tensor& x, const Tensor& original) {
    if (!same_node(x, original) || !picks_whole_rows(x)) return Tensor();
    RowNarrower narrower(x, uses);
    const Tensor rows = narrower.rows_of(input_of(x, 0));
    return narrower.saves_a_product() ? rows : Tensor();
  });
}

}  // namespace plait
