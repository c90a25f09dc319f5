// The Tensor class, with its operators and methods, and the functions that make tensors.
#include "binding.hpp"
#include "plait/elementwise.hpp"
#include "plait/graph.hpp"
#include "plait/interop.hpp"
#include "plait/manipulation.hpp"
#include "plait/reduction.hpp"

namespace plait::python {
namespace {

using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

Tensor matmul_operator(const TensorLike& a, const TensorLike& b) {
  if (a.number() || b.number()) throw Error("matmul: cannot multiply by a number; use *");
  return matmul(a.tensor(), b.tensor());
}

struct Operator {
  std::string_view name;
  Binary function;
};
constexpr std::array arithmetic = std::to_array<Operator>({
    {"add", add},
    {"sub", subtract},
    {"mul", multiply},
    {"truediv", divide},
    {"floordiv", floor_divide},
    {"mod", remainder},
    {"pow", pow},
    {"matmul", matmul_operator},
    {"and", bitwise_and},
    {"or", bitwise_or},
    {"xor", bitwise_xor},
    {"lshift", bitwise_left_shift},
    {"rshift", bitwise_right_shift},
});
constexpr std::array comparisons = std::to_array<Operator>({
    {"eq", equal},
    {"ne", not_equal},
    {"lt", less},
    {"le", less_equal},
    {"gt", greater},
    {"ge", greater_equal},
});

/// Other objects get NotImplemented, so that Python tries their reflected operator.
bool is_operand(nb::handle value) {
  return nb::isinstance<Tensor>(value) || PyNumber_Check(value.ptr()) != 0 ||
         nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

void bind_operators(nb::class_<Tensor>& tensor) {
  const auto define = [&](const std::string& prefix, const Operator& op, const auto& method) {
    const std::string name = "__" + prefix + std::string(op.name) + "__";
    // Type checkers require these two to keep the signature that they have in `object`.
    const bool inherited = op.name == "eq" || op.name == "ne";
    const std::string signature =
        "def " + name +
        (inherited ? "(self, other: object, /) -> typing.Any"
                   : "(self, other: plait._types.TensorLike, /) -> Tensor");
    tensor.def(
        name.c_str(),
        [method, function = op.function](nb::handle self, nb::handle other) {
          if (!is_operand(other)) return nb::borrow(Py_NotImplemented);
          return method(function, self, Conversion<TensorLike>::from(other));
        },
        "other"_a.none(), nb::sig(signature.c_str()));
  };
  using Method = nb::object (*)(Binary, nb::handle, const TensorLike&);
  const Method forward = [](Binary function, nb::handle self, const TensorLike& other) {
    const TensorLike x = Conversion<Tensor>::from(self);
    return nb::cast(without_gil([&] { return function(x, other); }));
  };
  const Method reflected = [](Binary function, nb::handle self, const TensorLike& other) {
    const TensorLike x = Conversion<Tensor>::from(self);
    return nb::cast(without_gil([&] { return function(other, x); }));
  };
  const Method in_place = [](Binary function, nb::handle self, const TensorLike& other) {
    const Tensor x = Conversion<Tensor>::from(self);
    // Never rebind a graph node, since it may be fed or fetched.
    if (is_node(x)) return nb::cast(function(x, other));
    update(nb::cast<Tensor&>(self), without_gil([&] { return function(x, other); }));
    return nb::borrow(self);
  };
  for (const Operator& op : arithmetic) {
    define("", op, forward);
    define("r", op, reflected);
    define("i", op, in_place);
  }
  for (const Operator& op : comparisons) define("", op, forward);
  tensor.def("__neg__", wrap(&negative))
      .def("__pos__", wrap([](const Tensor& x) { return x * 1; }))
      .def("__abs__", wrap(&abs))
      .def("__invert__", wrap(&bitwise_invert))
      .def("__hash__", [](nb::handle self) { return reinterpret_cast<std::intptr_t>(self.ptr()); });
}

nb::object item(const Tensor& x) {
  const auto read = [&]<class T>(T) { return nb::cast(without_gil([&] { return x.item<T>(); })); };
  if (x.dtype() == DType::bool_) return read(bool{});
  if (is_floating(unpacked_dtype(x.dtype()))) return read(double{});
  return is_unsigned(x.dtype()) ? read(std::uint64_t{}) : read(std::int64_t{});
}

void bind_protocols(nb::class_<Tensor>& tensor) {
  tensor.def("item", &item, nb::sig("def item(self) -> typing.Any"), "The only element.")
      .def("__bool__", wrap([](const Tensor& x) { return x.item<bool>(); }))
      .def("__float__", wrap([](const Tensor& x) { return x.item<double>(); }))
      .def("__int__", [](const Tensor& x) { return nb::int_(item(x)); })
      .def("__index__",
           [](const Tensor& x) {
             if (!is_integer(x.dtype())) throw nb::type_error("only an integer tensor is an index");
             return nb::int_(item(x));
           })
      .def("__repr__", wrap([](const Tensor& x) { return to_string(x); }))
      .def("__format__", [](nb::handle self, const nb::str& format) {
        const nb::object value = nb::len(format) == 0 ? nb::repr(self) : self.attr("item")();
        return nb::str(value.attr("__format__")(format));
      });
}

/// An immutable value that should require a gradient becomes a parameter: its handle is rebound.
void set_requires_grad(Tensor& x, bool requires_grad) {
  if (!x.is_variable() && x.requires_grad() == requires_grad) return;
  if (!x.is_variable() && requires_grad) x = parameter(x);
  x.set_requires_grad(requires_grad);
}

void bind_state(nb::class_<Tensor>& tensor) {
  tensor
      .def_prop_ro(
          "shape",
          [](const Tensor& x) {
            return is_node(x) && !static_shape(x) ? nb::none() : nb::object(shape_tuple(x.shape()));
          },
          nb::sig("def shape(self) -> tuple[int, ...]"),
          "An unknown size is None, and so is the shape of a node whose rank is unknown.")
      .def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro("size",
                   [](const Tensor& x) {
                     if (x.size() == unknown_dim && !is_node(x))
                       throw Error("the size is dynamic; use shape_of(x).prod()");
                     return x.size();
                   })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("is_gpu", &Tensor::is_gpu)
      .def_prop_ro("is_variable", &Tensor::is_variable, "Whether it can be assigned.")
      .def_prop_rw("requires_grad", &Tensor::requires_grad, &set_requires_grad)
      .def(
          "requires_grad_",
          [](nb::pointer_and_handle<Tensor> x, bool requires_grad) {
            set_requires_grad(*x.p, requires_grad);
            return x.h;
          },
          "requires_grad"_a = true,
          nb::sig("def requires_grad_(self, requires_grad: bool = True) -> Tensor"))
      .def_prop_rw(
          "grad", [](const Tensor& x) { return if_defined(x.grad()); },
          [](const Tensor& x, Arg<Tensor> gradient) { x.set_grad(gradient); },
          nb::for_setter("gradient"_a.none()),
          nb::for_getter(nb::sig("def grad(self) -> Tensor | typing.Any")))
      .def("_identity", &identity_of)
      .def("_has_elements", &has_elements)
      .def("_update", &update)
      .def("is_contiguous", &Tensor::is_contiguous)
      .def("to", wrap([](const Tensor& x, Device device) { return x.to(device); }), "device"_a)
      .def("contiguous", wrap([](const Tensor& x) { return x.contiguous(); }))
      .def("clone", wrap([](const Tensor& x) { return x.clone(); }))
      .def("detach", wrap([](const Tensor& x) { return x.detach(); }));
}

/// Lets a method take x.reshape(2, 3) as well as x.reshape((2, 3)).
auto with_variadic_ints(Tensor (*function)(const Tensor&, const Ints&)) {
  return [function](Arg<Tensor> x, const nb::args& ints) {
    return wrap(function)(x, {ints.size() == 1 ? nb::handle(ints[0]) : nb::handle(ints)});
  };
}

void bind_methods(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("T", wrap([](const Tensor& x) { return permute_dims(x); }))
      .def_prop_ro("mT", wrap(&matrix_transpose))
      .def("astype", wrap(&astype), "dtype"_a)
      .def("reshape", with_variadic_ints(reshape),
           nb::sig("def reshape(self, *shape: plait._types.Ints) -> Tensor"))
      .def("view", with_variadic_ints(reshape),
           nb::sig("def view(self, *shape: plait._types.Ints) -> Tensor"))
      .def("expand", with_variadic_ints(expand),
           nb::sig("def expand(self, *shape: plait._types.Ints) -> Tensor"))
      .def("squeeze", wrap(&squeeze), "axis"_a = nb::none())
      .def("unsqueeze", wrap(&unsqueeze), "axis"_a)
      .def("clamp", wrap(&clip), "min"_a = nb::none(), "max"_a = nb::none())
      .def("abs", wrap(&abs))
      .def("sin", wrap(&sin))
      .def("cos", wrap(&cos))
      .def("square", wrap(&square))
      .def("sqrt", wrap(&sqrt))
      .def("permute", with_variadic_ints(permute_dims),
           nb::sig("def permute(self, *axes: plait._types.Ints) -> Tensor"))
      .def("flatten", wrap(&flatten), "start_axis"_a = 0, "end_axis"_a = -1)
      .def("transpose", wrap(&transpose), "axis_a"_a, "axis_b"_a)
      .def("matmul", wrap(&matmul), "other"_a)
      .def("dot", wrap(&dot), "other"_a)
      .def("exp", wrap(&exp))
      .def("log", wrap(&log))
      .def("tanh", wrap(&tanh))
      .def("sigmoid", wrap(&sigmoid))
      .def("relu", wrap(&relu))
      .def("softmax", wrap(&softmax), "axis"_a = -1)
      .def("softmax", wrap(&softmax), nb::kw_only(), "dim"_a)
      .def("log_softmax", wrap(&log_softmax), "axis"_a = -1)
      .def("log_softmax", wrap(&log_softmax), nb::kw_only(), "dim"_a);
  for (const auto& [name, function] : {std::pair{"sum", &sum},
                                       {"mean", &mean},
                                       {"max", &max},
                                       {"min", &min},
                                       {"prod", &prod},
                                       {"any", &any},
                                       {"all", &all}}) {
    tensor.def(name, wrap(function), "axis"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, function] : {std::pair{"argmax", &argmax}, {"argmin", &argmin}}) {
    tensor.def(name, wrap(function), "axis"_a = nb::none(), "keepdims"_a = false);
  }
}

Tensor python_range(const TensorLike& start, const std::optional<TensorLike>& stop,
                    const TensorLike& step, const TensorOptions& options) {
  return arange(stop ? start : 0, stop.value_or(start), step, options);
}

void bind_creation(nb::module_& m) {
  def_creator<full>(m, "full", "shape"_a, "fill_value"_a);
  def_creator<zeros>(m, "zeros", "shape"_a);
  def_creator<ones>(m, "ones", "shape"_a);
  def_creator<python_range>(m, "arange", "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  def_creator<linspace>(m, "linspace", "start"_a, "stop"_a, "num"_a);
  def_creator<eye>(m, "eye", "n_rows"_a, "n_cols"_a = nb::none(), "k"_a = 0);
  m.def("full_like", wrap(&full_like), "x"_a, "fill_value"_a);
  m.def("zeros_like", wrap(&zeros_like), "x"_a);
  m.def("ones_like", wrap(&ones_like), "x"_a);
  m.def("variable", wrap(&variable), "initial"_a,
        "A mutable tensor, whose value assign() replaces.");
  m.def("parameter", wrap(&parameter), "initial"_a, "A variable that requires a gradient.");
}

}  // namespace

void update(Tensor& target, const Tensor& value) {
  // Update a copy, since other threads may read the handle while the GIL is released.
  Tensor updated = target;
  without_gil([&] { update_in_place(updated, value); });
  target = std::move(updated);
}

void bind_tensor(nb::module_& m) {
  nb::class_<Tensor> tensor(m, "Tensor", nb::is_weak_referenceable(), nb::is_final(),
                            "An n-dimensional array: an immutable value, or a variable.");
  bind_state(tensor);
  bind_methods(tensor);
  bind_operators(tensor);
  bind_protocols(tensor);
  bind_indexing(tensor);
  bind_arrays(m, tensor);
  bind_creation(m);
  bind_autograd(m, tensor);
}

}  // namespace plait::python
