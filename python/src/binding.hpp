// Shared by all files of the binding: converting Python arguments to plait's types, and wrapping
// C++ functions for Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "plait/creation.hpp"
#include "plait/error.hpp"
#include "plait/functional.hpp"

namespace plait::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

void bind_runtime(nb::module_& m);
void bind_tensor(nb::module_& m);
void bind_indexing(nb::class_<Tensor>& tensor);
void bind_arrays(nb::module_& m, nb::class_<Tensor>& tensor);
void bind_elementwise(nb::module_& m);
void bind_manipulation(nb::module_& m);
void bind_functional(nb::module_& m);
void bind_autograd(nb::module_& m, nb::class_<Tensor>& tensor);
void bind_random(nb::module_& m);
void bind_optim(nb::module_& m);
void bind_windows(nb::module_& m);
void bind_losses(nb::module_& functions, nb::module_& layers);
void bind_sequences(nb::module_& functions, nb::module_& layers);
void bind_module(nb::module_& m);
void bind_containers(nb::module_& m);
void bind_layers(nb::module_& m);
void bind_window_layers(nb::module_& m);
void bind_init(nb::module_& m);
void bind_reports(nb::module_& m);
void bind_model(nb::module_& m);
void bind_compile(nb::module_& m);
void bind_rules(nb::module_& m);
void bind_quantization(nb::module_& m);
void bind_files(nb::module_& m);
void bind_data(nb::module_& m);
void bind_fit(nb::module_& m);
void bind_distributed(nb::module_& m);
void bind_graph(nb::module_& m);
void bind_session(nb::module_& m);

/// Holds one of plait's RAII scopes until Python closes it.
struct Scope {
  std::shared_ptr<void> guard;
};

/// Makes a tensor from an array, a nested list or a number. Borrows an array's memory if possible.
Tensor borrow_tensor(nb::handle value);
/// A tensor that shares no memory with Python. Python's floats become float32 by default.
Tensor copy_tensor(nb::handle value, const TensorOptions& options = {});
/// An array that shares no memory with plait.
nb::object copy_to_numpy(const Tensor& x);
/// The value of a Python or NumPy number, and nullopt for any other object.
std::optional<Scalar> as_scalar(nb::handle value);
/// Implements `+=` and item assignment: calls update_in_place() without the GIL.
void update(Tensor& target, const Tensor& value);
inline std::optional<Tensor> if_defined(const Tensor& x) {
  return x.defined() ? std::optional(x) : std::nullopt;
}
/// A tuple, with None for each unknown size.
using ShapeTuple = nb::typed<nb::tuple, int, nb::ellipsis>;
ShapeTuple shape_tuple(const Shape& shape);
/// A shape as Python passes it, with None for each dynamic size.
using DynamicShape = std::vector<std::optional<std::int64_t>>;
std::optional<Shape> shape_from(const std::optional<DynamicShape>& sizes);
using PinnedShapes = std::map<std::string, DynamicShape>;
std::map<std::string, Shape, std::less<>> shapes_of(const std::optional<PinnedShapes>& pins);
using TensorTuple = nb::typed<nb::tuple, Tensor, nb::ellipsis>;
inline TensorTuple as_tuple(const Tensors& tensors) { return nb::tuple(nb::cast(tensors)); }
nb::object dtype_object(DType dtype);
/// Throws a TypeError: "expected <what>, but got <the type of value>".
[[noreturn]] void fail_type(const std::string& what, nb::handle value);

/// Python's warnings.warn(), from any thread.
void warn(const std::string& message);

/// One number for all channels or axes, or one for each.
struct Reals {
  std::vector<double> values;
};

/// Padding amounts, or PyTorch's "same" or "valid".
struct Padding {
  Ints amounts = 0;
  bool same = false;

  [[nodiscard]] AutoPad with(AutoPad auto_pad) const {
    return same ? AutoPad::same_upper : auto_pad;
  }
};

/// How an argument becomes a T: `hint` is its type in the stubs, and `from` converts it. nanobind's
/// casters can only reject an argument, whereas these throw errors that name the cause.
template <class T>
struct Conversion;

#define PLAIT_CONVERSION(T, HINT)                              \
  template <>                                                  \
  struct Conversion<T> {                                       \
    static constexpr auto hint = nb::detail::const_name(HINT); \
    static T from(nb::handle value);                           \
  }
// None gives an undefined Tensor or an empty Ints, for arguments whose default is None.
PLAIT_CONVERSION(Tensor, "plait._types.TensorLike");
PLAIT_CONVERSION(TensorLike, "plait._types.TensorLike");
PLAIT_CONVERSION(Tensors, "collections.abc.Sequence[plait._types.TensorLike]");
PLAIT_CONVERSION(TensorMap, "collections.abc.Mapping[str, plait._types.TensorLike]");
PLAIT_CONVERSION(Ints, "plait._types.Ints");
PLAIT_CONVERSION(Reals, "float | collections.abc.Sequence[float]");
PLAIT_CONVERSION(Padding, "plait._types.Ints | str");
PLAIT_CONVERSION(Scalar, "float");
PLAIT_CONVERSION(DType, "plait._types.DTypeLike");
PLAIT_CONVERSION(Device, "plait._core.Device | str");
PLAIT_CONVERSION(std::filesystem::path, "plait._types.Path");
#undef PLAIT_CONVERSION

template <class T>
concept Convertible = requires { Conversion<T>::hint; };

template <Convertible T>
struct Conversion<std::optional<T>> {
  static constexpr auto hint = Conversion<T>::hint;
  static std::optional<T> from(nb::handle value) {
    if (value.is_none()) return std::nullopt;
    return Conversion<T>::from(value);
  }
};

/// An enum is a string in Python. Specialise this with its members' names, in order.
template <class Enum>
inline constexpr std::nullptr_t enum_names = nullptr;
template <>
inline constexpr std::array enum_names<AutoPad>{"none", "same_upper", "same_lower"};

std::size_t find_name(std::span<const char* const> names, nb::handle value);

template <class Enum>
  requires std::is_enum_v<Enum>
struct Conversion<Enum> {
  static constexpr auto hint = nb::detail::const_name("str");
  static Enum from(nb::handle value) {
    return static_cast<Enum>(find_name(enum_names<Enum>, value));
  }
};

/// An argument that has yet to be converted.
template <class T>
struct Arg {
  nb::handle object;

  [[nodiscard]] T get() const { return Conversion<T>::from(object); }
  operator T() const { return get(); }
};

template <class T>
using Parameter = std::conditional_t<Convertible<std::decay_t<T>>, Arg<std::decay_t<T>>, T>;

template <class T>
decltype(auto) convert(T&& argument) {
  if constexpr (requires { argument.object; }) {
    return argument.get();
  } else {
    return std::forward<T>(argument);
  }
}

/// Calls `function` with the GIL released, so `function` must not touch any Python object.
template <class F>
auto without_gil(const F& function) {
  const nb::gil_scoped_release release;
  return function();
}

/// Wraps a function so that it converts its arguments, and then runs without the GIL. The wrapper
/// is instantiated once for each signature, however many functions share that signature.
template <class Result, class... Args>
auto wrap(Result (*function)(Args...)) {
  return [function](Parameter<Args>... args) {
    return [function](auto&&... values) {
      return without_gil([&] { return function(std::forward<decltype(values)>(values)...); });
    }(convert(std::forward<Parameter<Args>>(args))...);
  };
}
/// As wrap(), with the function's first argument bound to a given value.
template <class First, class Result, class... Args>
auto wrap(std::type_identity_t<First> first, Result (*function)(First, Args...)) {
  return [first, function](Parameter<Args>... args) {
    return [&](auto&&... values) {
      return without_gil(
          [&] { return function(first, std::forward<decltype(values)>(values)...); });
    }(convert(std::forward<Parameter<Args>>(args))...);
  };
}
template <class Lambda>
  requires std::is_class_v<Lambda>
auto wrap(Lambda lambda) {
  return wrap(+lambda);
}

/// Binds a function whose last parameter is TensorOptions. The option fields become keywords.
template <auto function, class... Named>
void def_creator(nb::module_& m, const char* name, const Named&... leading) {
  const auto spread = []<class... Args, std::size_t... I>(Tensor (*)(Args...),
                                                          std::index_sequence<I...>) {
    return wrap(
        [](std::tuple_element_t<I, std::tuple<Args...>>... args, const std::optional<DType>& dtype,
           const std::optional<Device>& device,
           bool requires_grad) { return function(args..., {dtype, device, requires_grad}); });
  };
  m.def(name, spread(function, std::index_sequence_for<Named...>{}), leading...,
        "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(), "requires_grad"_a = false);
}

}  // namespace plait::python

namespace nanobind::detail {

template <class T>
struct type_caster<plait::python::Arg<T>> {
  NB_TYPE_CASTER(plait::python::Arg<T>, plait::python::Conversion<T>::hint)

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};

template <>
struct type_caster<plait::DType> {
  static constexpr auto Name = const_name("plait._types.DType");

  static handle from_cpp(plait::DType dtype, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return plait::python::dtype_object(dtype).release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};

}  // namespace nanobind::detail
