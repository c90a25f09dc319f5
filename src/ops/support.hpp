// Small helpers for writing ops.
#pragma once

#include <algorithm>
#include <vector>

#include "core/graph/op.hpp"
#include "core/tensor/convert.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"

namespace plait {

/// Integers as float32, and floats as they are.
inline Tensor as_real(const Tensor& x) {
  return is_floating(x.dtype()) ? x : astype(x, DType::float32);
}

/// Half precision as float32, in which composites accumulate.
inline Tensor widened(const Tensor& x) {
  return is_half(x.dtype()) ? astype(x, DType::float32) : x;
}

inline Tensors in_common_dtype(Tensors tensors) {
  DType dtype = tensors.front().dtype();
  for (const Tensor& x : tensors) dtype = result_type(dtype, x.dtype());
  for (Tensor& x : tensors) x = astype(x, dtype);
  return tensors;
}

/// The device on which to make a constant that will be combined with `x`. A graph's constants stay
/// on the CPU.
inline Device home_of(const Tensor& x) { return x.node().has_data() ? x.device() : Device(); }

/// x, cast to float32 if it is float64 and its device lacks float64.
inline Tensor computable(const Tensor& x) {
  return x.dtype() == DType::float64 ? astype(x, widest_float(x.device())) : x;
}

/// If any of the tensors is on a GPU, moves the others there.
inline Tensors on_one_device(Tensors tensors) {
  const auto on_gpu = std::ranges::find_if(tensors, &Tensor::is_gpu);
  if (on_gpu == tensors.end()) return tensors;
  const Device device = on_gpu->device();
  for (Tensor& x : tensors) x = x.to(device);
  return tensors;
}

/// 0, 1, 2, ... along `axis` of x, with size 1 on its other axes.
inline Tensor positions_along(const Tensor& x, int axis) {
  Shape shape(x.ndim(), 1);
  shape[normalize_axis(axis, shape.size())] = x.shape(axis);
  return reshape(arange(0, x.shape(axis), 1, {.device = home_of(x)}), shape);
}

/// The integers in [first, last).
inline std::vector<std::int64_t> axes_between(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> axes;
  for (; first < last; ++first) axes.push_back(first);
  return axes;
}

/// Lists of sizes or axes, one after another.
inline Shape join_shapes(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// A vector of one value for each channel, shaped to broadcast along axis 1 of a tensor of `rank`.
inline Tensor per_channel(const Tensor& values, std::size_t rank) {
  if (rank < 2) fail("a tensor of rank {} has no axis of channels", rank);
  Shape shape(rank - 1, 1);
  shape[0] = values.shape(0);
  return reshape(values, shape);
}

/// The expansion of an op that only changes the shape.
inline Tensor as_reshape(const Call& call) { return reshape(call.input(0), call.output().shape()); }

/// The shape rule of an op that works along the attribute "axis".
inline Shape same_along_axis(const Call& call) {
  normalize_axis(call.attr<std::int64_t>("axis"), call.shape(0).size());
  return call.shape(0);
}

/// For an op with the attributes "axes" and "keepdims": its shape rule, and the number of elements
/// that are reduced into each result.
Shape reduced_shape(const Call& call);
std::int64_t reduced_count(const Call& call);
/// Casts bools and integers to 64 bits.
Tensor for_summing(const Tensor& x);

/// Calls `run` with the function of `rule` that serves `dtype`.
template <class Run>
void with_function(const ScalarRule& rule, DType dtype, const Run& run) {
  if (is_floating(dtype)) {
    run(rule.real);
  } else if (dtype == DType::uint64 && rule.natural != nullptr) {
    run(rule.natural);
  } else {
    run(rule.integer);
  }
}

/// Whether two sizes are equal, or may turn out to be.
inline bool sizes_fit(std::int64_t a, std::int64_t b) {
  return a == b || a == unknown_dim || b == unknown_dim;
}

/// The element count of a table of indices or weights that an op computes on the host. Throws if it
/// is too large: a small file can describe a broadcast or empty tensor with arbitrarily long axes.
inline std::int64_t table_size(const Shape& sizes) {
  // A table of this size takes 8 GiB.
  constexpr std::int64_t most = std::int64_t{1} << 30;
  const std::int64_t count = element_count(sizes);
  if (count > most) fail("it needs a table of {} numbers, but may have {}", count, most);
  return count;
}

/// For a definition that unrolls into ops for each of `count` `things`. Throws if there are too
/// many.
inline void require_few(std::int64_t count, std::string_view things) {
  // This many nodes take gigabytes.
  constexpr std::int64_t most = std::int64_t{1} << 20;
  if (count > most) fail("there may be {} {}, not {}", most, things, count);
}

/// For reference kernels: a row-major tensor seen as [outer, length, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis)
      : outer(element_count({shape.begin(), shape.begin() + axis})),
        length(shape[axis]),
        inner(element_count({shape.begin() + axis + 1, shape.end()})) {}

  [[nodiscard]] std::int64_t lines() const { return outer * inner; }
  /// The offset of element `i` of one line along the axis.
  [[nodiscard]] std::int64_t at(std::int64_t line, std::int64_t i) const {
    return (((line / inner * length) + i) * inner) + (line % inner);
  }

  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

/// For reference kernels: the elements of x, broadcast to `shape`.
template <class T>
std::vector<T> elements_of(const Tensor& x, const Shape& shape) {
  std::vector<T> values(element_count(shape));
  convert(x.node().region().address(), x.dtype(), shape,
          broadcast_strides(x.shape(), x.strides(), shape),
          reinterpret_cast<std::byte*>(values.data()), dtype_of<T>);
  return values;
}

/// For reference kernels: fills a new tensor.
template <class T>
void fill_with(const Tensor& result, const std::vector<T>& values) {
  convert(reinterpret_cast<const std::byte*>(values.data()), dtype_of<T>, 1, mutable_data(result),
          result.dtype(), 1, std::ssize(values));
}

/// For reference kernels: the offset that `layout` gives each element of `shape`.
std::vector<std::int64_t> offsets_of(const Shape& shape, const Layout& layout);

/// Resolves `index` on an axis of `size`, and throws if it is out of range. With `wraps`, a
/// negative index counts from the end.
inline std::int64_t resolve_index(std::int64_t index, std::int64_t size, bool wraps = true) {
  if (index < (wraps ? -size : 0) || index >= size)
    fail("index {} is out of range for size {}", index, size);
  return index < 0 ? index + size : index;
}

}  // namespace plait
