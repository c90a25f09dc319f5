// Tensors to and from NumPy and DLPack, with no copy where the memory allows it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <map>
#include <memory>

#include "binding.hpp"
#include "plait/interop.hpp"

namespace plait::python {
namespace {

using Array = nb::ndarray<nb::ro>;
using DeviceCode = std::pair<int, int>;

/// The stream number that a DLPack consumer passes if it does its own synchronisation.
constexpr int no_stream = -1;

nb::module_ numpy() { return nb::module_::import_("numpy"); }

bool is_foreign_to_numpy(DType dtype) { return dtype == DType::bfloat16 || is_narrow(dtype); }

/// DLPack packs sub-byte elements, while plait stores one per byte, so those dtypes have no match.
std::optional<nb::dlpack::dtype> dlpack_dtype(DType dtype) {
  using enum nb::dlpack::dtype_code;
  static const std::map<DType, nb::dlpack::dtype_code> special{
      {DType::bool_, Bool},
      {DType::bfloat16, Bfloat},
      {DType::float8_e4m3fn, Float8_E4M3FN},
      {DType::float8_e4m3fnuz, Float8_E4M3FNUZ},
      {DType::float8_e5m2, Float8_E5M2},
      {DType::float8_e5m2fnuz, Float8_E5M2FNUZ},
      {DType::float8_e8m0fnu, Float8_E8M0FNU}};
  auto code = is_floating(dtype) ? Float : is_unsigned(dtype) ? UInt : Int;
  if (special.contains(dtype)) {
    code = special.at(dtype);
  } else if (is_narrow(dtype)) {
    return std::nullopt;
  }
  return nb::dlpack::dtype{static_cast<std::uint8_t>(code),
                           static_cast<std::uint8_t>(bit_width(dtype)), 1};
}

std::optional<DType> dtype_of_array(const Array& array) {
  for (int index = 0; index <= static_cast<int>(DType::float8_e8m0fnu); ++index) {
    if (const auto dtype = static_cast<DType>(index); dlpack_dtype(dtype) == array.dtype()) {
      return dtype;
    }
  }
  return std::nullopt;
}

DeviceCode dlpack_device(const Device& device) {
  if (!device.is_gpu()) return {nb::device::cpu::value, 0};
  const std::string& name = device.name();
  if (!name.starts_with("cuda:")) throw Error("DLPack cannot share the memory of " + name);
  return {nb::device::cuda::value, std::stoi(name.substr(name.find(':') + 1))};
}

Device device_of_array(const Array& array) {
  const int type = array.device_type();
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return {};
  if (type == nb::device::cuda::value) return "cuda:" + std::to_string(array.device_id());
  throw Error("cannot read an array on DLPack device type " + std::to_string(type));
}

bool is_aligned(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data()) % array.itemsize() == 0;
}

/// nanobind takes the GIL to release an array, so the tensor may be destroyed on any thread.
Tensor tensor_over(const Array& array, DType dtype) {
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return from_memory(array.data(), shape, dtype,
                     {.strides = Strides(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                      .device = device_of_array(array),
                      .owner = std::make_shared<Array>(array)});
}

/// For values that cannot be borrowed directly: lists, numbers, and arrays that are unaligned or
/// byte-swapped. NumPy first converts them to a plain array.
Tensor tensor_through_numpy(nb::handle value) {
  nb::object array = numpy().attr("asarray")(value);
  const std::string name = nb::cast<std::string>(array.attr("dtype").attr("name"));
  if (name == "object" || name.starts_with("str") || name.starts_with("bytes")) {
    fail_type("a tensor, an array, or numbers of at most 64 bits", value);
  }
  const DType dtype = parse_dtype(name);
  array = numpy().attr("require")(array, array.attr("dtype").attr("newbyteorder")("="), "CA");
  // NumPy cannot export the dtypes of the ml_dtypes package, so pass their bits as integers.
  if (is_foreign_to_numpy(dtype)) array = array.attr("view")(is_narrow(dtype) ? "uint8" : "uint16");
  return tensor_over(nb::cast<Array>(array), dtype);
}

/// Python's floats have no fixed width, so they take plait's default float dtype.
DType default_dtype(nb::handle value, DType found) {
  const bool typed = nb::hasattr(value, "dtype") || nb::hasattr(value, "__dlpack__") ||
                     PyObject_CheckBuffer(value.ptr()) != 0;
  return found == DType::float64 && !typed ? DType::float32 : found;
}

/// The current stream of the library that owns a CUDA array. DLPack does not report it.
std::intptr_t current_stream(nb::handle array) {
  nb::object stream = nb::none();
  if (nb::hasattr(array, "record_stream")) {
    stream = nb::module_::import_("torch.cuda")
                 .attr("current_stream")(array.attr("device"))
                 .attr("cuda_stream");
  } else if (nb::hasattr(array, "__cuda_array_interface__")) {
    stream = array.attr("__cuda_array_interface__").attr("get")("stream");
  }
  return stream.is_none() ? default_stream
                          : std::max(nb::cast<std::intptr_t>(stream), default_stream);
}

/// plait reads an array asynchronously, on its own stream. An owner that works on another stream
/// could overwrite or free the array first. So plait copies it, and the owner's stream waits for
/// the copy.
Tensor borrow_from_cuda(nb::handle value, DType dtype) {
  const nb::object source =
      nb::hasattr(value, "detach") ? value.attr("detach")() : nb::borrow(value);
  // Passing our stream makes it wait for the work that writes the array.
  Tensor borrowed =
      tensor_over(nb::cast<Array>(source.attr("__dlpack__")("stream"_a = default_stream)), dtype);
  // Otherwise PyTorch would reuse freed memory at once on the stream that allocated it.
  if (nb::hasattr(source, "record_stream")) {
    source.attr("record_stream")(
        nb::module_::import_("torch.cuda").attr("default_stream")(source.attr("device")));
  }
  const std::intptr_t stream = current_stream(source);
  if (stream == default_stream) return borrowed;
  return without_gil([&] {
    Tensor copy = borrowed.clone();
    order_streams(copy.device(), default_stream, stream);
    return copy;
  });
}

Tensor borrow_exactly(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  Array array;
  if (!nb::try_cast(value, array, false)) return tensor_through_numpy(value);
  const std::optional<DType> dtype = dtype_of_array(array);
  if (!dtype) {
    const nb::str name(nb::getattr(value, "dtype", nb::str("this array's dtype")));
    throw Error(std::string("plait has no dtype for ") + name.c_str());
  }
  if (array.device_type() == nb::device::cuda::value && nb::hasattr(value, "__dlpack__"))
    return borrow_from_cuda(value, *dtype);
  return is_aligned(array) ? tensor_over(array, *dtype) : tensor_through_numpy(value);
}

/// Keeps `value` alive for a consumer on another stream, whose work may still be reading it when
/// the consumer releases it. That stream may no longer exist then, so plait's stream waits for all.
nb::object owner_for_another_stream(const Tensor& value) {
  return nb::capsule(new Tensor(value), [](void* pointer) noexcept {
    const std::unique_ptr<Tensor> held(static_cast<Tensor*>(pointer));
    try {
      order_streams(held->device(), every_stream, default_stream);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): at exit, the driver may be gone.
    }
  });
}

/// An array over the memory of `value`. It keeps the memory alive, through `owner` if one is given.
/// Tensors are immutable, so only memory that nothing else shares may be `writable`.
template <class Framework>
nb::object export_array(const Tensor& value, bool writable, const nb::object& owner = {}) {
  const std::vector<std::size_t> shape(value.shape().begin(), value.shape().end());
  const auto [device_type, device_id] = dlpack_device(value.device());
  const std::optional<nb::dlpack::dtype> dtype = dlpack_dtype(value.dtype());
  if (!dtype) throw nb::buffer_error("DLPack has no such dtype; convert the tensor with astype()");
  const auto make = [&]<class... ReadOnly>() {
    return nb::cast(nb::ndarray<Framework, ReadOnly...>(
        const_cast<void*>(value.data()), shape.size(), shape.data(),
        owner.is_valid() ? owner : nb::cast(value), value.strides().data(), *dtype, device_type,
        device_id));
  };
  return writable ? make() : make.template operator()<nb::ro>();
}

/// Whether to_numpy() has to copy. A dtype that NumPy lacks becomes one that holds it exactly.
bool numpy_copies(const Tensor& x) { return x.is_gpu() || is_foreign_to_numpy(x.dtype()); }

/// A detached value keeps its storage, so a later assignment to x does not affect the array.
Tensor for_numpy(const Tensor& x) {
  const Tensor host = x.detach().to(Device());
  return host.astype(host.dtype() == DType::bfloat16 ? DType::float32
                                                     : unpacked_dtype(host.dtype()));
}

nb::object to_numpy(const Tensor& x) {
  const Tensor value = without_gil([&] { return for_numpy(x); });
  return export_array<nb::numpy>(value, numpy_copies(x) && value.is_contiguous());
}

nb::object to_dlpack(const Tensor& x, std::optional<std::int64_t> stream,
                     std::optional<DeviceCode> max_version, std::optional<DeviceCode> dl_device,
                     std::optional<bool> copy) {
  const bool moves = dl_device && *dl_device != dlpack_device(x.device());
  if (moves && *dl_device != dlpack_device(Device())) {
    throw nb::buffer_error("a tensor can be exported to its own device or to the CPU");
  }
  Tensor value = x.detach();
  // Before version 1, DLPack cannot say that memory is read-only. PyTorch has no negative strides.
  const bool versioned = max_version && max_version->first >= 1;
  const bool reversed = std::ranges::any_of(value.strides(), [](auto step) { return step < 0; });
  // PyTorch ignores the read-only flag, so memory that plait relies on is exported as a copy.
  const bool copies = copy.value_or(false) || moves || !versioned || reversed ||
                      (!try_to_lend(value) && !copy.has_value());
  if (copies && copy == false) throw nb::buffer_error("this tensor can only be exported as a copy");
  const bool crosses = stream && *stream != default_stream && !moves && value.is_gpu();
  without_gil([&] {
    if (copies) value = (moves ? value.to(Device()) : value).clone();
    if (crosses && *stream != no_stream) order_streams(value.device(), default_stream, *stream);
  });
  return export_array<nb::array_api>(value, copies,
                                     crosses ? owner_for_another_stream(value) : nb::object())
      .attr("__dlpack__")("max_version"_a = max_version);
}

}  // namespace

nb::object copy_to_numpy(const Tensor& x) {
  return export_array<nb::numpy>(
      without_gil([&] { return numpy_copies(x) ? for_numpy(x).contiguous() : x.clone(); }), true);
}

Tensor borrow_tensor(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  const Tensor tensor = borrow_exactly(value);
  return tensor.dtype() == DType::float64 ? tensor.astype(default_dtype(value, tensor.dtype()))
                                          : tensor;
}

Tensor copy_tensor(nb::handle value, const TensorOptions& options) {
  const Tensor source = borrow_exactly(value);
  const DType dtype = options.dtype ? *options.dtype : default_dtype(value, source.dtype());
  const bool from_host = !nb::isinstance<Tensor>(value) && !source.is_gpu();
  if (from_host && source.is_contiguous() && dtype == source.dtype()) {
    const std::span bytes(static_cast<const std::byte*>(source.data()),
                          source.size() * bit_width(dtype) / 8);
    return without_gil([&] { return from_bytes(bytes, source.shape(), dtype, options); });
  }
  return without_gil([&] {
    const Device device = options.device ? *options.device : get_device();
    const Tensor copy = source.detach().astype(dtype).to(device).clone();
    return options.requires_grad ? parameter(copy) : copy;
  });
}

void bind_arrays(nb::module_& m, nb::class_<Tensor>& tensor) {
  using OptionalDType = Arg<std::optional<DType>>;
  using OptionalDevice = Arg<std::optional<Device>>;
  m.def(
      "tensor",
      [](Arg<Tensor> data, OptionalDType dtype, OptionalDevice device, bool requires_grad) {
        return copy_tensor(data.object, {dtype.get(), device.get(), requires_grad});
      },
      "data"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
      "requires_grad"_a = false, "A copy of an array, a nested list or a number.");
  m.def(
      "asarray",
      [](Arg<Tensor> data, OptionalDType dtype, OptionalDevice device) {
        if (!nb::hasattr(data.object, "__dlpack__")) {
          return copy_tensor(data.object, {.dtype = dtype.get(), .device = device.get()});
        }
        Tensor x = borrow_tensor(data.object);
        if (const std::optional<DType> wanted = dtype.get()) x = x.astype(*wanted);
        if (const std::optional<Device> wanted = device.get()) x = x.to(*wanted);
        return x;
      },
      "data"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
      "As tensor(), but an array shares its memory and stays on its device.");
  m.def(
      "from_dlpack", [](Arg<Tensor> x) { return borrow_tensor(x.object); }, "x"_a,
      "A tensor that shares the memory of x.");

  tensor
      .def("numpy", &to_numpy, nb::sig("def numpy(self) -> plait._types.Array"),
           "The values: a read-only view on the CPU, and a copy from a GPU or of a dtype that "
           "NumPy lacks.")
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false && numpy_copies(x)) {
              throw nb::value_error("NumPy can only have this tensor as a copy");
            }
            return numpy().attr("array")(to_numpy(x), dtype, "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                  "plait._types.Array"))
      .def(
          "tolist", [](const Tensor& x) { return to_numpy(x).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"))
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& x) { return dlpack_device(x.device()); });
  // Makes `array + tensor` a Tensor.
  tensor.attr("__array_priority__") = 1000;
}

}  // namespace plait::python
