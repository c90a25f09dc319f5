#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/pattern.hpp"
#include "core/convert.hpp"
#include "ops/records.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// The node that `x` only passes on, if there is one.
Tensor passed_through(const Tensor& x) {
  // Values are immutable, and a Plan has one device.
  if (is_op(x, identity_op) || is_op(x, copy_op) || is_op(x, transfer_op)) return input_of(x, 0);

  const auto is_neutral = [&](std::size_t i, double number) {
    const Tensor& other = input_of(x, 1 - i);
    return number_in(input_of(x, i)) == number && other.shape() == x.shape() &&
           other.dtype() == x.dtype();
  };
  if ((is_op(x, multiply_op) || is_op(x, divide_op)) && is_neutral(1, 1)) return input_of(x, 0);
  if (is_op(x, multiply_op) && is_neutral(0, 1)) return input_of(x, 1);
  if ((is_op(x, add_op) || is_op(x, subtract_op)) && is_neutral(1, 0)) return input_of(x, 0);
  if (is_op(x, add_op) && is_neutral(0, 0)) return input_of(x, 1);
  return {};
}

/// For a reshape: the matrices that it transposes, if it splits batch axes that were merged only
/// for that. PyTorch's exporter transposes keys so, and merging would take a copy.
Tensor transposed_matrices(const Tensor& x) {
  const Tensor& turned = input_of(x, 0);
  if (!is_op(turned, permute_op) || Call(turned).ints("axes") != Shape{0, 2, 1}) return {};
  const Tensor& merged = input_of(turned, 0);
  if (!is_op(merged, reshape_op) || input_of(merged, 0).ndim() < 2) return {};
  const Tensor direct = matrix_transpose(input_of(merged, 0));
  const bool same = direct.shape() == x.shape() && x.shape(-2) == turned.shape(1) &&
                    x.shape(-1) == turned.shape(2);
  return same ? direct : Tensor();
}

/// Equal for nodes that compute the same.
std::string signature_of(const Node& node) {
  Key key;
  key << node.op << node.attributes;
  for (const Tensor& input : node.inputs) {
    const std::optional<Scalar> number = uniform_value(input);
    key << number.has_value();
    if (number) {
      key << input.dtype() << input.shape();
      with_wide_type(input.dtype(), [&]<class T>(T) { key << number->as<T>(); });
    } else {
      key << input.node().id;
    }
  }
  return key.str();
}

}  // namespace

Graph simplify(const Graph& graph) {
  std::unordered_map<std::string, Tensor> seen;
  return rewrite(graph, [&](Tensor x, const Tensor& /*original*/) -> Tensor {
    if (x.size() == 0) return allocate_tensor(x.shape(), x.dtype());
    if (Tensor source = passed_through(x); source.defined()) return source;
    // The first of two reshapes might take a copy that the second does not need.
    if (is_op(x, reshape_op) && is_op(input_of(x, 0), reshape_op)) {
      x = reshape(input_of(input_of(x, 0), 0), x.shape());
      if (!is_op(x, reshape_op)) return x;
    }
    if (is_op(x, reshape_op)) {
      if (Tensor direct = transposed_matrices(x); direct.defined()) x = std::move(direct);
    }
    return seen.try_emplace(signature_of(x.node()), x).first->second;
  });
}

}  // namespace plait
