// Makes the batch dynamic in a graph whose ops can be decomposed only for static sizes.
#include "formats/common/batch_samples.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/onnx/export/graph_builder.hpp"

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
  const auto is_same = [](const OnnxNode& x, const OnnxNode& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           std::ranges::equal(x.fields, y.fields, same_field);
  };
  return std::ranges::equal(a.nodes, b.nodes, is_same) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &Port::value, &Port::value);
}

/// Adds nodes that compute a constant from the batch size. The last one gives the constant.
void add_trend(GraphBuilder& builder, const Trend& trend, DType dtype, OnnxValue batch) {
  const auto number = [&](int n) { return builder.constant(int64_tensor(n)); };
  const auto on_line = [&](const Line& line, OnnxValue x) {
    if (line.slope.dtype() != DType::int64) x = builder.cast(x, line.slope.dtype());
    return builder.add("Add", {builder.add("Mul", {x, builder.constant(line.slope)}),
                               builder.constant(line.start)});
  };
  OnnxValue x = batch;
  if (trend.length) {
    const OnnxValue length = on_line(*trend.length, batch);
    x = builder.add("Reshape", {builder.add("Range", {number(0), length, number(1)}),
                                builder.list(trend.along)});
  }
  const OnnxValue y = on_line(trend.values, x);
  if (dtype != trend.values.slope.dtype()) builder.cast(y, dtype);
}

}  // namespace

std::optional<GraphBuilder> open_batch(const std::vector<GraphBuilder>& samples,
                                       std::size_t batched) {
  const GraphBuilder& first = samples.front();
  for (const GraphBuilder& sample : samples) {
    if (!same_but_for_constants(first, sample)) return std::nullopt;
  }
  GraphBuilder builder = first;
  builder.nodes.clear();
  const OnnxValue shape = builder.add("Shape", {builder.inputs[batched].value});
  const OnnxValue batch = builder.add("Gather", {shape, builder.constant(int64_tensor(0))});
  for (std::size_t i = 0; i < first.nodes.size(); ++i) {
    const OnnxNode& node = first.nodes[i];
    Tensors seen;
    if (node.op == "Constant") {
      for (const GraphBuilder& sample : samples) {
        seen.push_back(std::get<Tensor>(sample.nodes[i].fields.front().value).to(Device()));
      }
    }
    if (std::ranges::all_of(seen, [&](const Tensor& x) { return same_elements(x, seen[0]); })) {
      builder.nodes.push_back(node);
    } else if (const std::optional<Trend> trend = trend_of(seen)) {
      add_trend(builder, *trend, seen[0].dtype(), batch);
      builder.nodes.back().outputs = node.outputs;
    } else {
      return std::nullopt;
    }
  }
  builder.prune();
  return builder;
}

}  // namespace plait::onnx
