// Creating tensors and variables.
#pragma once

#include <memory>
#include <optional>
#include <ranges>
#include <span>

#include "plait/tensor.hpp"

namespace plait {

struct TensorOptions {
  /// The default is the dtype of the given values, else float32.
  std::optional<DType> dtype{};
  /// The default is get_device().
  std::optional<Device> device{};
  /// Makes the tensor a parameter().
  bool requires_grad = false;
};

/// A copy of row-major host memory, which needs no alignment. `bytes` must fit `shape` exactly.
Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                  const TensorOptions& options = {});

/// A copy of `values`, in the given shape.
template <std::ranges::contiguous_range Range>
Tensor tensor(const Range& values, const Shape& shape, const TensorOptions& options = {}) {
  return from_bytes(std::as_bytes(std::span(values)), shape,
                    dtype_of<std::ranges::range_value_t<Range>>, options);
}
template <Arithmetic T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape,
              const TensorOptions& options = {}) {
  return tensor(std::span(values), shape, options);
}
/// A copy of `values`, as a vector.
template <std::ranges::contiguous_range Range>
Tensor tensor(const Range& values) {
  return tensor(values, Shape{std::ranges::ssize(values)});
}
template <Arithmetic T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(std::span(values));
}

struct MemoryOptions {
  /// In elements. The default is row-major.
  std::optional<Strides> strides{};
  /// The device that the memory is on. The default is the CPU.
  Device device{};
  /// Kept alive for as long as the memory is in use.
  std::shared_ptr<const void> owner{};
};

/// A tensor over existing memory, with no copy. plait never writes to the memory, and variables and
/// the tape take copies of it. It must be aligned for `dtype`, and must outlive the tensor and its
/// views.
Tensor from_memory(const void* data, const Shape& shape, DType dtype,
                   const MemoryOptions& options = {});
/// from_memory() for row-major host memory, which must fit `shape` exactly.
Tensor from_span(std::span<const std::byte> bytes, const Shape& shape, DType dtype);
template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range>
Tensor from_span(Range&& values, const Shape& shape) {
  return from_span(std::as_bytes(std::span(std::forward<Range>(values))), shape,
                   dtype_of<std::ranges::range_value_t<Range>>);
}

/// A tensor with `value` in every element.
Tensor full(const Ints& shape, Scalar value, const TensorOptions& options = {});
Tensor zeros(const Ints& shape, const TensorOptions& options = {});
Tensor ones(const Ints& shape, const TensorOptions& options = {});
/// full(), with the shape, dtype and device of x.
Tensor full_like(const Tensor& x, Scalar value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);

/// start, start + step, ... up to but excluding `stop`. The bounds may be one-element tensors.
Tensor arange(const TensorLike& start, const TensorLike& stop, const TensorLike& step = 1,
              const TensorOptions& options = {});
Tensor arange(const TensorLike& stop);

/// `count` evenly spaced numbers, from `start` to `stop`, both included.
Tensor linspace(double start, double stop, std::int64_t count, const TensorOptions& options = {});
/// A matrix with ones on diagonal `k`, and zeros elsewhere. The default for `columns` is `rows`.
Tensor eye(std::int64_t rows, std::optional<std::int64_t> columns = {}, std::int64_t k = 0,
           const TensorOptions& options = {});

/// A mutable tensor, which holds `initial` until it is assigned. It does not require a gradient.
Tensor variable(const Tensor& initial);
/// A variable that requires a gradient.
Tensor parameter(const Tensor& initial);

}  // namespace plait
