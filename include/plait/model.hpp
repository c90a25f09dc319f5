#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/compile.hpp"
#include "plait/image.hpp"
#include "plait/io.hpp"
#include "plait/module.hpp"
#include "plait/sequence.hpp"

namespace plait {

namespace detail {
struct ModelDefinition;
}

/// An input or an output of a Model.
struct TensorSpec {
  std::string name;
  /// Sizes may be `unknown_dim`. It is nullopt if the rank is unknown.
  std::optional<Shape> shape;
  DType dtype = DType::float32;
  /// Whether the value is an as_sequence() of tensors. `shape` and `dtype` then describe its items.
  bool is_sequence = false;
  /// Whether the value may be absent, which an undefined Tensor represents.
  bool is_optional = false;
};

/// Shapes, by the name of an input.
using ShapeMap = std::map<std::string, Shape, std::less<>>;

/// One op of a Model, after patterns such as attention were recognised.
struct LayerInfo {
  /// The name of the source's layer or node that the op belongs to.
  std::string name;
  /// The type of that layer or node in the source: "Dense".
  std::string kind;
  /// The name of the op, as in Model::ir(): "conv2d".
  std::string op;
  Shape shape;
  DType dtype = DType::float32;
  /// The number of parameter elements that this op is the first to use.
  std::int64_t parameters = 0;
  /// A multiply-add counts as two operations, and an element-wise function as one for each element.
  std::int64_t flops = 0;
  /// The size of its result.
  std::int64_t bytes = 0;
  /// Its line of Model::ir(), for the same sizes.
  std::string ir{};
};

/// How far a Model's compiled results are from Model::reference().
struct CheckReport {
  /// The largest difference, relative to the largest magnitude in the same output.
  double error = 0;
  /// If the error is above the tolerance, the first node where that happens.
  std::optional<LayerInfo> first_mismatch;
};

struct SaveOptions {
  /// Fixes the dynamic sizes of inputs. A size given as `unknown_dim` stays dynamic.
  ShapeMap shapes{};
  /// Whether a diagram shows the values of constants and weights.
  bool values = false;
};

/// A graph with its weights, from load() or trace(). It is compiled at the first call with each
/// signature of inputs. Several threads may call it at once, as long as none assigns its state or
/// changes its mode.
class Model : public nn::Module {
 public:
  explicit Model(detail::ModelDefinition definition);

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const;
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const;
  [[nodiscard]] Device device() const;
  void to(Device device) override;
  /// Sets the mode. Throws, naming the feature, if the model's source does something in training
  /// that plait does not support. If a parent module sets the mode, the first call in training mode
  /// throws instead.
  void train(bool mode = true) override;

  /// Runs a model of one input and one output. Inputs are moved to device(), and outputs stay
  /// there.
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  /// Runs the model on inputs in the order of inputs(). Results are in the order of outputs().
  [[nodiscard]] Tensors call(const Tensors& inputs) const;
  /// Runs the model on inputs by name, and returns the outputs by name.
  [[nodiscard]] TensorMap run(const TensorMap& inputs) const;
  /// Puts named inputs in the order of inputs(). Throws for an unknown name, and for a missing
  /// input that is not optional.
  [[nodiscard]] Tensors order_inputs(const TensorMap& inputs) const;

  /// Zeros for each input. `shapes` must list every input that has a dynamic size.
  [[nodiscard]] Tensors example_inputs(const ShapeMap& shapes = {}) const;
  /// Compiles and tunes for these shapes ahead of the first call.
  void warmup(const ShapeMap& shapes = {}) const;

  /// The evaluation-mode graph in MLIR's generic syntax, without the data of its weights. Sizes
  /// that `shapes` leaves dynamic appear as `?`.
  [[nodiscard]] std::string ir(const ShapeMap& shapes = {}) const;
  /// A table of the layers, with their shapes, parameters, FLOPs and memory. For sizes that
  /// `shapes` leaves dynamic, it assumes a batch of 1 and other sizes that fit, and reports them.
  [[nodiscard]] std::string summary(const ShapeMap& shapes = {}) const;
  /// The ops that summary() adds up.
  [[nodiscard]] std::vector<LayerInfo> layers() const;

  // The five methods below describe evaluation mode, for inputs like the given ones. If a shape
  // depends on computed data, they run the model up to that point.

  /// The ops, with their shapes for these inputs.
  [[nodiscard]] std::vector<LayerInfo> layers(const Tensors& inputs) const;
  /// The launches and the memory of the Plan that a call would run.
  [[nodiscard]] PlanInfo explain(const Tensors& inputs) const;
  /// explain(), with the median time of each launch over `runs` runs.
  [[nodiscard]] PlanInfo profile(const Tensors& inputs, int runs = 10) const;
  /// The outputs from the CPU's reference kernels: no rewrites, no tuning, and float64 sums. Slow.
  [[nodiscard]] Tensors reference(const Tensors& inputs) const;
  /// Compares the compiled results with reference().
  [[nodiscard]] CheckReport check(const Tensors& inputs, double tolerance = 1e-4) const;

  /// Free text that is loaded and saved with the model.
  [[nodiscard]] const Metadata& metadata() const;
  void set_metadata(Metadata metadata);
  /// The names of the model's classes, if the metadata has them.
  [[nodiscard]] std::vector<std::string> labels() const;
  void set_labels(const std::vector<std::string>& labels);
  /// How to convert an image to the model's input, if the metadata says. `device` is not stored.
  [[nodiscard]] std::optional<PreprocessOptions> preprocessing() const;
  void set_preprocessing(const PreprocessOptions& options);

  /// Writes the model, in the format that the suffix selects. .onnx holds the graph and its current
  /// weights, and .safetensors the state_dict(); both hold the metadata. .mlir is TOSA 1.0 with the
  /// weights and with static sizes: a dynamic batch becomes 1. .pb and .pbtxt are a frozen
  /// TensorFlow GraphDef, and .graphml and .dot are a diagram. The file is replaced atomically.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  /// For plait's internal use.
  [[nodiscard]] const detail::ModelDefinition& definition() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Receives warnings about a file that still loads. If empty, warnings go to standard error.
using Warn = std::function<void(const std::string&)>;

struct LoadOptions {
  /// The default is get_device().
  std::optional<Device> device{};
  /// float16 or bfloat16 runs a float32 model in mixed precision, with activations in that dtype.
  /// Parameters, inputs and outputs stay float32, and so do sums, positions, angles and
  /// coordinates.
  std::optional<DType> dtype{};
  /// Names of tensors, or of nodes, at which to cut the graph; they become the outputs.
  std::vector<std::string> outputs{};
  /// Names of the graph inputs that stay inputs. The others become parameters, initialised as in a
  /// new layer. For a TensorFlow graph, the names of the tensors that become the inputs.
  std::vector<std::string> inputs{};
  /// Fixes the dynamic sizes of inputs.
  ShapeMap shapes{};
  /// Selects a function of a SavedModel. The default is "serving_default", or else its only one.
  std::string signature{};
  Warn warn{};
};

/// Loads an ONNX, PyTorch (.pt2), Keras (.keras, .h5), TensorFlow (.pb, .pbtxt) or GGUF file, a
/// Hugging Face folder, or the folder of a SavedModel, in evaluation mode.
///
/// The Model records gradients for its weights in its first 16 calls, and in all calls once its
/// parameters have been asked for: by parameters(), named_parameters(), find_variable() or train(),
/// or by a backward pass through them. Other calls record gradients only if an input requires one,
/// so inference does not accumulate a tape.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});
/// As above, from the bytes of a file. They cannot refer to external data.
Model load(std::span<const std::byte> bytes, const LoadOptions& options = {});

struct TraceOptions {
  /// As in LoadOptions.
  std::optional<DType> dtype{};
  /// The default is "input", or "input_0", "input_1", ... if there are several.
  std::vector<std::string> input_names{};
  /// The default is "output", or "output_0", "output_1", ... if there are several.
  std::vector<std::string> output_names{};
  /// Maps an input's name to its dynamic axes, whose size may differ from the example's.
  std::map<std::string, std::vector<int>, std::less<>> dynamic{};
};

/// Traces `function` into a Model in evaluation mode, which shares the variables that the function
/// uses. Variables that belong to `owner` take their names from it. If the function reads any
/// module's mode, it is traced a second time, for training.
Model trace(const Function& function, const Tensors& examples, const TraceOptions& options = {},
            const nn::Module* owner = nullptr);
/// Traces a module's forward(), with the module as the owner.
Model trace(const nn::Module& module, const Tensor& example, const TraceOptions& options = {});

}  // namespace plait
