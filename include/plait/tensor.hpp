#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/device.hpp"
#include "plait/dtype.hpp"
#include "plait/scalar.hpp"

namespace plait {

namespace detail {
struct Node;
}

/// The size of each axis. A tensor has at most 64 axes, and fewer than 2⁵⁷ elements.
using Shape = std::vector<std::int64_t>;
/// The step between neighbours along each axis, in elements.
using Strides = std::vector<std::int64_t>;
/// A dynamic size, which is not known until a graph runs.
inline constexpr std::int64_t unknown_dim = -1;

/// A shape as text: "[1, 3, ?, ?]".
std::string to_string(const Shape& shape);

class Ints;
class Tensor;

/// Receives a gradient, and returns a replacement, or an undefined tensor to keep the gradient.
using GradientHook = std::function<Tensor(const Tensor&)>;

/// Returned by Tensor::register_hook(). Destroying the handle leaves the hook in place.
struct HookHandle {
  /// Removes the hook.
  std::function<void()> remove;
};

/// An n-dimensional array: a cheap, shared handle.
///
/// A tensor is an immutable value, unless variable() or parameter() created it. A variable is
/// shared by every copy of its handle, and assign() changes its value. A value computed from a
/// variable, even a view, never sees a later assignment.
///
/// Inside trace() and compile(), a tensor is a placeholder for a value that has not been computed
/// yet, and the methods that read elements throw.
class Tensor {
 public:
  /// An undefined tensor. Only defined() may be called on it.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<detail::Node> node) : node_(std::move(node)) {}

  /// False for a default-constructed tensor.
  [[nodiscard]] bool defined() const { return node_ != nullptr; }
  [[nodiscard]] const Shape& shape() const;
  /// The size of one axis; negative axes count from the end.
  [[nodiscard]] std::int64_t shape(int axis) const;
  /// The number of axes.
  [[nodiscard]] int ndim() const;
  /// The number of elements.
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] bool is_gpu() const;

  /// The address of the first element, on device(). Valid until the tensor is assigned or freed.
  [[nodiscard]] const void* data() const;
  [[nodiscard]] const Strides& strides() const;
  /// True if the elements lie in row-major order with no gaps.
  [[nodiscard]] bool is_contiguous() const;

  /// The only element, converted to T.
  template <Arithmetic T>
  [[nodiscard]] T item() const {
    T value{};
    copy_item(&value, dtype_of<T>);
    return value;
  }
  /// The elements in row-major order, converted to T. Read bools as std::uint8_t.
  template <Arithmetic T>
  [[nodiscard]] std::vector<T> to_vector() const {
    std::vector<T> values(size() > 0 ? static_cast<std::size_t>(size()) : 0);
    copy_to(values.data(), dtype_of<T>);
    return values;
  }
  /// Writes size() elements of `dtype` to host memory, in row-major order.
  void copy_to(void* destination, DType dtype) const;

  /// The same value on `device`. Nothing is copied if it is already there.
  [[nodiscard]] Tensor to(Device device) const;
  [[nodiscard]] Tensor astype(DType dtype) const;
  /// The same value in row-major memory. Nothing is copied if it is already contiguous.
  [[nodiscard]] Tensor contiguous() const;
  /// The same value in new row-major memory.
  [[nodiscard]] Tensor clone() const;

  /// Whether assign() can change it.
  [[nodiscard]] bool is_variable() const;
  /// Replaces a variable's value. `value` must have the variable's shape, and is converted to its
  /// dtype and device. Gradients do not flow through an assignment.
  void assign(const Tensor& value) const;

  /// Whether gradients flow to or through this tensor.
  [[nodiscard]] bool requires_grad() const;
  /// Unfreezes or freezes a floating-point variable.
  void set_requires_grad(bool requires_grad) const;
  /// The same value, with no gradient flowing through it.
  [[nodiscard]] Tensor detach() const;
  /// Accumulates this tensor's gradient into grad() of every variable that it was computed from.
  /// `gradient` weights the elements, and may be omitted if there is only one. Unless
  /// `retain_graph` is set, it frees the tensors that eager ops saved, so a second backward pass
  /// through those ops is an error.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  /// Calls `hook` whenever this tensor's gradient has been computed. In compile() the hook is
  /// called once, during tracing, and its ops become part of the Plan.
  HookHandle register_hook(GradientHook hook) const;
  /// The gradient that backward() has accumulated for this variable, or undefined if there is none.
  [[nodiscard]] Tensor grad() const;
  /// Replaces grad(); an undefined tensor clears it.
  void set_grad(const Tensor& gradient) const;

  // The methods below are the common ops. See the free functions of the same names for their
  // contracts. view() is reshape(), and permute() is permute_dims().
  [[nodiscard]] Tensor reshape(const Ints& shape) const;
  [[nodiscard]] Tensor view(const Ints& shape) const;
  [[nodiscard]] Tensor expand(const Ints& shape) const;
  [[nodiscard]] Tensor squeeze() const;
  [[nodiscard]] Tensor squeeze(const Ints& axes) const;
  [[nodiscard]] Tensor unsqueeze(int axis) const;
  [[nodiscard]] Tensor flatten(int start_axis = 0, int end_axis = -1) const;
  [[nodiscard]] Tensor permute(const Ints& axes) const;
  [[nodiscard]] Tensor transpose(int axis_a, int axis_b) const;
  [[nodiscard]] Tensor matmul(const Tensor& other) const;
  [[nodiscard]] Tensor dot(const Tensor& other) const;
  [[nodiscard]] Tensor sum() const;
  [[nodiscard]] Tensor sum(const Ints& axes, bool keepdims = false) const;
  [[nodiscard]] Tensor mean() const;
  [[nodiscard]] Tensor mean(const Ints& axes, bool keepdims = false) const;
  [[nodiscard]] Tensor max() const;
  [[nodiscard]] Tensor max(const Ints& axes, bool keepdims = false) const;
  [[nodiscard]] Tensor min() const;
  [[nodiscard]] Tensor min(const Ints& axes, bool keepdims = false) const;
  [[nodiscard]] Tensor argmax(std::optional<int> axis = {}, bool keepdims = false) const;
  [[nodiscard]] Tensor argmin(std::optional<int> axis = {}, bool keepdims = false) const;
  [[nodiscard]] Tensor any() const;
  [[nodiscard]] Tensor all() const;
  [[nodiscard]] Tensor sin() const;
  [[nodiscard]] Tensor cos() const;
  [[nodiscard]] Tensor square() const;
  [[nodiscard]] Tensor abs() const;
  [[nodiscard]] Tensor sqrt() const;
  [[nodiscard]] Tensor exp() const;
  [[nodiscard]] Tensor log() const;
  [[nodiscard]] Tensor tanh() const;
  [[nodiscard]] Tensor sigmoid() const;
  [[nodiscard]] Tensor relu() const;
  [[nodiscard]] Tensor softmax(int axis = -1) const;
  [[nodiscard]] Tensor log_softmax(int axis = -1) const;

  /// For plait's internal use. Throws if the tensor is undefined.
  [[nodiscard]] detail::Node& node() const;

 private:
  friend struct detail::Node;
  void copy_item(void* destination, DType dtype) const;

  std::shared_ptr<detail::Node> node_;
};

using Tensors = std::vector<Tensor>;
/// A function of tensors, as compile(), trace() and jacobian() take it.
using Function = std::function<Tensors(const Tensors&)>;
/// Tensors by name.
using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// A tensor as text: its elements, abbreviated if there are many, then its shape, dtype and device.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

/// An argument that is a tensor or a plain number.
class TensorLike {
 public:
  TensorLike(Tensor tensor) : tensor_(std::move(tensor)) {}
  TensorLike(Scalar number) : number_(number) {}
  template <Arithmetic T>
  TensorLike(T number) : number_(number) {}

  /// The tensor, which is undefined if the argument is a number.
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  /// The number, or nullopt if the argument is a tensor.
  [[nodiscard]] const std::optional<Scalar>& number() const { return number_; }

 private:
  Tensor tensor_;
  std::optional<Scalar> number_;
};

/// A shape-like argument: sizes, axes, bounds or pads. It is one integer, a list, an integer
/// tensor, or a list that mixes integers with one-element tensors.
class Ints {
 public:
  Ints() = default;
  template <std::integral T>
  Ints(T value) : values_{static_cast<std::int64_t>(value)} {}
  Ints(std::initializer_list<std::int64_t> values) : values_(values) {}
  Ints(std::vector<std::int64_t> values) : values_(std::move(values)) {}
  Ints(const Tensor& values);
  Ints(std::initializer_list<TensorLike> items) : Ints(std::vector<TensorLike>(items)) {}
  Ints(const std::vector<TensorLike>& items);

  /// The integers, unless pending() is defined.
  [[nodiscard]] const std::vector<std::int64_t>& values() const { return values_; }
  /// The tensor of the integers, if they are not known until the graph runs. Otherwise undefined.
  [[nodiscard]] const Tensor& pending() const { return pending_; }

 private:
  std::vector<std::int64_t> values_;
  Tensor pending_;
};

}  // namespace plait
