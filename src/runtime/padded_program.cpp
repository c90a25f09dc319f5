#include "runtime/padded_program.hpp"

#include <algorithm>

#include "core/tensor/sharing.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

using InputForm = PaddedGraph::Input::Form;

std::shared_ptr<const Program> make_copier(DType dtype) {
  Trace trace(Trace::Mode::deferred);
  const Tensor whole = make_placeholder({.dtype = dtype, .ranked = false});
  const Tensor part = make_placeholder({.dtype = dtype, .ranked = false});
  const Tensor stops = shape_of(part);
  const Dag graph = trace.finish({whole, part}, {slice_scatter(whole, part, stops * 0, stops)});
  return std::make_shared<const Program>(graph, nullptr, std::vector<std::size_t>{0});
}

Tensor flat_with_padding(const Tensor& x, const Type& padded) {
  Tensor flat = allocate_tensor(padded.shape, padded.dtype, x.device());
  const std::size_t bytes = byte_size(x.dtype(), x.size());
  x.device().backend().copy(x.contiguous().node().region(), flat.node().region(), bytes);
  // A bool on the host must be 0 or 1, even if nothing depends on it.
  if (!x.is_gpu())
    std::fill_n(mutable_data(flat) + bytes, byte_size(x.dtype(), flat.size()) - bytes, std::byte{});
  return flat;
}

}  // namespace

PaddedProgram::PaddedProgram(const Dag& original, PaddedGraph padded, Device device)
    : padded_(std::move(padded)), device_(device), recomputation_(original, padded_.graph) {
  std::vector<std::size_t> donated;
  for (std::size_t i = 0; i < padded_.inputs.size(); ++i) {
    if (padded_.inputs[i].form != InputForm::cache) continue;
    donated.push_back(i);
    const DType dtype = padded_.graph.inputs[i].dtype();
    if (!copiers_.contains(dtype)) copiers_[dtype] = make_copier(dtype);
  }
  program_ = std::make_shared<const Program>(padded_.graph, nullptr, std::move(donated));
}

Tensors PaddedProgram::run(const Tensors& inputs, std::int64_t length, const Run& run_program) {
  Tensors outputs = run_untaped(inputs, length, run_program);
  if (!is_grad_enabled()) return outputs;
  Tensors readings;
  std::ranges::transform(recomputation_.variables(), std::back_inserter(readings),
                         read_for_recomputation);
  recomputation_.record(inputs, readings, outputs);
  return outputs;
}

Tensors PaddedProgram::run_untaped(const Tensors& inputs, std::int64_t length,
                                   const Run& run_program) {
  const NoGrad no_grad;
  Tensors values;
  for (const auto& [form, source] : padded_.inputs) {
    const Type& type = padded_.graph.inputs[values.size()].node().type;
    switch (form) {
      case InputForm::given:
        values.push_back(inputs[source]);
        break;
      case InputForm::flat:
        values.push_back(flat_with_padding(inputs[source], type));
        break;
      case InputForm::cache:
        values.push_back(with_capacity(inputs[source], type, run_program));
        break;
      case InputForm::length:
        values.push_back(scalar_tensor(length, DType::int64));
    }
  }
  Tensors outputs = run_program(program_, std::move(values));
  outputs.resize(padded_.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto& [growth, is_cache] = padded_.outputs[i];
    if (!growth) continue;
    Shape shape = outputs[i].shape();
    shape[growth->axis] = growth->at(length);
    outputs[i] = is_cache ? offer_view(outputs[i], shape)
                          : slice(outputs[i], Shape(shape.size(), 0), shape).contiguous();
  }
  return outputs;
}

Tensor PaddedProgram::with_capacity(const Tensor& cache, const Type& padded,
                                    const Run& run_program) {
  const Strides strides = dense_strides(padded.shape);
  if (cache.device() == device_ && same_strides(cache.shape(), cache.strides(), strides)) {
    const std::scoped_lock lock(mutex_);
    const auto found = unclaimed_.find(cache.data());
    if (found != unclaimed_.end() && found->second.shape == cache.shape() &&
        found->second.capacity == padded.shape) {
      if (auto storage = unclaimed_.extract(found).mapped().storage.lock())
        return make_value(padded, device_, {std::move(storage), {strides}});
    }
  }
  const Tensor blank = allocate_tensor(padded.shape, padded.dtype, device_);
  return run_program(copiers_.at(padded.dtype), {blank, cache}).front();
}

Tensor PaddedProgram::offer_view(const Tensor& padded, const Shape& shape) {
  const Data& data = padded.node().data;
  // Older and newer views share these elements, so no other library may write them.
  rely_on(data);
  const std::scoped_lock lock(mutex_);
  if (unclaimed_.size() >= next_sweep_) {
    std::erase_if(unclaimed_, [](const auto& entry) { return entry.second.storage.expired(); });
    next_sweep_ = 2 * (unclaimed_.size() + 1);
  }
  unclaimed_[padded.data()] = {data.storage, shape, padded.shape()};
  return make_value({padded.dtype(), shape}, device_, data);
}

}  // namespace plait
