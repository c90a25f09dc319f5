// The module's entry point, and the state of the process: devices, threads and gradient mode.
#include <csignal>
#include <memory>

#include "binding.hpp"
#include "models/torch_graph.hpp"
#include "plait/autograd.hpp"
#include "plait/gpu_kernel.hpp"
#include "plait/interrupt.hpp"

namespace plait::python {
namespace {

void bind_error(nb::module_& m) {
  const nb::exception<Error> type(m, "Error", PyExc_RuntimeError);
  // This runs before nanobind's own translator, which requires UTF-8. A message may quote arbitrary
  // bytes, such as a path or a name from a damaged file.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          const nb::object text =
              nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
          PyErr_SetObject(static_cast<PyObject*>(python_type), text.ptr());
        }
      },
      type.ptr());
}

/// Python delivers signals to this thread only.
unsigned long main_thread = 0;

/// Runs no signal handler, since a handler might call plait in the middle of another call. If a
/// program has its own Ctrl-C handler, that runs once the call has finished.
void raise_keyboard_interrupt() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const nb::gil_scoped_acquire gil;
  // The wrappers in `signal` are written in Python, so calling them would run the handlers.
  const nb::module_ signals = nb::module_::import_("_signal");
  if (signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler")) &&
      PyOS_InterruptOccurred() != 0) {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }
}

void bind_device(nb::module_& m) {
  nb::class_<Device>(m, "Device", "A place where tensors live and ops run.")
      .def(nb::init<std::string>(), "name"_a)
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description)
      .def_prop_ro("memory_bytes", &Device::memory_bytes)
      .def_prop_ro("features", &Device::features)
      .def_prop_ro("is_gpu", &Device::is_gpu)
      .def("synchronize", &Device::synchronize, nb::call_guard<nb::gil_scoped_release>())
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& device) { return "Device('" + device.name() + "')"; })
      .def("__hash__", [](const Device& device) { return nb::hash(nb::cast(device.name())); })
      .def(
          "__eq__",
          [](const Device& device, nb::handle other) {
            if (nb::isinstance<Device>(other)) return device == nb::cast<Device>(other);
            std::string name;
            return nb::try_cast(other, name) &&
                   (device.name() == name || device.name() == name + ":0");
          },
          "other"_a.none(), nb::sig("def __eq__(self, other: object, /) -> bool"));
  nb::class_<UnavailableBackend>(m, "UnavailableBackend",
                                 "A back end that has no device on this machine, and the reason.")
      .def_ro("name", &UnavailableBackend::name)
      .def_ro("reason", &UnavailableBackend::reason);

  m.def("devices", &devices, "Every device that can be used, the best first.");
  m.def("unavailable_backends", &unavailable_backends,
        "The back ends that have no device on this machine, and the reasons.");
  m.def("get_device", &get_device, "The default device for new tensors and loaded models.");
  m.def("set_device", wrap(&set_device), "device"_a,
        "Sets the default device, which applies outside any device_scope().");
  m.def("run_kernel",
        wrap([](const std::string& source, const std::string& entry, const Tensors& inputs,
                const Ints& blocks, const Ints& threads, const std::optional<Shape>& shape,
                const std::optional<DType>& dtype) {
          return run_kernel(source, entry, inputs,
                            {blocks.values(), threads.values(), shape, dtype});
        }),
        "source"_a, "entry"_a, "inputs"_a, nb::kw_only(), "blocks"_a = 1, "threads"_a = 1,
        "shape"_a = nb::none(), "dtype"_a = nb::none(),
        "Launches a kernel, written in the language of the inputs' GPU, and returns its result.");
}

}  // namespace

void bind_runtime(nb::module_& m) {
  bind_error(m);
  bind_device(m);
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  set_interrupt_check(raise_keyboard_interrupt);
  m.def("get_num_threads", &get_num_threads);
  m.def("set_num_threads", wrap(&set_num_threads), "count"_a);
  m.def("is_grad_enabled", &is_grad_enabled);
  m.def("is_floating", wrap(&is_floating), "dtype"_a);
  m.def("is_integer", wrap(&is_integer), "dtype"_a);
  m.def("is_unsigned", wrap(&is_unsigned), "dtype"_a);
  m.def("bit_width", wrap(&bit_width), "dtype"_a, "The bits that one element takes in memory.");
  m.def("result_type", wrap(&result_type), "a"_a, "b"_a,
        "The dtype that two operands are promoted to.");

  nb::class_<Scope>(m, "_Scope")
      .def_static("grad_mode",
                  [](bool enabled) { return Scope{std::make_shared<GradMode>(enabled)}; })
      .def_static(
          "device",
          [](Arg<Device> device) { return Scope{std::make_shared<DeviceScope>(device.get())}; })
      .def_static("detect_anomaly", [] { return Scope{std::make_shared<DetectAnomaly>()}; })
      .def("close", [](Scope& scope) { scope.guard.reset(); });
}

}  // namespace plait::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, m) {
  using namespace plait::python;
  // Objects that a program still holds at exit are not leaks.
  nb::set_leak_warnings(false);
  bind_runtime(m);
  bind_tensor(m);
  bind_elementwise(m);
  bind_manipulation(m);
  bind_functional(m);
  nb::module_ layers = m.def_submodule("_nn");
  bind_module(layers);
  bind_containers(layers);
  bind_layers(layers);
  bind_windows(m);
  bind_window_layers(layers);
  bind_losses(m, layers);
  bind_sequences(m, layers);
  nb::module_ initializers = m.def_submodule("_init");
  bind_init(initializers);
  bind_random(m);
  nb::module_ optimizers = m.def_submodule("_optim");
  bind_optim(optimizers);
  bind_quantization(m);
  bind_reports(m);
  bind_model(m);
  bind_compile(m);
  bind_rules(m);
  bind_torch_graph(m);
  bind_files(m);
  bind_data(m);
  bind_fit(m);
  nb::module_ ranks = m.def_submodule("_distributed");
  bind_distributed(ranks);
  bind_graph(m);
  bind_session(m);
}
