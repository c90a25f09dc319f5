// Tensors made from bytes, from borrowed memory, or from a fill value or a range.
#include "plait/creation.hpp"

#include <algorithm>
#include <cmath>

#include "core/graph/dag.hpp"
#include "core/graph/folding_limit.hpp"
#include "core/tensor/variable.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/elementwise/scalar_row.hpp"

namespace plait {
namespace {

struct BorrowedStorage : Storage {
  std::shared_ptr<const void> owner;
};

Device device_of(const TensorOptions& options) {
  return options.device ? *options.device : get_device();
}

/// Applies the options to a new tensor.
Tensor placed(const Tensor& x, const TensorOptions& options) {
  const Tensor value = astype(x, options.dtype.value_or(x.dtype())).to(device_of(options));
  return options.requires_grad ? parameter(value) : value;
}

void check_fit(std::span<const std::byte> bytes, const Shape& shape, DType dtype) {
  if (element_count(shape) < 0 || bytes.size() != byte_size(dtype, element_count(shape))) {
    fail("{} elements of {} do not fill the shape {}", bytes.size() / byte_size(dtype),
         to_string(dtype), to_string(shape));
  }
}

template <class T>
std::int64_t count_of(T start, T stop, T step) {
  if (step == 0) fail("the step must not be zero");
  const long double count = std::ceil((static_cast<long double>(stop) - start) / step);
  const double rounded = std::ceil((static_cast<double>(stop) - start) / step);
  if (!(std::abs(count) < 0x1p62L)) fail("cannot count from {} to {} by {}", start, stop, step);
  // For floats the count rounds as in NumPy, so that arange(0, 1, 0.1) has ten elements.
  return std::max<std::int64_t>(std::is_integral_v<T> ? count : rounded, 0);
}

/// Whether a kernel should compute this many elements, and not the host. Fewer are quicker to send.
bool needs_a_kernel(std::int64_t count, DType dtype, const TensorOptions& options) {
  constexpr std::int64_t fewest = 1 << 14;
  return count >= fewest && runs_eagerly({}) && !is_narrow(dtype) &&
         widest_float(device_of(options)) == DType::float64;
}

/// start + i · step for each i below `count`, in one kernel. If there is a third number, it is the
/// last element. The numbers are all int64 or all float64.
Tensor progression(Tensors numbers, std::int64_t count, DType dtype, const TensorOptions& options) {
  // Positions are sums of two short tables.
  static constexpr std::int64_t width = 1024;
  const auto definition = [](const Call& call) {
    const TensorOptions wide{call.input(0).dtype(), Device()};
    const std::int64_t end = call.output().size();
    const Tensor i = expand_dims(arange(0, end, width, wide), 1) + arange(0, width, 1, wide);
    Tensor y = call.input(0) + i * call.input(1);
    if (call.inputs().size() > 2) y = where(i == call.attr<std::int64_t>("last"), call.input(2), y);
    return astype(y, call.output().dtype());
  };
  numbers[0] = numbers[0].to(device_of(options));
  const Tensor rows = apply_as_one(definition, {dtype, {ceil_div(count, width), width}},
                                   std::move(numbers), {{"last", count - 1}});
  return placed(slice(flatten(rows), 0, count), options);
}

/// The values of arange(). Undefined if there are too many to fold, so that they wait for the first
/// run.
template <class T>
Tensor count_out(T start, T stop, T step) {
  const std::int64_t size = count_of(start, stop, step);
  if (!FoldingLimit::admits(size)) return {};
  Tensor result = allocate_tensor({size}, dtype_of<T>);
  T* values = mutable_data<T>(result);
  // Every value is in range, but its distance from the start need not be.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  for (std::int64_t i = 0; i < size; ++i)
    values[i] = static_cast<T>(start + (static_cast<Wrapping>(i) * step));
  return result;
}

}  // namespace

const Op arange_op{
    .name = "arange",
    .dtype = dtype_attribute,
    .shape = [](const Call&) { return Shape{unknown_dim}; },
    .expand =
        [](const Call& call) {
          const auto counted = [&]<class T>(T) {
            return count_out(call.input(0).item<T>(), call.input(1).item<T>(),
                             call.input(2).item<T>());
          };
          const bool real = std::ranges::any_of(call.inputs(), is_floating, &Tensor::dtype);
          const Tensor values = real ? counted(double{}) : counted(std::int64_t{});
          return values.defined() ? astype(values, call.output().dtype()) : values;
        },
    .value_inputs = 3,
};

Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                  const TensorOptions& options) {
  check_fit(bytes, shape, dtype);
  const DType wanted = options.dtype.value_or(dtype);
  const Tensor host = allocate_tensor(shape, is_narrow(wanted) ? dtype : wanted);
  // Any nonzero byte means true, but kernels rely on true being 1.
  const DType stored = dtype == DType::bool_ && host.dtype() == dtype ? DType::uint8 : dtype;
  if (host.dtype() == stored) {
    host.device().backend().upload(bytes, host.node().region());
  } else {
    convert(bytes.data(), stored, 1, mutable_data(host), host.dtype(), 1, host.size());
  }
  return placed(host, options);
}

Tensor from_memory(const void* data, const Shape& shape, DType dtype,
                   const MemoryOptions& options) {
  if (element_count(shape) <= 0) return allocate_tensor(shape, dtype, options.device);
  const Strides strides = options.strides ? *options.strides : dense_strides(shape);
  if (strides.size() != shape.size()) {
    fail("from_memory: the shape {} needs {} strides, not {}", to_string(shape), shape.size(),
         strides.size());
  }
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % byte_size(dtype) != 0) {
    fail("from_memory: the address is null, or is not aligned for {}", to_string(dtype));
  }
  const Reach reach = reach_of(shape, strides);
  auto storage = std::make_shared<BorrowedStorage>();
  storage->address =
      static_cast<std::byte*>(const_cast<void*>(data)) - byte_size(dtype, -reach.lowest);
  storage->bytes = byte_size(dtype, reach.highest - reach.lowest + 1);
  storage->borrowed = true;
  storage->owner = options.owner;
  return make_value({dtype, shape}, options.device, {std::move(storage), {strides, -reach.lowest}});
}

Tensor from_span(std::span<const std::byte> bytes, const Shape& shape, DType dtype) {
  check_fit(bytes, shape, dtype);
  return from_memory(bytes.data(), shape, dtype);
}

Tensor full(const Ints& shape, Scalar value, const TensorOptions& options) {
  const Tensor element = scalar_tensor(value, options.dtype.value_or(value.dtype()));
  // In a graph the fill stays a broadcast scalar, which kernels take as an immediate.
  if (Trace::current() != nullptr && !options.requires_grad) return broadcast_to(element, shape);
  const Tensor filled =
      broadcast_to(placed(element, {.device = options.device}), shape).contiguous();
  return options.requires_grad ? parameter(filled) : filled;
}

Tensor zeros(const Ints& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Ints& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor full_like(const Tensor& x, Scalar value) {
  if (!read(x).node().has_data()) return broadcast_to(scalar_tensor(value, x.dtype()), shape_of(x));
  return full(x.shape(), value, {.dtype = x.dtype(), .device = x.device()});
}

Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor arange(const TensorLike& start, const TensorLike& stop, const TensorLike& step,
              const TensorOptions& options) {
  // The result has the common dtype of the three arguments, but plain numbers keep their full
  // precision.
  Tensors bounds;
  const DType dtype = result_type(common_dtype(start, stop), common_dtype(stop, step));
  for (const TensorLike* bound : {&start, &stop, &step}) {
    const DType wide = is_floating(dtype) ? DType::float64 : DType::int64;
    bounds.push_back(bound->number() ? as_tensor(*bound, wide) : bound->tensor());
  }
  const DType wanted = options.dtype.value_or(dtype);
  if (start.number() && stop.number() && step.number() && device_of(options).is_gpu() &&
      bounds[2].item<double>() != 0) {
    const auto counted = [&]<class T>(T) {
      return count_of(bounds[0].item<T>(), bounds[1].item<T>(), bounds[2].item<T>());
    };
    const std::int64_t count = is_floating(dtype) ? counted(double{}) : counted(std::int64_t{});
    if (needs_a_kernel(count, wanted, options))
      return progression({bounds[0], bounds[2]}, count, wanted, options);
  }
  return placed(apply(arange_op, bounds, {{"dtype", wanted}}), options);
}

Tensor arange(const TensorLike& stop) { return arange(0, stop); }

Tensor linspace(double start, double stop, std::int64_t count, const TensorOptions& options) {
  if (count < 0) fail("linspace: the count cannot be {}", count);
  const DType dtype = options.dtype.value_or(DType::float32);
  // The host's formula rounds better, which matters for float64 and for integers.
  if (const double step = (stop - start) / static_cast<double>(table_size({count}) - 1);
      dtype == DType::float32 && std::isfinite(step) && needs_a_kernel(count, dtype, options)) {
    const auto number = [](double x) { return scalar_tensor(x, DType::float64); };
    return progression({number(start), number(step), number(stop)}, count, dtype, options);
  }
  std::vector<double> values(count, start);
  for (std::int64_t i = 1; i < count; ++i)
    values[i] = std::lerp(start, stop, static_cast<double>(i) / static_cast<double>(count - 1));
  return tensor(values, {count}, {dtype, options.device, options.requires_grad});
}

Tensor eye(std::int64_t rows, std::optional<std::int64_t> columns, std::int64_t k,
           const TensorOptions& options) {
  const std::int64_t width = columns.value_or(rows);
  const DType dtype = options.dtype.value_or(DType::float32);
  if (device_of(options).is_gpu() && std::min(rows, width) > 0 &&
      needs_a_kernel(element_count({rows, width}), dtype, options)) {
    const auto diagonal = [](const Call& call) {
      const Tensor& y = call.output();
      return astype(positions_along(y, 0) + call.input(0) == positions_along(y, 1), y.dtype());
    };
    const Tensor offset =
        scalar_tensor(std::clamp(k, -rows, width), DType::int64).to(device_of(options));
    return placed(apply_as_one(diagonal, {dtype, {rows, width}}, {offset}), options);
  }
  const Tensor result = allocate_tensor({rows, width}, is_narrow(dtype) ? DType::uint8 : dtype);
  std::fill_n(mutable_data(result), byte_size(result.dtype(), result.size()), std::byte{});
  for (std::int64_t row = 0; row < rows && k < width - row; ++row) {
    if (k >= -row)
      store_scalar(1, mutable_data(result) + byte_size(result.dtype(), (row * width) + row + k),
                   result.dtype());
  }
  return placed(result, {dtype, options.device, options.requires_grad});
}

Tensor variable(const Tensor& initial) { return make_variable(initial); }

Tensor parameter(const Tensor& initial) {
  Tensor result = make_variable(initial);
  result.set_requires_grad(true);
  return result;
}

}  // namespace plait
