// Subscripts, spelled as slices and reshapes, so that they trace and differentiate.
#include <limits>

#include "binding.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait::python {
namespace {

constexpr std::int64_t open_end = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t open_start = std::numeric_limits<std::int64_t>::min();

/// A subscript, as one slice of the input, the axes that it drops, those that it adds, and at most
/// one axis of that result along which a tensor of indices picks.
struct Subscript {
  std::vector<std::int64_t> axes, steps, dropped, added;
  std::vector<TensorLike> starts, stops;
  Tensor indices;
  int indexed_axis = 0;

  /// Where the input's `axis` is in the result, given the items before it.
  [[nodiscard]] int position(int axis) const {
    return axis - std::ssize(dropped) + std::ssize(added);
  }

  void cut(int axis, TensorLike start, TensorLike stop, std::int64_t step) {
    axes.push_back(axis);
    starts.push_back(std::move(start));
    stops.push_back(std::move(stop));
    steps.push_back(step);
  }

  [[nodiscard]] Tensor apply(const Tensor& x) const {
    // Even x[...] is a value, which a later assignment to x leaves alone.
    Tensor result = axes.empty() ? astype(x, x.dtype()) : slice(x, starts, stops, {axes, steps});
    if (!dropped.empty()) result = squeeze(result, dropped);
    if (!added.empty()) result = expand_dims(result, added);
    return indices.defined() ? take(result, indices.to(x.device()), indexed_axis) : result;
  }
};

/// Saturates, as Python's own slices do.
std::int64_t to_index(nb::handle value) {
  const Py_ssize_t index = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

TensorLike to_bound(const nb::object& value, std::int64_t if_none) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  return value.is_none() ? if_none : to_index(value);
}

void add_slice(Subscript& subscript, int axis, nb::handle range) {
  const nb::object stride = range.attr("step");
  const std::int64_t step = stride.is_none() ? 1 : to_index(stride);
  subscript.cut(axis, to_bound(range.attr("start"), step < 0 ? open_end : 0),
                to_bound(range.attr("stop"), step < 0 ? open_start : open_end), step);
}

void add_indices(Subscript& subscript, int axis, nb::handle item) {
  if (subscript.indices.defined())
    throw nb::index_error("only one index can be a tensor or a list");
  // An empty list has no dtype of its own.
  const bool is_empty_list = nb::isinstance<nb::list>(item) && nb::len(item) == 0;
  subscript.indices = is_empty_list ? zeros(0, {DType::int64}) : Conversion<Tensor>::from(item);
  subscript.indexed_axis = subscript.position(axis);
  if (!is_integer(subscript.indices.dtype())) {
    throw nb::index_error("indices must be integers; where() chooses by a mask");
  }
}

void add_position(Subscript& subscript, const Tensor& x, int axis, nb::handle item) {
  if (PyBool_Check(item.ptr()) || PyIndex_Check(item.ptr()) == 0) {
    fail_type("an integer, a slice, a tensor, None or ... as an index", item);
  }
  const std::int64_t index = to_index(item);
  const std::int64_t size = x.shape()[axis];
  if (size != unknown_dim && (index >= size || index < -size)) {
    const std::string message = "index " + std::to_string(index) + " is out of range for axis " +
                                std::to_string(axis) + " of " + to_string(x.shape());
    throw nb::index_error(message.c_str());
  }
  subscript.cut(axis, index, index == -1 || index == open_end ? open_end : index + 1, 1);
  subscript.dropped.push_back(axis);
}

Subscript parse_subscript(const Tensor& x, nb::handle key) {
  const nb::tuple items =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int ellipses = 0;
  int skipped = x.ndim();
  for (const nb::handle item : items) {
    if (item.is(Py_Ellipsis)) {
      ++ellipses;
    } else if (!item.is_none()) {
      --skipped;
    }
  }
  if (ellipses > 1) throw nb::index_error("an index can have only one ...");
  if (skipped < 0) throw nb::index_error(("too many indices for " + to_string(x.shape())).c_str());

  Subscript subscript;
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is(Py_Ellipsis)) {
      axis += skipped;
    } else if (item.is_none()) {
      subscript.added.push_back(subscript.position(axis));
    } else if (PySlice_Check(item.ptr())) {
      add_slice(subscript, axis++, item);
    } else if (nb::isinstance<nb::list>(item) || nb::hasattr(item, "__dlpack__")) {
      add_indices(subscript, axis++, item);
    } else {
      add_position(subscript, x, axis++, item);
    }
  }
  return subscript;
}

/// x, with `value` in the places that `subscript` reads.
Tensor replace(const Tensor& x, const Subscript& subscript, const Tensor& value) {
  if (subscript.indices.defined() && subscript.indices.ndim() > 0) {
    throw nb::index_error("cannot assign through a tensor of indices; see scatter_add()");
  }
  const TensorOptions indices{.dtype = DType::int64, .device = x.device()};
  const Tensor places = subscript.apply(reshape(arange(0, x.size(), 1, indices), x.shape()));
  const Tensor values = reshape(broadcast_to(value.to(x.device()), places.shape()), -1);
  if (values.size() == 0) return x;
  // For each element of x: 1 + the position of its new value, or 0 if it has none.
  const Tensor sources = scatter_add(zeros(x.size(), indices), reshape(places, -1),
                                     arange(1, values.size() + 1, 1, indices));
  const Tensor grid = reshape(sources, x.shape());
  return where(grid > 0, take(values.astype(x.dtype()), grid - 1), x);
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
            const Subscript subscript = parse_subscript(x, key);
            return without_gil([&, value = x] { return subscript.apply(value); });
          },
          "key"_a.none())
      .def(
          "__setitem__",
          [](Tensor& x, nb::handle key, Arg<Tensor> value) {
            const Tensor source = nb::isinstance<Tensor>(value.object)
                                      ? value.get()
                                      : copy_tensor(value.object, {x.dtype(), x.device()});
            update(x, replace(x, parse_subscript(x, key), source));
          },
          "key"_a.none(), "value"_a);
}

}  // namespace plait::python
