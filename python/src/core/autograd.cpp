// The functions of plait/autograd.hpp.
#include "plait/autograd.hpp"

#include <algorithm>
#include <memory>

#include "binding.hpp"

namespace plait::python {
namespace {

using MaybeTensor = std::optional<Tensor>;
using AnyCallable = nb::typed<nb::callable, nb::object(...)>;

/// A Python callable that C++ may copy and drop without the GIL.
class Callback {
 public:
  explicit Callback(AnyCallable function)
      : function_(new nb::object(std::move(function)), [](nb::object* held) {
          if (!nb::is_alive()) return;
          const nb::gil_scoped_acquire gil;
          delete held;
        }) {}

  /// Runs `call` on the callable with the GIL held. `call` returns one result or several.
  template <class Call>
  Tensors tensors_of(const Call& call) const {
    const nb::gil_scoped_acquire gil;
    return one_or_many(call(*function_));
  }

  /// Used as a Function, the callable receives its tensors as separate arguments.
  Tensors operator()(const Tensors& inputs) const {
    return tensors_of([&](const nb::object& function) { return function(*nb::cast(inputs)); });
  }

  static Tensors one_or_many(nb::handle value) {
    return nb::isinstance<Tensor>(value) ? Tensors{nb::cast<Tensor>(value)}
                                         : Conversion<Tensors>::from(value);
  }

 private:
  std::shared_ptr<nb::object> function_;
};

void bind_gradients(nb::module_& m) {
  m.def(
      "grad",
      [](nb::handle outputs, nb::handle inputs, nb::handle grad_outputs, bool create_graph) {
        const Tensors of = Callback::one_or_many(outputs);
        const Tensors by = Callback::one_or_many(inputs);
        const GradOptions options{Callback::one_or_many(grad_outputs), create_graph};
        return without_gil([&] { return grad(of, by, options); });
      },
      "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), "create_graph"_a = false,
      nb::sig("def grad(outputs: plait._types.Tensors, inputs: plait._types.Tensors, grad_outputs: "
              "plait._types.Tensors | None = None, create_graph: bool = False) -> list[Tensor]"),
      "The gradient of the outputs' sum with respect to each input. No variable's `grad` changes.");
  m.def(
      "_jacobian",
      [](AnyCallable function, Arg<Tensors> inputs, bool create_graph) {
        const Function callback = Callback(std::move(function));
        std::vector<std::vector<MaybeTensor>> blocks;
        for (const Tensors& line : without_gil(
                 [&, values = inputs.get()] { return jacobian(callback, values, create_graph); })) {
          std::ranges::transform(line, std::back_inserter(blocks.emplace_back()), if_defined);
        }
        return blocks;
      },
      "function"_a, "inputs"_a, "create_graph"_a);
  m.def(
      "_gradcheck",
      [](AnyCallable function, Arg<Tensors> inputs, double eps, double atol, double rtol) {
        const Function callback = Callback(std::move(function));
        without_gil([&, values = inputs.get()] { gradcheck(callback, values, {eps, atol, rtol}); });
      },
      "function"_a, "inputs"_a, "eps"_a, "atol"_a, "rtol"_a);
  m.def(
      "_call_custom",
      [](AnyCallable forward, AnyCallable backward, Arg<Tensors> inputs) {
        const Function function =
            custom_function(Callback(std::move(forward)),
                            [rule = Callback(std::move(backward))](
                                const Tensors& x, const Tensors& y, const Tensors& dy) {
                              return rule.tensors_of([&](const nb::object& callable) {
                                return callable(nb::cast(x), nb::cast(y), nb::cast(dy));
                              });
                            });
        return without_gil([&, values = inputs.get()] { return function(values); });
      },
      "forward"_a, "backward"_a, "inputs"_a);
}

}  // namespace

void bind_autograd(nb::module_& m, nb::class_<Tensor>& tensor) {
  bind_gradients(m);
  nb::class_<HookHandle>(m, "HookHandle", "Returned by register_hook(), to remove the hook.")
      .def("remove", [](const HookHandle& handle) { handle.remove(); });
  tensor
      .def("backward", wrap([](const Tensor& x, const Tensor& gradient, bool retain_graph) {
             x.backward(gradient, retain_graph);
           }),
           "gradient"_a = nb::none(), "retain_graph"_a = false,
           "Accumulates into `grad` of every variable that this tensor depends on.")
      .def(
          "register_hook",
          [](const Tensor& x, AnyCallable hook) {
            return x.register_hook([callback = Callback(std::move(hook))](const Tensor& gradient) {
              const Tensors other = callback({gradient});
              return other.empty() ? Tensor() : other.front();
            });
          },
          "hook"_a, "Calls `hook` with this tensor's gradient. The hook may return a replacement.");
}

}  // namespace plait::python
