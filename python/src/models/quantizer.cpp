// quantize_model() and its report.
#include "plait/quantizer.hpp"

#include "models/model.hpp"

namespace plait::python {
namespace {

bool is_array(nb::handle value) { return nb::hasattr(value, "shape"); }

/// A batch is one array, a mapping by name, or a list of inputs that labels may follow.
Tensors inputs_in(const Model& model, nb::handle batch) {
  if (is_array(batch)) return gather_inputs(model, nb::borrow<nb::args>(nb::make_tuple(batch)), {});
  if (!nb::hasattr(batch, "keys")) {
    if (!nb::isinstance<nb::sequence>(batch)) fail_type("a batch of inputs", batch);
    const nb::object inputs =
        nb::tuple(batch).attr("__getitem__")(nb::slice(model.inputs().size()));
    return gather_inputs(model, nb::borrow<nb::args>(inputs), {});
  }
  const nb::kwargs named;
  for (const TensorSpec& spec : model.inputs()) {
    const nb::str name(spec.name.c_str());
    if (nb::cast<bool>(batch.attr("__contains__")(name))) named[name] = batch[name];
  }
  if (named.size() == 0) return model.order_inputs({});
  return gather_inputs(model, {}, named);
}

Model quantize_any(const Model& model, Arg<DType> weights, nb::handle calibration, double tolerance,
                   const std::optional<std::vector<std::string>>& exclude, bool verbose) {
  QuantizeModelOptions options{.weights = weights.get(),
                               .tolerance = tolerance,
                               .exclude = exclude.value_or(std::vector<std::string>()),
                               .verbose = verbose};
  const auto add = [&](nb::handle batch) {
    Tensors& inputs = options.calibration.emplace_back(inputs_in(model, batch));
    // A loader may fill the same array again for its next batch.
    for (Tensor& x : inputs) x = x.defined() && !is_sequence(x) ? x.clone() : x;
  };
  if (nb::isinstance<nb::str>(calibration) || nb::hasattr(calibration, "__fspath__")) {
    options.calibration_folder = Conversion<std::filesystem::path>::from(calibration);
  } else if (is_array(calibration) || nb::hasattr(calibration, "keys")) {
    add(calibration);
  } else if (!calibration.is_none()) {
    for (const nb::handle batch : calibration) add(batch);
    if (options.calibration.empty())
      throw Error("quantize_model: the calibration data has no batches");
  }
  return without_gil([&] { return quantize_model(model, options); });
}

}  // namespace

void bind_quantizer(nb::module_& m) {
  using Layer = QuantizationReport::Layer;
  nb::class_<Layer>(m, "QuantizedLayer", "One layer of a QuantizationReport.")
      .def_ro("name", &Layer::name, "The name of its weight.")
      .def_ro("kind", &Layer::kind, "'convolution', 'matmul', 'embedding' or 'other'.")
      .def_ro("weights", &Layer::weights, "The dtype of its weights.")
      .def_ro("has_8_bit_input", &Layer::has_8_bit_input)
      .def_ro("error", &Layer::error,
              "Of its own result, or without 8-bit activations of its weights.")
      .def_ro(
          "output_error", &Layer::output_error,
          "What quantising it alone does to the outputs. None unless the tolerance was exceeded.");
  nb::class_<QuantizationReport>(
      m, "QuantizationReport",
      "What quantize_model() did. Errors are relative to the norm of the float value.")
      .def_ro("layers", &QuantizationReport::layers)
      .def_ro("error", &QuantizationReport::error,
              "That of the worst output on the calibration data, or None.")
      .def_ro("original_bytes", &QuantizationReport::original_bytes,
              "The size of the layers' weights before.")
      .def_ro("bytes", &QuantizationReport::bytes, "Their size now.")
      .def_ro("other_bytes", &QuantizationReport::other_bytes,
              "That of the other parameters, which stay float.")
      .def("__repr__", &QuantizationReport::table);
  m.def(
      "quantize_model", &quantize_any, "model"_a, "weights"_a = "int8",
      "calibration"_a = nb::none(), nb::kw_only(), "tolerance"_a = QuantizeModelOptions().tolerance,
      "exclude"_a = nb::none(), "verbose"_a = true,
      nb::sig(
          "def quantize_model(model: Model, weights: plait._types.DTypeLike = 'int8', calibration: "
          "collections.abc.Iterable[typing.Any] | plait._types.Path | None = None, *, tolerance: "
          "float = 0.1, "
          "exclude: collections.abc.Sequence[str] | None = None, verbose: bool = True) -> Model"),
      "A new Model with int8 or int4 weights. With int8 and `calibration`, which is batches of "
      "inputs or a folder of pictures, its activations have 8 bits too.");
  m.def("quantization_report", &quantization_report, "model"_a,
        "The error that quantize_model() caused, layer by layer.");
}

}  // namespace plait::python
