// Makes the batch dynamic in a graph whose ops can be decomposed only for static sizes.
#include "formats/common/batch_samples.hpp"
#include "formats/onnx/export/graph_builder.hpp"
#include "ops/support.hpp"

namespace plait::onnx {
namespace {

bool same_field(const Field& a, const Field& b) {
  const auto equals_b = [&]<class T>(const T& setting) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return true;
    } else if constexpr (std::is_same_v<T, TensorSpec>) {
      return setting.dtype == std::get<T>(b.value).dtype;
    } else {
      return setting == std::get<T>(b.value);
    }
  };
  return a.name == b.name && a.value.index() == b.value.index() && std::visit(equals_b, a.value);
}

bool same_but_for_constants(const GraphBuilder& a, const GraphBuilder& b) {
  const auto same_step = [](const OnnxNode& x, const OnnxNode& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           std::ranges::equal(x.fields, y.fields, same_field);
  };
  return std::ranges::equal(a.steps, b.steps, same_step) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &Port::value, &Port::value);
}

class Opener {
 public:
  Opener(GraphBuilder first, std::size_t batched) : builder(std::move(first)) {
    builder.steps.clear();
    const OnnxValue shape = builder.add("Shape", {builder.inputs[batched].value});
    batch_ = builder.add("Gather", {shape, number(0)});
  }

  /// Adds nodes that compute the constant from the batch size. The last one gives the constant.
  void write(const Trend& trend, DType dtype) {
    OnnxValue x = batch_;
    if (trend.length) {
      const OnnxValue length = on_line(*trend.length, batch_);
      x = builder.add("Reshape", {builder.add("Range", {number(0), length, number(1)}),
                                  builder.list(trend.along)});
    }
    const OnnxValue y = on_line(trend.values, x);
    if (dtype != trend.values.slope.dtype()) builder.cast(y, dtype);
  }

  GraphBuilder builder;

 private:
  OnnxValue number(int n) { return builder.constant(scalar_tensor(n, DType::int64)); }

  OnnxValue on_line(const Line& line, OnnxValue x) {
    if (line.slope.dtype() != DType::int64) x = builder.cast(x, line.slope.dtype());
    return builder.add("Add", {builder.add("Mul", {x, builder.constant(line.slope)}),
                               builder.constant(line.start)});
  }

  OnnxValue batch_;
};

}  // namespace

std::optional<GraphBuilder> open_batch(const std::vector<GraphBuilder>& samples,
                                       std::size_t batched) {
  const GraphBuilder& first = samples.front();
  for (const GraphBuilder& sample : samples) {
    if (!same_but_for_constants(first, sample)) return std::nullopt;
  }
  Opener opener(first, batched);
  for (std::size_t i = 0; i < first.steps.size(); ++i) {
    const OnnxNode& step = first.steps[i];
    Tensors seen;
    if (step.op == "Constant") {
      for (const GraphBuilder& sample : samples) {
        seen.push_back(std::get<Tensor>(sample.steps[i].fields.front().value).to(Device()));
      }
    }
    if (std::ranges::all_of(seen, [&](const Tensor& x) { return same_elements(x, seen[0]); })) {
      opener.builder.steps.push_back(step);
    } else if (const std::optional<Trend> trend = trend_of(seen)) {
      opener.write(*trend, seen[0].dtype());
      opener.builder.steps.back().outputs = step.outputs;
    } else {
      return std::nullopt;
    }
  }
  opener.builder.prune();
  return std::move(opener.builder);
}

}  // namespace plait::onnx
