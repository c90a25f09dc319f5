// Compiling and tracing functions. plait/_compile.py flattens their arguments and results.
#include "plait/compile.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include <utility>

#include "binding.hpp"
#include "plait/interop.hpp"
#include "plait/model.hpp"

namespace plait::python {
namespace {

/// A traced Python function returns its tensors, and a tag that identifies how they are nested.
using TaggedTensors = std::pair<std::int64_t, Tensors>;
using Tracer = std::function<TaggedTensors(const Tensors&)>;

/// The Plans of one Python function. Each call passes the function in again, since a reference held
/// by C++ would hide cycles from the garbage collector. Each Plan stores the tag as the shape of an
/// empty result, so that reading the tag never waits for a device.
class Plans {
 public:
  explicit Plans(const std::optional<DType>& dtype) : function_(run_tracer, {dtype}) {}

  [[nodiscard]] TaggedTensors call(const Tracer& tracer, const Tensors& arguments) const {
    tracer_ = &tracer;
    Tensors results = function_(arguments);
    const std::int64_t tag = results.back().shape(0);
    results.pop_back();
    return {tag, std::move(results)};
  }

  [[nodiscard]] PlanInfo explain(const Tracer& tracer, const Tensors& arguments) const {
    tracer_ = &tracer;
    return function_.explain(arguments);
  }

  [[nodiscard]] PlanInfo profile(const Tracer& tracer, const Tensors& arguments, int runs) const {
    tracer_ = &tracer;
    return function_.profile(arguments, runs);
  }

 private:
  static Tensors run_tracer(const Tensors& arguments) {
    const Tracer* tracer = tracer_;
    auto [tag, results] = (*tracer)(arguments);
    tracer_ = tracer;  // The function may have called other compiled functions.
    results.push_back(from_memory(nullptr, {tag, 0}, DType::int64));
    return results;
  }

  static inline thread_local const Tracer* tracer_ = nullptr;
  CompiledFunction function_;
};

}  // namespace

void bind_compile(nb::module_& m) {
  using Names = std::vector<std::string>;
  m.def(
      "_trace",
      wrap([](const Function& function, const Tensors& examples, const std::optional<DType>& dtype,
              const Names& input_names, const Names& output_names,
              const decltype(TraceOptions::dynamic)& dynamic, const nn::Module* owner) {
        return trace(function, examples, {dtype, input_names, output_names, dynamic}, owner);
      }),
      "function"_a, "examples"_a, "dtype"_a.none(), "input_names"_a, "output_names"_a, "dynamic"_a,
      "owner"_a.none());
  m.def("_guard_trace", &guard_trace, "holds"_a);
  nb::class_<Plans>(m, "_Plans")
      .def(
          "__init__",
          [](Plans* self, Arg<std::optional<DType>> dtype) { new (self) Plans(dtype.get()); },
          "dtype"_a.none())
      .def("call", &Plans::call, nb::call_guard<nb::gil_scoped_release>())
      .def("profile", &Plans::profile, nb::call_guard<nb::gil_scoped_release>())
      .def("explain", &Plans::explain, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace plait::python
