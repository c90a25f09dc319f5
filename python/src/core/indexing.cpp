// Python's subscripts as those of plait/indexing.hpp.
#include "plait/indexing.hpp"

#include <algorithm>

#include "binding.hpp"
#include "plait/interop.hpp"

namespace plait::python {
namespace {

/// Saturates, as Python's own slices do.
std::int64_t to_index(nb::handle value) {
  const Py_ssize_t index = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

std::optional<TensorLike> to_bound(const nb::object& value) {
  if (value.is_none()) return std::nullopt;
  return nb::isinstance<Tensor>(value) ? TensorLike(nb::cast<Tensor>(value)) : to_index(value);
}

Subscript::value_type to_item(nb::handle item) {
  if (item.is(Py_Ellipsis)) return ellipsis;
  if (item.is_none()) return newaxis;
  if (PySlice_Check(item.ptr())) {
    const nb::object step = item.attr("step");
    return Slice{to_bound(item.attr("start")), to_bound(item.attr("stop")),
                 step.is_none() ? 1 : to_index(step)};
  }
  // An empty list has no dtype of its own.
  if (nb::isinstance<nb::list>(item) && nb::len(item) == 0) return zeros(0, {DType::int64});
  if (nb::isinstance<Tensor>(item)) return nb::cast<Tensor>(item);
  if (nb::isinstance<nb::list>(item) || PyBool_Check(item.ptr()) ||
      nb::hasattr(item, "__dlpack__")) {
    return copy_tensor(item, {.device = Device()});
  }
  if (PyIndex_Check(item.ptr()) == 0)
    fail_type("an integer, a slice, a tensor, None or ... as an index", item);
  return to_index(item);
}

/// Calls `use` with the subscript, and raises Python's IndexError if the subscript does not fit.
template <class Use>
Tensor with_subscript(nb::handle key, const Use& use) {
  Subscript subscript;
  for (const nb::handle item :
       nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key))
    subscript.push_back(to_item(item));
  try {
    return without_gil([&] { return use(subscript); });
  } catch (const IndexError& error) {
    throw nb::index_error(error.what());
  }
}

std::int64_t length(const Tensor& x) {
  if (x.ndim() == 0) throw nb::type_error("a tensor of rank 0 has no length");
  if (x.shape()[0] == unknown_dim) throw Error("the first size is dynamic; use shape_of(x)[0]");
  return x.shape()[0];
}

/// The live tensors that would be views of a variable in NumPy, keyed by address.
nb::handle views_of_variables() {
  // Never released, since Python may have shut down before static destructors run.
  static nb::handle views;
  if (!views.is_valid())
    views = nb::module_::import_("weakref").attr("WeakValueDictionary")().release();
  return views;
}

nb::int_ address_of(nb::handle object) {
  return nb::int_(reinterpret_cast<std::intptr_t>(object.ptr()));
}

nb::object get_item(const Tensor& x, nb::handle key) {
  bool is_view = false;
  nb::object part = nb::cast(with_subscript(key, [&, x](const Subscript& subscript) {
    is_view = std::ranges::none_of(
        subscript, [](const auto& item) { return std::holds_alternative<Tensor>(item); });
    return plait::index(x, subscript);
  }));
  if (is_view && writes_through(x)) views_of_variables()[address_of(part)] = part;
  return part;
}

/// Whether only the statement being executed refers to the object.
bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

void set_item(nb::pointer_and_handle<Tensor> self, nb::handle key, Arg<Tensor> value) {
  Tensor& x = *self.p;
  if (!writes_through(x) &&
      (is_temporary(self.h) ||
       PySequence_Contains(views_of_variables().ptr(), address_of(self.h).ptr()) == 1)) {
    throw Error(
        "this write would be lost, since a part of a tensor is a value of its own and not a view. "
        "Assign to the tensor itself, as in x[0, 1] = 5 for x[0][1] = 5, or to a clone()");
  }
  const Tensor source = nb::isinstance<Tensor>(value.object)
                            ? value.get()
                            : copy_tensor(value.object, {x.dtype(), x.device()});
  update(x, with_subscript(key, [x, source](const Subscript& subscript) {
           return index_put(x, subscript, source);
         }));
}

}  // namespace

void bind_indexing(nb::class_<Tensor>& tensor) {
  tensor.def("__len__", &length)
      .def(
          "__iter__",
          [](nb::handle self) {
            const nb::dict builtins = nb::builtins();
            return builtins["map"](self.attr("__getitem__"), builtins["range"](nb::len(self)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def("__getitem__", &get_item, "key"_a.none(),
           nb::sig("def __getitem__(self, key: object | None) -> Tensor"))
      .def("__setitem__", &set_item, "key"_a.none(), "value"_a);
}

}  // namespace plait::python
