// A layer's options and tensors, as attributes with PyTorch's names. A write takes effect or
// raises.
#pragma once

#include <functional>

#include "enums.hpp"
#include "plait/nn/options.hpp"

namespace plait::python {

using OptionReader = std::function<nb::object(const nn::Module&)>;
/// Converts a value, and returns a function that sets the option to it.
using OptionWriter = std::function<std::function<void()>(nn::Module&, nb::handle)>;

/// Without `write`, the option only accepts its current value. Without `read`, it cannot be read.
void def_option(nb::handle type, const char* name, OptionReader read, OptionWriter write = {});
/// An option that only the binding acts on. It is false until it is set.
void def_flag(nb::handle type, const char* name);
/// A parameter or a buffer, which is None while it is undefined.
void def_variable(nb::handle type, const char* name, std::function<Tensor&(nn::Module&)> member);
/// Whether its class has a forward() that is written in Python.
bool has_own_forward(nb::handle module);

/// A list of one number for all axes is returned as that number, and an empty list as None.
template <class T>
nb::object one_or_each(const std::vector<T>& values) {
  if (values.empty()) return nb::none();
  return values.size() == 1 ? nb::cast(values[0]) : nb::tuple(nb::cast(values));
}

template <class T>
nb::object option_to_python(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return nb::str(enum_names<T>.at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return nb::cast(if_defined(value));
  } else if constexpr (std::is_same_v<T, Ints>) {
    return one_or_each(value.values());
  } else if constexpr (std::is_same_v<T, Shape>) {
    return shape_tuple(value);
  } else if constexpr (std::is_base_of_v<nb::handle, T>) {
    return nb::borrow(value);
  } else {
    return nb::cast(value);
  }
}

template <class T>
T option_from_python(nb::handle value) {
  if constexpr (Convertible<T>) {
    return Conversion<T>::from(value);
  } else if constexpr (std::is_same_v<T, Shape>) {
    return Conversion<Ints>::from(value).values();
  } else {
    // Reject variables: the option would seem to track one, but would only take its current value.
    const bool is_variable = nb::isinstance<Tensor>(value) && nb::cast<Tensor>(value).is_variable();
    T result{};
    if (is_variable || !nb::try_cast(value, result))
      fail_type(std::is_same_v<T, bool> ? "a bool" : "a number of the option's type", value);
    return result;
  }
}

/// The attributes of a Python class whose instances are `Layer`s.
template <class Layer>
struct Attributes {
  nb::handle type;

  /// An option: `read(layer)` returns it, and `write(options, value)` changes a copy of the
  /// options.
  template <class Read, class Write>
  const Attributes& option(const char* name, Read read, Write write) const {
    def_option(type, name, reader(read), [write](nn::Module& module, nb::handle value) {
      auto& layer = static_cast<Layer&>(module);
      auto options = layer.get_options();
      write(options, value);
      return [&layer, options] { layer.set_options(options); };
    });
    return *this;
  }
  template <class Read, class Field, class Options>
  const Attributes& option(const char* name, Read read, Field Options::* field) const {
    return option(name, read, [field](Options& options, nb::handle value) {
      options.*field = option_from_python<Field>(value);
    });
  }
  template <class Field, class Options>
  const Attributes& option(const char* name, Field Options::* field) const {
    return option(name, field, field);
  }

  /// An option that is fixed because the weights depend on it. `read` is a field of the options, or
  /// a function of the layer.
  template <class Read>
  const Attributes& fixed(const char* name, Read read) const {
    def_option(type, name, reader(read));
    return *this;
  }
  /// A PyTorch option for which plait supports only this value.
  template <class T>
  const Attributes& constant(const char* name, T value) const {
    def_option(type, name, [value](const nn::Module&) { return nb::cast(value); });
    return *this;
  }
  const Attributes& variable(const char* name, Tensor Layer::* member) const {
    def_variable(type, name, [member](nn::Module& module) -> Tensor& {
      return static_cast<Layer&>(module).*member;
    });
    return *this;
  }

 private:
  template <class Read>
  static OptionReader reader(Read read) {
    return [read](const nn::Module& module) {
      const auto& layer = static_cast<const Layer&>(module);
      if constexpr (std::is_invocable_v<Read, const Layer&>) {
        return option_to_python(std::invoke(read, layer));
      } else {
        return option_to_python(layer.get_options().*read);
      }
    };
  }
};

template <class Layer, class... Bases>
Attributes<Layer> attributes_of(const nb::class_<Layer, Bases...>& type) {
  return {type};
}

/// None, as a value for constant().
inline constexpr std::optional<int> no_value;

}  // namespace plait::python
