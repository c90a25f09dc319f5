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
  /// Sizes may be `unknown_dim`. There is no shape if even the rank is unknown.
  std::optional<Shape> shape;
  DType dtype = DType::float32;
  /// The value is as_sequence() of tensors, and the shape and dtype are theirs.
  bool is_sequence = false;
  /// There may be no value: the Tensor is then undefined.
  bool is_optional = false;
};

using ShapeMap = std::map<std::string, Shape, std::less<>>;

/// One op of a Model, after patterns such as attention were recognised.
struct LayerInfo {
  /// The layer or node of the source that it belongs to, and what the source calls that: "Dense".
  std::string name;
  std::string kind;
  /// As in Model::ir(): "conv2d".
  std::string op;
  Shape shape;
  DType dtype = DType::float32;
  /// The elements of the parameters that it is the first to use.
  std::int64_t parameters = 0;
  /// A product and a sum count as two, and a function of one element as one.
  std::int64_t flops = 0;
  /// The size of its result.
  std::int64_t bytes = 0;
  /// Its line of Model::ir(), for the same sizes.
  std::string ir{};
};

/// How far a Model's compiled results are from those of the plain CPU path.
struct CheckReport {
  /// The largest difference, as a share of the largest magnitude in the same output.
  double error = 0;
  /// If the error is above the tolerance: the first node at which it is.
  std::optional<LayerInfo> first_mismatch;
};

struct SaveOptions {
  /// Pins the unknown sizes of inputs. One that is given as `unknown_dim` stays open.
  ShapeMap shapes{};
  /// Whether a picture shows the values of constants and weights.
  bool values = false;
};

/// A graph with its weights. It is compiled at the first call with each signature of inputs.
/// Several threads may call it at once, as long as none assigns its state or changes its mode.
class Model : public nn::Module {
 public:
  explicit Model(detail::ModelDefinition definition);

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const;
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const;
  [[nodiscard]] Device device() const;
  void to(Device device) override;
  /// Throws, naming it, if the model's source does something in training that plait does not. If
  /// the mode comes from a parent module, that is left to the first call in training mode.
  void train(bool mode = true) override;

  /// Runs a model of one input and one output. Inputs are moved to device(), and outputs stay
  /// there.
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  /// Runs it on inputs in the order of inputs(), and gives results in the order of outputs().
  [[nodiscard]] Tensors call(const Tensors& inputs) const;
  /// Runs it on inputs by name.
  [[nodiscard]] TensorMap run(const TensorMap& inputs) const;
  /// Inputs by name, put in the order of inputs(). Throws for an unknown name, and for a
  /// missing one that is not optional.
  [[nodiscard]] Tensors order_inputs(const TensorMap& inputs) const;

  /// Zeros for each input. `shapes` must hold every input that has an unknown size.
  [[nodiscard]] Tensors example_inputs(const ShapeMap& shapes = {}) const;
  /// Compiles and tunes for these shapes ahead of the first call.
  void warmup(const ShapeMap& shapes = {}) const;

  /// The graph of evaluation mode in MLIR's generic syntax, without the elements of its weights.
  /// Sizes that `shapes` leaves open show as `?`.
  [[nodiscard]] std::string ir(const ShapeMap& shapes = {}) const;
  /// A table of its layers, with their shapes, parameters, FLOPs and memory. Where `shapes` leaves
  /// sizes open, it takes a batch of 1 and other sizes that fit, and says which.
  [[nodiscard]] std::string summary(const ShapeMap& shapes = {}) const;
  /// The ops that summary() adds up.
  [[nodiscard]] std::vector<LayerInfo> layers() const;

  // These describe evaluation mode, for inputs like the given ones. Where a shape depends on
  // computed data, they run the model that far.
  [[nodiscard]] std::vector<LayerInfo> layers(const Tensors& inputs) const;
  [[nodiscard]] PlanInfo explain(const Tensors& inputs) const;
  /// explain(), with the median time of each launch over `runs` runs.
  [[nodiscard]] PlanInfo profile(const Tensors& inputs, int runs = 10) const;
  /// The outputs by the plain CPU path: no rewrites, no tuned kernels, and sums in float64. Slow.
  [[nodiscard]] Tensors reference(const Tensors& inputs) const;
  [[nodiscard]] CheckReport check(const Tensors& inputs, double tolerance = 1e-4) const;

  /// Free text that is loaded and saved with the model.
  [[nodiscard]] const Metadata& metadata() const;
  void set_metadata(Metadata metadata);
  /// The names of its classes, if the metadata has them.
  [[nodiscard]] std::vector<std::string> labels() const;
  void set_labels(const std::vector<std::string>& labels);
  /// How an image becomes its input, if the metadata says so. The device is not kept.
  [[nodiscard]] std::optional<PreprocessOptions> preprocessing() const;
  void set_preprocessing(const PreprocessOptions& options);

  /// By the suffix: .onnx holds the graph and its present weights, and .safetensors the
  /// state_dict(). Both hold the metadata. .mlir is TOSA 1.0 with the weights, whose sizes are all
  /// fixed: an open batch becomes 1. .pb and .pbtxt are a frozen GraphDef of TensorFlow, and
  /// .graphml and .dot a picture. The file is replaced in one step.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  /// For plait's own use.
  [[nodiscard]] const detail::ModelDefinition& definition() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Is told what is amiss with a file that loads nonetheless. An empty one prints to standard error.
using Warn = std::function<void(const std::string&)>;

struct LoadOptions {
  /// The default is get_device().
  std::optional<Device> device{};
  /// float16 or bfloat16 keeps a float32 model's activations in that dtype. Parameters, inputs and
  /// outputs stay float32, and so do sums, positions, angles and coordinates.
  std::optional<DType> dtype{};
  /// Names of tensors, or of nodes, at which to cut the graph; they become the outputs.
  std::vector<std::string> outputs{};
  /// Names of the graph inputs that stay inputs; the others become parameters, and start as a
  /// new layer's would. In a TensorFlow graph: the tensors that become the inputs.
  std::vector<std::string> inputs{};
  /// Pins the unknown sizes of inputs.
  ShapeMap shapes{};
  /// Which function of a SavedModel. The default is "serving_default", or else its only one.
  std::string signature{};
  Warn warn{};
};

/// Loads an ONNX, PyTorch (.pt2), Keras (.keras, .h5) or TensorFlow (.pb, .pbtxt) file, or the
/// folder of a SavedModel, in evaluation mode. Its calls record gradients once an input requires
/// one, or train() or parameters() has been called.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});
/// The same for the contents of a file, which cannot refer to external data.
Model load(std::span<const std::byte> bytes, const LoadOptions& options = {});

struct TraceOptions {
  /// As in LoadOptions.
  std::optional<DType> dtype{};
  /// The defaults are "input" and "output", or "input_0", "input_1", ... where there are several.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  /// For an input's name, the axes whose size may differ from the example's.
  std::map<std::string, std::vector<int>, std::less<>> dynamic{};
};

/// Records `function` as a Model in evaluation mode, which shares the variables that it uses.
/// They take their names from `owner`, if they belong to it. If it reads any module's mode, it is
/// recorded once more, for training.
Model trace(const Function& function, const Tensors& examples, const TraceOptions& options = {},
            const nn::Module* owner = nullptr);
Model trace(const nn::Module& module, const Tensor& example, const TraceOptions& options = {});

}  // namespace plait
