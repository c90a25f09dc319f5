#include "ops/eager_fusion.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"
#include "plait/linalg.hpp"

namespace plait {
namespace {

Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::size_t>(shape.size(), 2)};
}

Shape matmul_shape(const Call& call) {
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  if (a.empty() || b.empty())
    fail("cannot multiply {} by {}: each needs an axis", to_string(a), to_string(b));
  const std::int64_t depth = b[b.size() == 1 ? 0 : b.size() - 2];
  if (!sizes_fit(a.back(), depth)) {
    fail("cannot multiply {} by {}: {} and {} must be equal", to_string(a), to_string(b), a.back(),
         depth);
  }
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

Tensors matmul_gradient(const Call& call, const Tensor& dy) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  Tensors gradients(2);
  if (call.needs(0)) gradients[0] = matmul(dy, matrix_transpose(b));
  if (!call.needs(1)) return gradients;
  if (b.ndim() > 2) return {gradients[0], matmul(matrix_transpose(a), dy)};
  // The gradient of a matrix shared by the whole batch is one matmul, not a sum of many. For a
  // linear layer's transposed weight, it is computed in the weight's own layout.
  const Tensor x = flatten(a, 0, -2);
  const Tensor rows = flatten(dy, 0, -2);
  gradients[1] = is_op(b, permute_op) ? matrix_transpose(matmul(matrix_transpose(rows), x))
                                      : matmul(matrix_transpose(x), rows);
  return gradients;
}

void matmul_reference(const Call& call, const Tensor& result) {
  const std::int64_t rows = result.shape(-2);
  const std::int64_t columns = result.shape(-1);
  const std::int64_t depth = call.input(0).shape(-1);
  const Shape batch = batch_of(result.shape());
  with_wide_type(is_floating(result.dtype()) ? result.dtype() : DType::uint64, [&]<class T>(T) {
    const std::vector<T> a = elements_of<T>(call.input(0), join_shapes({batch, {rows, depth}}));
    const std::vector<T> b = elements_of<T>(call.input(1), join_shapes({batch, {depth, columns}}));
    std::vector<T> c(result.size());
    for (std::int64_t row = 0; row * columns < std::ssize(c); ++row) {
      T* sums = &c[row * columns];
      for (std::int64_t k = 0; k < depth; ++k) {
        const T factor = a[(row * depth) + k];
        const T* terms = &b[((row / rows * depth) + k) * columns];
        for (std::int64_t column = 0; column < columns; ++column)
          sums[column] += factor * terms[column];
      }
    }
    fill_with(result, c);
  });
}

}  // namespace

const Op matmul_op{
    .name = "matmul",
    .shape = matmul_shape,
    .expand = [](const Call& call) -> Tensor {
      const Tensor& a = call.input(0);
      const Tensor& b = call.input(1);
      if (a.ndim() > 1 && b.ndim() > 1) return {};
      return reshape(
          matmul(a.ndim() == 1 ? expand_dims(a, 0) : a, b.ndim() == 1 ? expand_dims(b, 1) : b),
          call.output().shape());
    },
    .decompose =
        [](const Call& call) {
          const Tensor terms =
              widened(expand_dims(call.input(0), -1)) * widened(expand_dims(call.input(1), -3));
          return squeeze(astype(sum(terms, -2, keepdims), call.output().dtype()), -2);
        },
    .gradient = matmul_gradient,
    .reference = matmul_reference,
};

Tensor matmul(const Tensor& a, const Tensor& b) {
  const DType dtype = result_type(a.dtype(), b.dtype());
  return apply(matmul_op, {astype(a, dtype), astype(b, dtype)});
}

Tensor dot(const Tensor& a, const Tensor& b) {
  for (const Tensor& x : {a, b}) {
    if (x.node().type.shape.size() > 2)
      fail("dot: {} is not a vector or a matrix; use matmul", to_string(x.shape()));
  }
  return matmul(a, b);
}

Tensor cross(const Tensor& a, const Tensor& b, int axis) {
  for (const Tensor& x : {a, b}) {
    if (!sizes_fit(x.shape(axis), 3))
      fail("cross: axis {} of {} must have size 3", axis, to_string(x.shape()));
  }
  const auto product = [](const Call& call) {
    const auto rolled = [&, along = call.attr<int>("axis")](int i, int places) {
      const Tensor& x = call.input(i);
      return concat({slice(x, places, 3, {.axes = along}), slice(x, 0, places, {.axes = along})},
                    along);
    };
    return rolled(0, 1) * rolled(1, 2) - rolled(0, 2) * rolled(1, 1);
  };
  return fused_map(product, {a, b}, {{"axis", axis}});
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor product = matmul(x, matrix_transpose(weight));
  return bias.defined() ? product + bias : product;
}

}  // namespace plait
