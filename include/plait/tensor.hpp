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

/// That of a tensor has at most 64 axes, and fewer than 2⁵⁷ elements.
using Shape = std::vector<std::int64_t>;
/// The step between neighbours along each axis, in elements.
using Strides = std::vector<std::int64_t>;
/// A size that a graph leaves open until it is run.
inline constexpr std::int64_t unknown_dim = -1;

/// "[1, 3, ?, ?]"
std::string to_string(const Shape& shape);

class Ints;
class Tensor;

/// Is shown a gradient, and gives another in its place, or an undefined tensor to leave it.
using GradientHook = std::function<Tensor(const Tensor&)>;

/// Dropping it leaves the hook in place.
struct HookHandle {
  std::function<void()> remove;
};

/// An n-dimensional array: a cheap, shared handle.
///
/// A tensor is an immutable value, unless it was made by variable() or parameter(): then it is a
/// cell that every copy of the handle shares, and assign() changes what it holds. A value computed
/// from a variable, a view included, never sees a later assignment.
///
/// Inside trace() and compile() a tensor stands for a value that is yet to be computed, and the
/// methods that read elements throw.
class Tensor {
 public:
  /// No tensor. Only defined() may be called.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<detail::Node> node) : node_(std::move(node)) {}

  [[nodiscard]] bool defined() const { return node_ != nullptr; }
  [[nodiscard]] const Shape& shape() const;
  /// The size of one axis; negative axes count from the end.
  [[nodiscard]] std::int64_t shape(int axis) const;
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

  [[nodiscard]] Tensor to(Device device) const;
  [[nodiscard]] Tensor astype(DType dtype) const;
  /// The same value in row-major memory: itself if it is so already.
  [[nodiscard]] Tensor contiguous() const;
  /// The same value in new row-major memory.
  [[nodiscard]] Tensor clone() const;

  [[nodiscard]] bool is_variable() const;
  /// Replaces what a variable holds. `value` has its shape, and is moved to its dtype and device.
  /// Gradients do not flow through an assignment.
  void assign(const Tensor& value) const;

  [[nodiscard]] bool requires_grad() const;
  /// Thaws or freezes a floating-point variable.
  void set_requires_grad(bool requires_grad) const;
  /// The same value, cut off from the gradient.
  [[nodiscard]] Tensor detach() const;
  /// Adds the gradient of this tensor to grad() of every variable that it was computed from.
  /// `gradient` weighs the elements, and may be left out if there is only one.
  /// It frees what the eager ops kept for it, so they cannot be passed again, unless
  /// `retain_graph`.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  /// Calls `hook` whenever this tensor's gradient has been computed. In compile(), that is once,
  /// while tracing, and the hook's ops become part of the Plan.
  HookHandle register_hook(GradientHook hook) const;
  /// What backward() has accumulated for this variable; undefined if nothing.
  [[nodiscard]] Tensor grad() const;
  /// Replaces grad(); an undefined tensor clears it.
  void set_grad(const Tensor& gradient) const;

  // The common ops, as methods. The free functions of the same names state their contracts;
  // view() is reshape().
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

  /// For plait's own use. Throws if the tensor is undefined.
  [[nodiscard]] detail::Node& node() const;

 private:
  friend struct detail::Node;
  void copy_item(void* destination, DType dtype) const;

  std::shared_ptr<detail::Node> node_;
};

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;
using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// The elements, shortened if they are many, then the shape, dtype and device.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

/// An argument that is a tensor or a plain number.
class TensorLike {
 public:
  TensorLike(Tensor tensor) : tensor_(std::move(tensor)) {}
  TensorLike(Scalar number) : number_(number) {}
  template <Arithmetic T>
  TensorLike(T number) : number_(number) {}

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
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

  /// The integers, unless they are pending().
  [[nodiscard]] const std::vector<std::int64_t>& values() const { return values_; }
  /// Defined if the integers are only known once the graph is run.
  [[nodiscard]] const Tensor& pending() const { return pending_; }

 private:
  std::vector<std::int64_t> values_;
  Tensor pending_;
};

}  // namespace plait
