// Matches files to a model's inputs, and generates random inputs when no files are given.
#include "inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <random>

#include "commands.hpp"
#include "plait/plait.hpp"
#include "text.hpp"

namespace plait::cli {
namespace {

std::string input_names(const Model& model) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : model.inputs()) names.push_back(fmt::format("\"{}\"", spec.name));
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

/// Converts to the input's bit width, because NumPy defaults to float64 and int64. It never
/// converts between floats and integers: the model reports that mismatch.
Tensor match_width(const Tensor& value, const TensorSpec& spec) {
  const bool are_floats = is_floating(value.dtype()) && is_floating(spec.dtype);
  if (!are_floats && !(is_integer(value.dtype()) && is_integer(spec.dtype))) return value;
  Tensor converted = value.astype(spec.dtype);
  const Tensor is_lost = are_floats
                             ? isinf(converted) != isinf(value)
                             : converted.astype(DType::float64) != value.astype(DType::float64);
  if (any(is_lost).item<bool>()) {
    fail("input \"{}\" is {}, which cannot hold all the {} values that were given", spec.name,
         to_string(spec.dtype), to_string(value.dtype()));
  }
  return converted;
}

/// Binds files to the model's inputs.
class Binder {
 public:
  Binder(const Model& model, const Arguments& arguments) : model_(model), arguments_(arguments) {}

  void bind(const TensorSpec& spec, const std::string& file) {
    if (is_archive(file)) {
      const TensorMap tensors = load_archive(file);
      const auto found = tensors.size() == 1 ? tensors.begin() : tensors.find(spec.name);
      if (found == tensors.end()) fail("{} has no array named \"{}\"", file, spec.name);
      add({spec.name, match_width(found->second, spec), file});
    } else if (suffix_of(file) == ".npy") {
      add({spec.name, match_width(load_npy(file), spec), file});
    } else {
      add(read_image_input(model_, spec, file, arguments_));
    }
  }

  /// Binds `file` to the first unbound input. An archive's arrays are bound by their names.
  void bind_unnamed(const std::string& file) {
    if (is_archive(file) && model_.inputs().size() > 1) {
      for (const auto& [name, value] : load_archive(file)) {
        add({name, match_width(value, find_spec(name)), file});
      }
      return;
    }
    const auto next = std::ranges::find_if(
        model_.inputs(), [&](const TensorSpec& spec) { return !bound_.contains(spec.name); });
    if (next == model_.inputs().end()) {
      fail("no input is left for {}: the model's inputs are {}", file, input_names(model_));
    }
    bind(*next, file);
  }

  /// The texts are the rows of one batch. A long one is cut only if the tokenizer's file says so.
  void bind_texts(const std::vector<std::string>& texts) {
    const TensorMap encoded = tokenizer_for(arguments_).encode_batch(texts);
    for (const TensorSpec& spec : model_.inputs()) {
      const auto found = encoded.find(model_.inputs().size() == 1 ? "input_ids" : spec.name);
      if (found != encoded.end()) add({spec.name, match_width(found->second, spec), "text"});
    }
    if (bound_.empty()) fail("the model takes no text: its inputs are {}", input_names(model_));
  }

  [[nodiscard]] const TensorSpec& find_spec(const std::string& name) const {
    const auto spec = std::ranges::find(model_.inputs(), name, &TensorSpec::name);
    if (spec == model_.inputs().end()) {
      fail("the model has no input \"{}\": its inputs are {}", name, input_names(model_));
    }
    return *spec;
  }

  [[nodiscard]] Inputs finish() const {
    Inputs inputs;
    for (const TensorSpec& spec : model_.inputs()) {
      if (!bound_.contains(spec.name)) {
        fail("input \"{0}\" is missing: give it as {0}=FILE", spec.name);
      }
      inputs.push_back(bound_.at(spec.name));
    }
    return inputs;
  }

 private:
  static bool is_archive(const std::string& file) {
    return suffix_of(file) == ".npz" || suffix_of(file) == ".safetensors";
  }
  static TensorMap load_archive(const std::string& file) {
    return suffix_of(file) == ".npz" ? load_npz(file) : load_safetensors(file);
  }

  void add(const Input& input) {
    if (!bound_.emplace(input.name, input).second) fail("input \"{}\" is given twice", input.name);
  }

  const Model& model_;
  const Arguments& arguments_;
  std::map<std::string, Input> bound_;
};

/// Floats are normally distributed. Other dtypes get 0 or 1: valid as tokens, indices or a mask.
Tensor draw(const Shape& shape, DType dtype, std::mt19937_64& generator) {
  std::normal_distribution<float> normal;
  std::vector<float> values = zeros(shape, {.device = Device()}).to_vector<float>();
  std::ranges::generate(values, [&] { return normal(generator); });
  const Tensor drawn = tensor(values, shape, {.device = Device()});
  return (is_floating(dtype) ? drawn : drawn > 0).astype(dtype).to(get_device());
}

Inputs draw_inputs(const Model& model, const Arguments& arguments) {
  std::mt19937_64 generator(arguments.seed);
  Inputs inputs;
  for (const TensorSpec& spec : model.inputs()) {
    const std::optional<Shape> shape = shape_for(spec, arguments);
    if (!shape) {
      fail("input \"{0}\" has unknown sizes, {1}: give them as --shape {0}=AxB..., or give a file",
           spec.name, spec.shape ? to_string(*spec.shape) : "and an unknown rank");
    }
    inputs.push_back({spec.name, draw(*shape, spec.dtype, generator)});
  }
  return inputs;
}

/// Rejects image flags such as --mean if no input is an image, rather than silently ignoring them.
Inputs check_image_flags(Inputs inputs, const Arguments& arguments) {
  if (arguments.image != ImageArguments() && !has_image(inputs)) {
    fail("flags such as --preprocess, --size and --mean are for images, and no input is an image");
  }
  return inputs;
}

/// For a model that has a tokenizer, an argument is text unless it ends as a file of arrays does.
bool is_text(const std::string& argument, const Model& model, const Arguments& arguments) {
  const std::string suffix = suffix_of(argument);
  return suffix != ".npy" && suffix != ".npz" && suffix != ".safetensors" &&
         !model.inputs().empty() &&
         std::ranges::all_of(model.inputs(), is_integer, &TensorSpec::dtype) &&
         model.inputs().front().dtype != DType::uint8 && !tokenizer_path(arguments).empty();
}

}  // namespace

std::string suffix_of(const std::string& file) {
  std::string suffix = std::filesystem::path(file).extension();
  std::ranges::transform(suffix, suffix.begin(), [](unsigned char c) { return std::tolower(c); });
  return suffix;
}

Model load_model(const Arguments& arguments) {
  if (arguments.threads) set_num_threads(*arguments.threads);
  if (!arguments.device.empty()) set_device(arguments.device);
  return load(arguments.model, {.dtype = arguments.dtype, .shapes = arguments.shapes});
}

std::optional<Shape> shape_for(const TensorSpec& spec, const Arguments& arguments) {
  const auto is_known = [](const Shape& shape) {
    return std::ranges::count(shape, unknown_dim) == 0;
  };
  if (arguments.shapes.contains(spec.name)) return arguments.shapes.at(spec.name);
  if (spec.shape && is_known(*spec.shape)) return spec.shape;
  if (arguments.common_shape || !spec.shape) return arguments.common_shape;
  Shape shape = *spec.shape;
  if (shape.front() == unknown_dim) shape.front() = 1;
  return is_known(shape) ? std::optional(shape) : std::nullopt;
}

ShapeMap common_shapes(const Model& model, const Arguments& arguments) {
  ShapeMap shapes;
  if (!arguments.common_shape) return shapes;
  for (const TensorSpec& spec : model.inputs())
    shapes[spec.name] = shape_for(spec, arguments).value();
  return shapes;
}

Inputs read_inputs(const Model& model, const Arguments& arguments) {
  Binder binder(model, arguments);
  std::vector<std::string> unnamed;
  std::vector<std::string> texts = arguments.texts;
  for (const std::string& argument : arguments.inputs) {
    // A path may contain an equals sign too, as in runs/lr=0.1/x.npy.
    const std::size_t equals = argument.find('=');
    std::error_code ignored;
    if (is_text(argument, model, arguments)) {
      texts.push_back(argument);
    } else if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
      unnamed.push_back(argument);
    } else {
      binder.bind(binder.find_spec(argument.substr(0, equals)), argument.substr(equals + 1));
    }
  }
  if (!texts.empty()) binder.bind_texts(texts);
  for (const std::string& file : unnamed) binder.bind_unnamed(file);
  return check_image_flags(binder.finish(), arguments);
}

Inputs read_or_draw_inputs(const Model& model, const Arguments& arguments) {
  if (!arguments.inputs.empty() || !arguments.texts.empty()) return read_inputs(model, arguments);
  return check_image_flags(draw_inputs(model, arguments), arguments);
}

bool has_image(const Inputs& inputs) {
  return !std::ranges::all_of(inputs, &std::string::empty, &Input::preprocessing);
}

Tensors values_of(const Inputs& inputs, const Model& model) {
  Tensors values;
  for (const Input& input : inputs) {
    values.push_back(model.inputs()[values.size()].is_sequence ? as_sequence({input.value})
                                                               : input.value);
  }
  return values;
}

}  // namespace plait::cli
