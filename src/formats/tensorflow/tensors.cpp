#include "formats/tensorflow/tensors.hpp"

#include <algorithm>
#include <array>

#include "core/tensor/convert.hpp"
#include "formats/common/elements.hpp"
#include "ops/support.hpp"

namespace plait::tensorflow {
namespace {

using Pair = std::pair<proto::DataType, DType>;
constexpr auto dtypes = std::to_array<Pair>({
    {proto::DT_FLOAT, DType::float32},
    {proto::DT_DOUBLE, DType::float64},
    {proto::DT_HALF, DType::float16},
    {proto::DT_BFLOAT16, DType::bfloat16},
    {proto::DT_INT8, DType::int8},
    {proto::DT_INT16, DType::int16},
    {proto::DT_INT32, DType::int32},
    {proto::DT_INT64, DType::int64},
    {proto::DT_UINT8, DType::uint8},
    {proto::DT_UINT16, DType::uint16},
    {proto::DT_UINT32, DType::uint32},
    {proto::DT_UINT64, DType::uint64},
    {proto::DT_BOOL, DType::bool_},
});

/// The elements that are stored in a typed list, rather than as raw bytes.
Tensor listed_elements(const proto::Tensor& stored, DType dtype) {
  const auto vector = [](const auto& values, DType as) {
    return tensor(std::span(values.data(), values.size()), {values.size()}, {as, Device()});
  };
  if (dtype == DType::float32) return vector(stored.float_val(), dtype);
  if (dtype == DType::float64) return vector(stored.double_val(), dtype);
  if (dtype == DType::int64) return vector(stored.int64_val(), dtype);
  if (dtype == DType::uint32) return vector(stored.uint32_val(), dtype);
  if (dtype == DType::uint64) return vector(stored.uint64_val(), dtype);
  if (dtype == DType::bool_) return vector(stored.bool_val(), dtype);
  if (is_half(dtype)) return bitcast(vector(stored.half_val(), DType::uint16), dtype);
  return vector(stored.int_val(), dtype);
}

}  // namespace

std::optional<DType> dtype_from(int type) {
  constexpr int references = proto::DT_FLOAT_REF - proto::DT_FLOAT;
  const auto* const found = std::ranges::find(dtypes, type % references, &Pair::first);
  return found != dtypes.end() ? std::optional(found->second) : std::nullopt;
}

DType required_dtype(int type) {
  if (const std::optional<DType> dtype = dtype_from(type)) return *dtype;
  fail("plait has no tensors of {}",
       proto::DataType_IsValid(type) ? proto::DataType_Name(type) : std::to_string(type));
}

proto::DataType data_type_of(DType dtype) {
  const auto* const found = std::ranges::find(dtypes, dtype, &Pair::second);
  if (found == dtypes.end()) fail("computing in {}", to_string(dtype));
  return found->first;
}

std::optional<Shape> shape_from(const proto::Shape& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  Shape sizes;
  for (const auto& dim : shape.dim()) sizes.push_back(std::max(dim.size(), unknown_dim));
  return sizes;
}

void store(const std::optional<Shape>& shape, proto::Shape& stored) {
  stored.set_unknown_rank(!shape);
  for (const std::int64_t size : shape.value_or(Shape())) stored.add_dim()->set_size(size);
}

Tensor tensor_from(const proto::Tensor& stored, Allowance& room) {
  const DType dtype = required_dtype(stored.dtype());
  const Shape shape = shape_from(stored.tensor_shape()).value_or(Shape{unknown_dim});
  const std::int64_t count = element_count(shape);
  if (count == unknown_dim) fail("a constant has unknown sizes");
  if (!stored.tensor_content().empty())
    return unpack(as_bytes(stored.tensor_content()), shape, dtype, {Device()});

  // The last listed element is repeated to fill the tensor. An empty list means zeros.
  const Tensor given = listed_elements(stored, dtype);
  if (given.size() > count)
    fail("a constant of {} has {} elements", to_string(shape), given.size());
  room.spend(packed_size(shape, dtype));
  if (given.size() == 0) return broadcast_to(scalar_tensor(0, dtype), shape);
  if (given.size() == 1) return broadcast_to(reshape(given, {}), shape);
  return reshape(pad(given, {0, count - given.size()}, {PadMode::replicate}), shape);
}

void store(const Tensor& x, proto::Tensor& stored) {
  stored.set_dtype(data_type_of(x.dtype()));
  store(x.shape(), *stored.mutable_tensor_shape());
  // These fields are readable in the text form.
  const std::optional<Scalar> number = x.size() > 0 ? uniform_value(x) : std::nullopt;
  if (number && x.dtype() == DType::float32) return stored.add_float_val(number->as<float>());
  if (number && x.dtype() == DType::float64) return stored.add_double_val(number->as<double>());
  if (number && x.dtype() == DType::int32) return stored.add_int_val(number->as<std::int32_t>());
  if (number && x.dtype() == DType::int64) return stored.add_int64_val(number->as<std::int64_t>());
  std::string& content = *stored.mutable_tensor_content();
  content.resize(byte_size(x.dtype(), x.size()));
  x.copy_to(content.data(), x.dtype());
}

}  // namespace plait::tensorflow
