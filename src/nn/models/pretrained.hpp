// The named tensors of a pretrained model, from which its layers are built.
#pragma once

#include <map>
#include <variant>

#include "plait/module.hpp"

namespace plait::nn {

/// A matrix of (code - zero point) · scale, as block_matmul_op takes it.
struct PackedMatrix {
  /// Each has a row for each row of the matrix. Without zero points, the middle code is zero.
  Tensor bytes;
  Tensor scales;
  Tensor zero_points;
  std::int64_t block_size = 0;
  int bits = 0;

  [[nodiscard]] Shape shape() const { return {scales.shape(0), scales.shape(1) * block_size}; }
  /// The same with `change` applied to each of its tensors.
  [[nodiscard]] PackedMatrix map(const std::function<Tensor(const Tensor&)>& change) const;
};

using Weight = std::variant<Tensor, PackedMatrix>;

/// One or more linear layers that read the same input. It computes in the dtype of that input.
class Projections {
 public:
  /// The result of each layer.
  [[nodiscard]] Tensors all(const Tensor& x) const;
  [[nodiscard]] Tensor operator()(const Tensor& x) const { return all(x).front(); }
  /// Looks up rows of the first layer's weight.
  [[nodiscard]] Tensor embed(const Tensor& ids, DType dtype) const;

 private:
  friend class PretrainedWeights;
  /// Packed matrices of one format are stacked, so there may be fewer of these than of layers.
  std::vector<Weight> weights_;
  Tensors biases_;
  Shape widths_;
};

class PretrainedWeights {
 public:
  struct Layer {
    std::string name;
    std::int64_t outputs;
  };

  /// Throws if the name is taken.
  void add(const std::string& name, Weight weight);
  [[nodiscard]] bool has(const std::string& name) const { return unused_.contains(name); }
  /// Drops the tensors whose names contain `part`.
  void ignore(std::string_view part);

  // Each tensor can be taken once. These throw if it is missing, or has another shape.
  Tensor parameter(const std::string& name, const Shape& shape);
  /// From NAME.weight, and NAME.bias if there is one.
  Projections projections(const std::vector<Layer>& layers, std::int64_t inputs);

  /// The parameters that have been taken. Throws if a tensor is left, since ignoring a part of the
  /// model would change its results.
  [[nodiscard]] NamedTensors finish() const;

 private:
  Weight take(const std::string& name, const Shape& shape);

  std::map<std::string, Weight> unused_;
  NamedTensors parameters_;
};

using Activation = Tensor (*)(const Tensor&);

}  // namespace plait::nn
