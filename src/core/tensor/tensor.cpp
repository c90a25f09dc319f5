// Tensor's accessors, and printing.
#include "plait/tensor.hpp"

#include <fmt/format.h>

#include <ostream>

#include "core/support/fail.hpp"
#include "core/tensor/convert.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

const Node& node_with_data(const Tensor& x, std::string_view need) {
  read_data(x, need);
  return x.node();
}

/// Prints the elements from `offset` on, with the middle of long axes left out.
void print(const Tensor& x, int axis, std::int64_t offset, std::string& text) {
  constexpr std::int64_t most_in_full = 1000;
  constexpr std::int64_t edge = 3;
  if (axis == x.ndim()) {
    const auto* first = static_cast<const std::byte*>(x.data());
    const Scalar value =
        load_scalar(first + (offset * static_cast<std::int64_t>(byte_size(x.dtype()))), x.dtype());
    with_wide_type(x.dtype(), [&]<class T>(T) {
      if constexpr (std::is_floating_point_v<T>) {
        text += fmt::format("{:.6g}", value.as<T>());
      } else {
        text += x.dtype() == DType::bool_ ? fmt::to_string(value.as<bool>())
                                          : fmt::to_string(value.as<T>());
      }
    });
    return;
  }
  const std::int64_t size = x.shape(axis);
  const std::string separator = axis + 1 == x.ndim() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (std::int64_t i = 0; i < size; ++i) {
    if (i > 0) text += separator;
    if (i == edge && size > 2 * edge && x.size() > most_in_full) {
      text += "..." + separator;
      i = size - edge;
    }
    print(x, axis + 1, offset + (i * x.strides()[axis]), text);
  }
  text += ']';
}

}  // namespace

Node& Tensor::node() const {
  if (!node_) fail("the tensor is undefined");
  return *node_;
}

const Shape& Tensor::shape() const {
  if (!node().type.ranked) {
    if (node_->type.kind == Type::Kind::sequence) fail("a sequence has no shape");
    fail("the tensor's rank is not known until the graph is run");
  }
  return node_->type.shape;
}

std::int64_t Tensor::shape(int axis) const { return shape()[normalize_axis(axis, shape().size())]; }
int Tensor::ndim() const { return static_cast<int>(shape().size()); }
std::int64_t Tensor::size() const { return element_count(shape()); }
DType Tensor::dtype() const { return node().type.dtype; }
Device Tensor::device() const { return node().device; }
bool Tensor::is_gpu() const { return device().is_gpu(); }

const void* Tensor::data() const { return node_with_data(*this, "data").region().address(); }

const Strides& Tensor::strides() const {
  return node_with_data(*this, "strides").data.layout.strides;
}

bool Tensor::is_contiguous() const {
  const Shape& sizes = shape();
  const Strides& steps = strides();
  std::int64_t expected = 1;
  for (std::size_t i = sizes.size(); i-- > 0; expected *= sizes[i]) {
    if (sizes[i] > 1 && steps[i] != expected) return size() == 0;
  }
  return true;
}

void Tensor::copy_to(void* destination, DType dtype) const {
  const NoGrad no_grad;
  const Tensor host = read_data(*this, "reading elements").to(Device());
  const Node& node = host.node();
  convert(node.region().address(), node.type.dtype, node.type.shape, node.data.layout.strides,
          static_cast<std::byte*>(destination), dtype);
}

void Tensor::copy_item(void* destination, DType dtype) const {
  if (read_data(*this, "item").size() != 1) {
    fail("item: a tensor of shape {} does not have exactly one element", to_string(shape()));
  }
  copy_to(destination, dtype);
}

std::string to_string(const Type& type) {
  return fmt::format("{}{}", to_string(type.dtype), type.ranked ? to_string(type.shape) : "[...]");
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  const NoGrad no_grad;
  const Tensor value = read(tensor);
  const Type& type = tensor.node().type;
  if (is_symbol(value))
    return fmt::format("node \"{}\" {}", value.node().symbol->name, to_string(type));
  std::string text;
  if (!value.node().has_data()) {
    text = "traced";
  } else if (value.size() == 0) {
    text = "[]";
  } else {
    print(value.to(Device()).contiguous(), 0, 0, text);
  }
  return fmt::format("{} {} on {}", text, to_string(type), tensor.device().name());
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace plait
