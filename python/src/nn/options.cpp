#include "nn/options.hpp"

#include <algorithm>

namespace plait::python {
namespace {

using nn::Module;

nb::dict own_attributes(nb::handle self) { return nb::cast<nb::dict>(self.attr("__dict__")); }

std::string full_name(nb::handle self, const std::string& name) {
  return nb::cast<std::string>(self.type().attr("__name__")) + "." + name;
}

/// Checks that `self` is an initialised instance of `type`, so that a property may downcast it.
Module& layer_of(nb::handle self, nb::handle type) {
  if (!nb::isinstance(self, type)) fail_type(nb::type_name(type).c_str(), self);
  if (!nb::inst_ready(self)) throw nb::attribute_error("super().__init__() has not been called");
  return nb::cast<Module&>(self);
}

template <class Get, class Set>
void def_property(nb::handle type, const std::string& name, const char* hint, Get get, Set set) {
  const std::string getter = "def " + name + "(self) -> " + hint;
  const std::string setter = "def " + name + "(self, value: typing.Any, /) -> None";
  nb::borrow<nb::class_<Module>>(type).def_prop_rw(
      name.c_str(), std::move(get), std::move(set), nb::for_getter(nb::sig(getter.c_str())),
      nb::for_setter("value"_a.none()), nb::for_setter(nb::sig(setter.c_str())));
}

/// As ==, except that a single number equals a list that repeats it for each axis.
bool is_equivalent(nb::handle present, nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return false;
  if (!nb::isinstance<nb::tuple>(present)) return present.equal(value);
  if (nb::isinstance<nb::sequence>(value)) return present.equal(nb::tuple(value));
  return nb::cast<std::size_t>(present.attr("count")(value)) == nb::len(present);
}

/// Whether `name` is among the module's own buffers.
bool is_buffer(const Module& module, const std::string& name) {
  const nn::NamedTensors buffers = module.named_buffers();
  return std::ranges::count(buffers, name, &nn::NamedTensors::value_type::first) > 0;
}

}  // namespace

bool has_own_forward(nb::handle module) {
  const nb::object built_in = nb::type<Module>().attr("forward");
  return !nb::object(module.type().attr("forward")).type().is(built_in.type());
}

// A subclass may store its own value under an option's name: either before the layer is
// constructed, or if it overrides forward() and so can use a value that the built-in layer rejects.
void def_option(nb::handle type, const char* name, OptionReader read, OptionWriter write) {
  const auto get = [type, name, read](nb::handle self) -> nb::object {
    if (const nb::dict own = own_attributes(self); own.contains(name)) return own[name];
    if (!read) throw nb::attribute_error((full_name(self, name) + " is no attribute").c_str());
    return read(layer_of(self, type));
  };
  const auto prepare = [type, name, read = std::move(read), write = std::move(write)](
                           nb::handle self, nb::handle value) -> std::function<void()> {
    Module& layer = layer_of(self, type);
    if (write) return write(layer, value);
    if (read && is_equivalent(read(layer), value)) return [] {};
    throw Error(full_name(self, name) + " cannot be changed" +
                (read ? std::string(" from ") + nb::repr(read(layer)).c_str() : "") +
                " once the layer is made");
  };
  def_property(type, name, "typing.Any", get, [name, prepare](nb::handle self, nb::handle value) {
    nb::dict own = own_attributes(self);
    std::function<void()> change;
    try {
      change = prepare(self, value);
    } catch (const std::exception&) {
      if (nb::inst_ready(self) && !has_own_forward(self)) throw;
      own[name] = value;
      if (nb::inst_ready(self)) nb::cast<Module&>(self).mark_changed();
      return;
    }
    change();
    if (own.contains(name)) nb::del(own[name]);
  });
}

void def_flag(nb::handle type, const char* name) {
  def_property(
      type, name, "bool",
      [name](nb::handle self) { return own_attributes(self).attr("get")(name, false); },
      [name](nb::handle self, nb::handle value) {
        own_attributes(self)[name] = value;
        if (nb::inst_ready(self)) nb::cast<Module&>(self).mark_changed();
      });
}

void def_variable(nb::handle type, const char* name, std::function<Tensor&(Module&)> member) {
  const auto get = [type, member](nb::handle self) {
    return if_defined(member(layer_of(self, type)));
  };
  const auto set = [type, name, member = std::move(member)](nb::handle self, nb::handle value) {
    Module& layer = layer_of(self, type);
    const Tensor given = Conversion<Tensor>::from(value);
    const bool is_plain = given.defined() && !given.is_variable();
    if (is_buffer(layer, name)) {
      member(layer) = layer.register_buffer(name, given);
    } else if (is_plain) {
      throw Error(full_name(self, name) +
                  " can only be replaced by a variable or None; assign() changes its value");
    } else {
      // Module.__setattr__ goes on to register a variable.
      member(layer) = given.defined() ? given : layer.register_parameter(name, given);
    }
  };
  def_property(type, name, "plait._core.Tensor | typing.Any", get, set);
}

}  // namespace plait::python
