// Loading, calling and saving a Model.
#include "models/model.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "enums.hpp"

namespace plait::python {
namespace {

/// A list stands for a sequence where the model takes one, and None for an input that is left out.
Tensor input_from(nb::handle value, const TensorSpec* spec) {
  if (spec != nullptr && value.is_none()) return {};
  if (spec == nullptr || !spec->is_sequence) return borrow_tensor(value);
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) {
    fail_type("a list of tensors for the input \"" + spec->name + "\"", value);
  }
  return as_sequence(Conversion<Tensors>::from(value));
}

nb::object to_python(const Tensor& value) {
  if (!value.defined()) return nb::none();
  return is_sequence(value) ? nb::cast(items_of(value)) : nb::cast(value);
}

nb::list to_python(const Tensors& values) {
  nb::list objects;
  for (const Tensor& value : values) objects.append(to_python(value));
  return objects;
}

void add_named(const Model& model, TensorMap& inputs, nb::handle named) {
  for (const nb::handle key : named.attr("keys")()) {
    const std::string name = nb::str(key).c_str();
    const auto spec = std::ranges::find(model.inputs(), name, &TensorSpec::name);
    if (!inputs
             .emplace(name, input_from(named[key], spec == model.inputs().end() ? nullptr : &*spec))
             .second) {
      throw Error("input \"" + name + "\" is given both by position and by name");
    }
  }
}

}  // namespace

Tensors gather_inputs(const Model& model, const nb::args& args, const nb::kwargs& named) {
  const std::vector<TensorSpec>& specs = model.inputs();
  Tensors inputs;
  for (const nb::handle value : args) {
    inputs.push_back(
        input_from(value, inputs.size() < specs.size() ? &specs[inputs.size()] : nullptr));
  }
  // With too many or too few inputs, let the model report how many it takes.
  if (inputs.size() > specs.size() ||
      (named.size() == 0 && (inputs.size() == specs.size() || !specs.back().is_optional)))
    return inputs;
  TensorMap by_name;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    by_name.emplace(specs[index].name, inputs[index]);
  add_named(model, by_name, named);
  return model.order_inputs(by_name);
}

namespace {

/// Wraps a Model method so that Python can pass the model's inputs by position or by name.
template <class Result>
auto on_inputs(Result (Model::*method)(const Tensors&) const) {
  return [method](const Model& model, const nb::args& args, const nb::kwargs& named) {
    const Tensors inputs = gather_inputs(model, args, named);
    return without_gil([&] { return (model.*method)(inputs); });
  };
}
template <class Result, class Option>
auto on_inputs(Result (Model::*method)(const Tensors&, Option) const) {
  return
      [method](const Model& model, const nb::args& args, Option option, const nb::kwargs& named) {
        const Tensors inputs = gather_inputs(model, args, named);
        return without_gil([&] { return (model.*method)(inputs, option); });
      };
}

/// As on_inputs(), but returns one output as a Tensor and several as a tuple.
auto returning_outputs(Tensors (Model::*method)(const Tensors&) const) {
  return [method](const Model& model, const nb::args& args, const nb::kwargs& named) {
    const Tensors outputs = on_inputs(method)(model, args, named);
    return outputs.size() == 1 ? to_python(outputs.front()) : nb::tuple(to_python(outputs));
  };
}

template <class Enum>
const char* spelling_of(Enum choice) {
  return enum_names<Enum>[static_cast<std::size_t>(choice)];
}

/// The arguments of preprocess(), by name.
using Keywords = nb::typed<nb::dict, nb::str, nb::any>;

std::optional<Keywords> keywords_of(const std::optional<PreprocessOptions>& options) {
  if (!options) return std::nullopt;
  Keywords named;
  if (!options->size.values().empty()) named["size"] = shape_tuple(options->size.values());
  named["preset"] = spelling_of(options->preset);
  if (!options->mean.empty()) named["mean"] = options->mean;
  if (!options->std.empty()) named["std"] = options->std;
  named["layout"] = spelling_of(options->layout);
  if (options->crop_fraction) named["crop_fraction"] = *options->crop_fraction;
  named["resampling"] = spelling_of(options->resampling);
  return named;
}

PreprocessOptions options_of(const Keywords& named) {
  const auto rest = nb::cast<nb::dict>(named.attr("copy")());
  const auto take = [&]<class T>(const char* key, const T& usual) {
    const nb::object value = rest.attr("pop")(key, nb::none());
    return value.is_none() ? usual : Conversion<T>::from(value);
  };
  PreprocessOptions options;
  options.size = take("size", options.size);
  options.preset = take("preset", options.preset);
  options.mean = take("mean", Reals()).values;
  options.std = take("std", Reals()).values;
  options.layout = take("layout", options.layout);
  if (const auto fraction = take("crop_fraction", std::optional<Scalar>())) {
    options.crop_fraction = fraction->as<double>();
  }
  options.resampling = take("resampling", options.resampling);
  if (rest.size() > 0) {
    throw Error(std::string("preprocessing has no setting ") + nb::repr(rest.keys()[0]).c_str());
  }
  return options;
}

void bind_saving(nb::class_<Model, nn::Module>& model_class) {
  model_class
      .def_prop_rw("metadata", &Model::metadata, &Model::set_metadata,
                   "A copy of the free text that is loaded and saved with the model.")
      .def_prop_rw("labels", &Model::labels, &Model::set_labels, "The names of its classes.")
      .def_prop_rw(
          "preprocessing", [](const Model& model) { return keywords_of(model.preprocessing()); },
          [](Model& model, const Keywords& named) { model.set_preprocessing(options_of(named)); },
          "The keywords for preprocess() that convert an image to the model's input.")
      .def("save",
           wrap([](const Model& model, const std::filesystem::path& path,
                   const std::optional<PinnedShapes>& shapes,
                   bool values) { model.save(path, {shapes_of(shapes), values}); }),
           "path"_a, nb::kw_only(), "shapes"_a = nb::none(), "values"_a = false,
           "Writes .onnx, .mlir, .pb, .pbtxt, .graphml, .dot or .safetensors, and replaces the "
           "file atomically.");
}

void bind_model_class(nb::module_& m) {
  const auto taking_inputs = [](const std::string& name, const std::string& result,
                                const std::string& options = "") {
    return "def " + name + "(self, *inputs: plait._types.Value, " + options +
           "**named: plait._types.Value) -> " + result;
  };
  nb::class_<Model, nn::Module> model_class(
      m, "Model", "A graph with its weights, compiled at its first call.");
  bind_saving(model_class);
  model_class.def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("device", &Model::device)
      .def("forward", returning_outputs(&Model::call),
           nb::sig(taking_inputs("forward", "typing.Any").c_str()))
      .def("reference", returning_outputs(&Model::reference),
           nb::sig(taking_inputs("reference", "typing.Any").c_str()),
           "The outputs, computed by the CPU's reference kernels. Slow.")
      .def(
          "run",
          [](const Model& model, Arg<TensorMap> named) {
            if (!nb::hasattr(named.object, "keys")) fail_type("a dict of inputs", named.object);
            TensorMap inputs;
            add_named(model, inputs, named.object);
            TensorMap outputs = without_gil([&] { return model.run(inputs); });
            Keywords in_order;
            for (const TensorSpec& spec : model.outputs()) {
              in_order[spec.name.c_str()] = to_python(outputs[spec.name]);
            }
            return in_order;
          },
          "inputs"_a,
          nb::sig("def run(self, inputs: collections.abc.Mapping[str, plait._types.Value]) -> "
                  "dict[str, typing.Any]"),
          "Runs it on inputs by name, and gives the outputs by name.")
      .def("ir", &Model::ir, "shapes"_a = ShapeMap{}, nb::call_guard<nb::gil_scoped_release>(),
           "The graph in MLIR's generic syntax. Sizes that remain dynamic show as `?`.")
      .def("summary", &Model::summary, "shapes"_a = ShapeMap{},
           nb::call_guard<nb::gil_scoped_release>(),
           "A table of its layers, with their shapes, parameters, FLOPs and memory.")
      .def(
          "layers",
          [](const Model& model, const nb::args& args, const nb::kwargs& named) {
            if (args.empty() && named.empty()) return without_gil([&] { return model.layers(); });
            return on_inputs(nb::overload_cast<const Tensors&>(&Model::layers, nb::const_))(
                model, args, named);
          },
          nb::sig(taking_inputs("layers", "list[LayerInfo]").c_str()),
          "The ops, after patterns such as attention were recognised. With no inputs, they have "
          "the sizes of summary().")
      .def("explain", on_inputs(&Model::explain),
           nb::sig(taking_inputs("explain", "PlanInfo").c_str()), "The Plan for inputs like these.")
      .def("profile", on_inputs(&Model::profile), "inputs"_a, "runs"_a = 10, "named"_a,
           nb::sig(taking_inputs("profile", "PlanInfo", "runs: int = 10, ").c_str()),
           "explain(), with the median time of each launch.")
      .def("check", on_inputs(&Model::check), "inputs"_a, "tolerance"_a = 1e-4, "named"_a,
           nb::sig(taking_inputs("check", "CheckReport", "tolerance: float = 1e-4, ").c_str()),
           "Compares the compiled results with reference().")
      .def(
          "example_inputs",
          [](const Model& model, const ShapeMap& shapes) {
            return nb::typed<nb::list, nb::any>(to_python(model.example_inputs(shapes)));
          },
          "shapes"_a = ShapeMap{},
          "Zeros for each input. `shapes` must list every input that has a dynamic size.")
      .def("warmup", &Model::warmup, "shapes"_a = ShapeMap{},
           nb::call_guard<nb::gil_scoped_release>(),
           "Compiles and tunes for these shapes ahead of the first call.");
}

using NameList = std::vector<std::string>;
using Contents = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Model load_model(const std::variant<Contents, Arg<std::filesystem::path>>& source,
                 Arg<std::optional<Device>> device, Arg<std::optional<DType>> dtype,
                 const std::optional<NameList>& outputs, const std::optional<NameList>& inputs,
                 const std::optional<PinnedShapes>& shapes,
                 const std::optional<std::string>& signature) {
  const LoadOptions options{device.get(),
                            dtype.get(),
                            outputs.value_or(NameList()),
                            inputs.value_or(NameList()),
                            shapes_of(shapes),
                            signature.value_or(""),
                            warn};
  if (const Contents* bytes = std::get_if<Contents>(&source)) {
    return without_gil(
        [&] { return load(std::as_bytes(std::span(bytes->data(), bytes->size())), options); });
  }
  const std::filesystem::path path = std::get<1>(source).get();
  return without_gil([&] { return load(path, options); });
}

}  // namespace

void bind_model(nb::module_& m) {
  bind_model_class(m);
  bind_generation(m);
  bind_quantizer(m);
  bind_tokenizer(m);
  m.def("load", &load_model, "path"_a, nb::kw_only(), "device"_a = nb::none(),
        "dtype"_a = nb::none(), "outputs"_a = nb::none(), "inputs"_a = nb::none(),
        "shapes"_a = nb::none(), "signature"_a = nb::none(),
        nb::sig("def load(path: plait._types.Path | bytes | bytearray | memoryview, *, device: "
                "Device | str | None = None, "
                "dtype: plait._types.DTypeLike | None = None, outputs: "
                "collections.abc.Sequence[str] | None = None, "
                "inputs: collections.abc.Sequence[str] | None = None, "
                "shapes: collections.abc.Mapping[str, collections.abc.Sequence[int | None]] | None "
                "= None, signature: str | None = None) -> Model"),
        "Loads a model from a file, a folder or the bytes of a file, in evaluation mode.");
}

}  // namespace plait::python
