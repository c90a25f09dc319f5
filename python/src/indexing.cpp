// Python's subscripts as those of plait/indexing.hpp.
#include "plait/indexing.hpp"

#include "binding.hpp"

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

/// `use` of the subscript, with Python's own exception for one that does not fit.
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
      .def(
          "__getitem__",
          [](const Tensor& x, nb::handle key) {
            return with_subscript(
                key, [x](const Subscript& subscript) { return plait::index(x, subscript); });
          },
          "key"_a.none())
      .def(
          "__setitem__",
          [](Tensor& x, nb::handle key, Arg<Tensor> value) {
            const Tensor source = nb::isinstance<Tensor>(value.object)
                                      ? value.get()
                                      : copy_tensor(value.object, {x.dtype(), x.device()});
            update(x, with_subscript(key, [x, source](const Subscript& subscript) {
                     return index_put(x, subscript, source);
                   }));
          },
          "key"_a.none(), "value"_a);
}

}  // namespace plait::python
