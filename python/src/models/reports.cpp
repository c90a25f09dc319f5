// The structs in which Models, compiled functions and Sessions report on themselves.
#include "binding.hpp"
#include "plait/model.hpp"

namespace plait::python {
namespace {

/// A record's repr: "Name(field=value, ...)".
template <class... Fields>
auto repr_of(Fields... fields) {
  return [=](nb::handle self) {
    nb::list parts;
    for (const char* field : {fields...}) {
      parts.append(nb::str("{}={!r}").format(field, self.attr(field)));
    }
    return nb::str("{}({})").format(self.type().attr("__name__"),
                                    nb::str(", ").attr("join")(parts));
  };
}

}  // namespace

void bind_reports(nb::module_& m) {
  nb::class_<TensorSpec>(m, "TensorSpec", "An input or an output of a Model.")
      .def_ro("name", &TensorSpec::name)
      .def_prop_ro(
          "shape",
          [](const TensorSpec& spec) {
            return spec.shape ? nb::object(shape_tuple(*spec.shape)) : nb::none();
          },
          nb::sig("def shape(self) -> tuple[int | None, ...] | None"))
      .def_ro("dtype", &TensorSpec::dtype)
      .def_ro("is_sequence", &TensorSpec::is_sequence, "The value is a list of such tensors.")
      .def_ro("is_optional", &TensorSpec::is_optional, "The value may be None.")
      .def("__repr__", repr_of("name", "shape", "dtype"));
  nb::class_<LayerInfo>(m, "LayerInfo", "One op of a Model, as layers() lists it.")
      .def_ro("name", &LayerInfo::name)
      .def_ro("kind", &LayerInfo::kind, "The type of its layer or node in the source.")
      .def_ro("op", &LayerInfo::op)
      .def_prop_ro("shape", [](const LayerInfo& layer) { return shape_tuple(layer.shape); })
      .def_ro("dtype", &LayerInfo::dtype)
      .def_ro("parameters", &LayerInfo::parameters,
              "The number of parameter elements that this op is the first to use.")
      .def_ro("flops", &LayerInfo::flops)
      .def_ro("bytes", &LayerInfo::bytes, "The size of its result.")
      .def_ro("ir", &LayerInfo::ir, "Its line of Model.ir(), for the same sizes.")
      .def("__repr__", repr_of("name", "op", "shape", "dtype"));
  nb::class_<LaunchInfo>(m, "LaunchInfo", "One launch of a Plan, with all that was fused into it.")
      .def_ro("name", &LaunchInfo::name)
      .def_ro("origin", &LaunchInfo::origin,
              "The name of the model's node that it came from, if any.")
      .def_prop_ro("shape", [](const LaunchInfo& launch) { return shape_tuple(launch.shape); })
      .def_ro("seconds", &LaunchInfo::seconds, "Its time, if it was profiled.")
      .def_ro("device", &LaunchInfo::device)
      .def("__repr__", repr_of("name", "origin", "shape", "seconds"));
  nb::class_<PlanInfo>(m, "PlanInfo", "What one call does, for one signature.")
      .def_ro("launches", &PlanInfo::launches)
      .def_ro("arena_bytes", &PlanInfo::arena_bytes)
      .def_ro("weight_bytes", &PlanInfo::weight_bytes)
      .def("table", &PlanInfo::table, "The launches of a profile, the slowest first.")
      .def("save_trace", wrap([](const PlanInfo& self, const std::filesystem::path& path) {
             self.save_trace(path);
           }),
           "path"_a, "Writes the launches back to back, as JSON for Perfetto and chrome://tracing.")
      .def("__repr__", repr_of("launches", "arena_bytes", "weight_bytes"));
  nb::class_<CheckReport>(m, "CheckReport", "What Model.check() found.")
      .def_ro("error", &CheckReport::error,
              "The largest difference, relative to the largest magnitude in the same output.")
      .def_ro("first_mismatch", &CheckReport::first_mismatch,
              "The first layer whose error is above the tolerance, or None.")
      .def("__repr__", repr_of("error", "first_mismatch"));
}

}  // namespace plait::python
