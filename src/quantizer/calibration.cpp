#include "quantizer/calibration.hpp"

#include <algorithm>
#include <cmath>

#include "core/tensor/sequence.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait::quantizer {
namespace {

constexpr int code_steps = 255;
/// Eight for each code, so that a range can shrink to an eighth and still be judged.
constexpr int histogram_bins = 2048;

/// It includes zero, which padding must be able to represent.
struct Interval {
  double lowest;
  double highest;

  [[nodiscard]] double length() const { return highest - lowest; }
};

/// The squared error of rounding a histogram of `whole` to codes that span `part`.
double rounding_error(const std::vector<double>& counts, Interval whole, Interval part) {
  // Rounding errors are uniform within half a step.
  const double noise = std::pow(part.length() / code_steps, 2) / 12;
  double error = 0;
  for (int bin = 0; bin < histogram_bins; ++bin) {
    const double x = whole.lowest + ((bin + 0.5) * whole.length() / histogram_bins);
    const double clipped = x - std::clamp(x, part.lowest, part.highest);
    error += counts[bin] * (noise + (clipped * clipped));
  }
  return error;
}

CodeMap best_code_map(const std::vector<double>& counts, Interval whole) {
  constexpr int candidates = 32;
  constexpr int fewest_kept = candidates / 8;
  // Anything shorter is as good as zero.
  constexpr double least_length = 1e-12;
  Interval best = whole;
  double least_error = rounding_error(counts, whole, whole);
  for (double Interval::* const end : {&Interval::highest, &Interval::lowest}) {
    Interval trial = best;
    for (int kept = candidates - 1; kept >= fewest_kept; --kept) {
      trial.*end = whole.*end * kept / candidates;
      const double error = rounding_error(counts, whole, trial);
      if (error < least_error) std::tie(best, least_error) = std::pair(trial, error);
    }
  }
  const auto scale = static_cast<float>(std::max(best.length(), least_length) / code_steps);
  return {scale, std::nearbyint(-best.lowest / scale)};
}

}  // namespace

void Progress::each(std::string_view task, std::size_t count,
                    const std::function<void(std::size_t)>& body) {
  const bool is_drawn = is_shown_ && !task.empty();
  if (is_drawn) line_.start();
  for (std::size_t i = 0; i < count; ++i) {
    body(i);
    if (is_drawn)
      line_.draw(task, static_cast<std::int64_t>(i) + 1, static_cast<std::int64_t>(count));
  }
  if (is_drawn) line_.print(fmt::format("{}  {:.1f} s", task, line_.seconds()));
}

void Calibrator::run(std::string_view task, const Dag& graph, const Batches& batches,
                     const std::function<void(std::size_t, const Tensors&)>& use) {
  // Without its assignments, so that a model with state does not advance.
  const auto program = std::make_shared<const Program>(Dag{graph.inputs, graph.outputs});
  progress_.each(task, batches.size(), [&](std::size_t i) {
    Tensors outputs = engine_.run(program, batches[i], {device_});
    for (Tensor& x : outputs) x = x.to(Device());
    use(i, outputs);
  });
}

Tensors Calibrator::measure(std::string_view task, const Dag& graph, const Tensors& nodes,
                            const Batches& batches,
                            const std::function<Tensor(std::size_t, const Tensor&)>& probe,
                            Tensor (*combine)(const TensorLike&, const TensorLike&)) {
  NodeMap<std::vector<std::size_t>> places;
  for (std::size_t i = 0; i < nodes.size(); ++i) places[&nodes[i].node()].push_back(i);
  Tensors probes(nodes.size());
  // Each probe runs right after its node, whose memory is then free.
  rewrite(graph, [&](const Tensor& x, const Tensor& original) {
    const auto found = places.find(&original.node());
    if (found == places.end()) return Tensor();
    for (const std::size_t i : found->second) probes[i] = probe(i, x);
    return apply(identity_op, {x});
  });
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Trace for_inputs(Trace::Mode::evaluation);
    if (!probes[i].defined()) probes[i] = probe(i, nodes[i]);
  }
  Tensors totals;
  run(task, {graph.inputs, probes}, batches, [&](std::size_t batch, const Tensors& results) {
    if (batch == 0) totals = results;
    for (std::size_t i = 0; batch > 0 && i < totals.size(); ++i)
      totals[i] = combine(totals[i], results[i]);
  });
  return totals;
}

NodeMap<CodeMap> Calibrator::code_maps(const Dag& graph, const Activations& activations,
                                       const Batches& batches) {
  const Tensors& nodes = activations.measured();
  const Tensors extremes = measure(
      "finding ranges", graph, nodes, batches,
      [](std::size_t /*i*/, const Tensor& x) { return stack({-min(x), max(x)}); }, maximum);
  std::vector<Interval> intervals;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::vector<double> ends = extremes[i].to_vector<double>();
    if (!std::isfinite(ends[0] + ends[1])) {
      fail_at(nodes[i].node().origin.get(),
              "quantize_model: the calibration data makes an activation NaN or infinite");
    }
    intervals.push_back(
        {std::clamp(-ends[0], activations.floor_of(nodes[i]), 0.0), std::max(ends[1], 0.0)});
  }

  const auto histogram = [&](std::size_t i, const Tensor& x) {
    const Interval whole = intervals[i];
    const double density =
        histogram_bins / std::max<double>(whole.length(), std::numeric_limits<float>::epsilon());
    const Tensor values = reshape(x, {-1});
    const Tensor bins =
        astype(clip((values - whole.lowest) * density, 0, histogram_bins - 1), DType::int32);
    // Zeros, and what lies below the floor, have no error whatever the codes are.
    const Tensor counted = astype(logical_and(values != 0, values >= whole.lowest), DType::int32);
    return astype(scatter_add(zeros({histogram_bins}, {.dtype = DType::int32}), bins, counted),
                  DType::int64);
  };
  const Tensors counts = measure("counting values", graph, nodes, batches, histogram, add);
  NodeMap<CodeMap> maps;
  for (std::size_t i = 0; i < nodes.size(); ++i)
    maps[&nodes[i].node()] = best_code_map(counts[i].to_vector<double>(), intervals[i]);
  return maps;
}

}  // namespace plait::quantizer
