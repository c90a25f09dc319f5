// Python arguments as plait's types. arrays.cpp handles the arrays among them.
#include <algorithm>

#include "binding.hpp"

namespace plait::python {
namespace {

bool is_list(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value) ||
         PyRange_Check(value.ptr());
}

/// As Conversion<Tensor>, but an array stays on its own device, where its values can be read.
TensorLike integers_of(nb::handle value) {
  if (const std::optional<Scalar> number = as_scalar(value)) {
    if (number->dtype() == DType::int64) return *number;
  } else if (nb::hasattr(value, "__dlpack__")) {
    return borrow_tensor(value);
  }
  fail_type("an integer, or a list or a tensor of integers", value);
}

}  // namespace

void fail_type(const std::string& what, nb::handle value) {
  const std::string message = "expected " + what + ", but got " + nb::inst_name(value).c_str();
  throw nb::type_error(message.c_str());
}

std::optional<Scalar> as_scalar(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) {
    std::int64_t integer = 0;
    return nb::try_cast(value, integer) ? std::optional<Scalar>(integer) : std::nullopt;
  }
  if (nb::isinstance<Tensor>(value)) return std::nullopt;
  // Never released, since Python may have shut down before static destructors run.
  static nb::handle numpy_number;
  if (!numpy_number.is_valid())
    numpy_number = nb::object(nb::module_::import_("numpy").attr("generic")).release();
  if (!nb::isinstance(value, numpy_number)) return std::nullopt;
  const nb::object item = value.attr("item")();
  return item.type().is(value.type()) ? std::nullopt : as_scalar(item);
}

ShapeTuple shape_tuple(const Shape& shape) {
  nb::list sizes;
  for (const std::int64_t size : shape) {
    sizes.append(size == unknown_dim ? nb::none() : nb::cast(size));
  }
  return nb::borrow<ShapeTuple>(nb::tuple(sizes));
}

std::optional<Shape> shape_from(const std::optional<DynamicShape>& sizes) {
  if (!sizes) return std::nullopt;
  Shape shape;
  for (const auto& size : *sizes) shape.push_back(size.value_or(unknown_dim));
  return shape;
}

std::map<std::string, Shape, std::less<>> shapes_of(const std::optional<PinnedShapes>& pins) {
  std::map<std::string, Shape, std::less<>> shapes;
  for (const auto& [name, sizes] : pins.value_or(PinnedShapes()))
    shapes[name] = shape_from(sizes).value_or(Shape());
  return shapes;
}

void warn(const std::string& message) {
  const nb::gil_scoped_acquire locked;
  nb::module_::import_("warnings")
      .attr("warn")(nb::bytes(message.c_str()).attr("decode")("utf-8", "backslashreplace"));
}

nb::object dtype_object(DType dtype) {
  const std::string_view name = to_string(dtype);
  return nb::module_::import_("plait._types").attr("DType")[nb::str(name.data(), name.size())];
}

std::size_t find_name(std::span<const char* const> names, nb::handle value) {
  const std::string name = nb::str(value).c_str();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return found - names.begin();
  std::string choices;
  for (const char* choice : names) choices += std::string(choices.empty() ? "" : ", ") + choice;
  throw Error("\"" + name + "\" is not one of: " + choices);
}

Tensor Conversion<Tensor>::from(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  // Copy it: a view or the tape may keep an operand, while its owner is free to modify the array.
  return value.is_none() ? Tensor() : copy_tensor(value);
}

TensorLike Conversion<TensorLike>::from(nb::handle value) {
  if (const std::optional<Scalar> number = as_scalar(value)) return *number;
  return Conversion<Tensor>::from(value);
}

Tensors Conversion<Tensors>::from(nb::handle value) {
  if (value.is_none()) return {};
  if (!is_list(value)) fail_type("a list of tensors", value);
  Tensors tensors;
  for (const nb::handle item : value) tensors.push_back(Conversion<Tensor>::from(item));
  return tensors;
}

TensorMap Conversion<TensorMap>::from(nb::handle value) {
  if (!nb::hasattr(value, "keys")) fail_type("a dict of tensors", value);
  TensorMap tensors;
  for (const nb::handle name : value) {
    if (!nb::isinstance<nb::str>(name)) fail_type("a tensor's name", name);
    tensors.emplace(nb::cast<std::string>(name), Conversion<Tensor>::from(value[name]));
  }
  return tensors;
}

Ints Conversion<Ints>::from(nb::handle value) {
  if (value.is_none()) return {};
  if (!is_list(value)) {
    const TensorLike item = integers_of(value);
    return item.number() ? Ints(item.number()->as<std::int64_t>()) : Ints(item.tensor());
  }
  std::vector<TensorLike> items;
  for (const nb::handle item : value) items.push_back(integers_of(item));
  return items;
}

Reals Conversion<Reals>::from(nb::handle value) {
  if (value.is_none()) return {};
  return {copy_tensor(value, {DType::float64, Device()}).to_vector<double>()};
}

Padding Conversion<Padding>::from(nb::handle value) {
  if (!nb::isinstance<nb::str>(value)) return {.amounts = Conversion<Ints>::from(value)};
  return {.same = find_name(std::array{"valid", "same"}, value) == 1};
}

Scalar Conversion<Scalar>::from(nb::handle value) {
  if (const std::optional<Scalar> number = as_scalar(value)) return *number;
  fail_type("a bool, a float or an integer of 64 bits", value);
}

DType Conversion<DType>::from(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return parse_dtype(nb::cast<std::string>(value));
  const nb::object dtype = nb::module_::import_("numpy").attr("dtype")(value);
  return parse_dtype(nb::cast<std::string>(dtype.attr("name")));
}

Device Conversion<Device>::from(nb::handle value) {
  if (nb::isinstance<Device>(value)) return nb::cast<Device>(value);
  if (!nb::isinstance<nb::str>(value)) fail_type("a device or its name", value);
  return nb::cast<std::string>(value);
}

std::filesystem::path Conversion<std::filesystem::path>::from(nb::handle value) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(value.ptr(), static_cast<void*>(&bytes)) == 0) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes).c_str();
}

}  // namespace plait::python
