// Shapes as values: shape_of(), and the arguments that may be computed from it.
#include "core/tensor/variable.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {

const Op shape_of_op{
    .name = "shape_of",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = [](const Call& call) { return Shape{call.input(0).ndim()}; },
    .expand =
        [](const Call& call) {
          return tensor(call.shape(0), call.output().shape(), {.device = Device()});
        },
};

Tensor shape_of(const Tensor& x) { return apply(shape_of_op, {x}); }

Ints::Ints(const Tensor& values) {
  if (!is_integer(values.dtype())) {
    fail("sizes, axes and bounds must be integers, not {}", to_string(values.dtype()));
  }
  Tensor value = read(values);
  if (value.node().has_data()) {
    values_ = value.to_vector<std::int64_t>();
  } else {
    pending_ = std::move(value);
  }
}

Ints::Ints(const std::vector<TensorLike>& items) {
  Tensors parts;
  for (const TensorLike& item : items) {
    const auto& number = item.number();
    const Tensor part = number ? scalar_tensor(*number, number->dtype()) : item.tensor();
    parts.push_back(reshape(part.to(Device()), {1}));
  }
  if (!parts.empty()) *this = Ints(concat(parts));
}

}  // namespace plait
