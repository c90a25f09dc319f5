// Opens the batch of a graph whose ops have a definition only for known sizes.
#include "formats/batch_samples.hpp"
#include "formats/onnx/export/draft.hpp"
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

bool same_but_for_constants(const Draft& a, const Draft& b) {
  const auto same_step = [](const Step& x, const Step& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           std::ranges::equal(x.fields, y.fields, same_field);
  };
  return std::ranges::equal(a.steps, b.steps, same_step) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &Port::value, &Port::value);
}

class Opener {
 public:
  Opener(Draft first, std::size_t batched) : draft(std::move(first)) {
    draft.steps.clear();
    const Value shape = draft.add("Shape", {draft.inputs[batched].value});
    batch_ = draft.add("Gather", {shape, number(0)});
  }

  /// Its last step gives the constant.
  void write(const Trend& trend, DType dtype) {
    Value x = batch_;
    if (trend.length) {
      const Value length = on_line(*trend.length, batch_);
      x = draft.add("Reshape",
                    {draft.add("Range", {number(0), length, number(1)}), draft.list(trend.along)});
    }
    const Value y = on_line(trend.values, x);
    if (dtype != trend.values.slope.dtype()) draft.cast(y, dtype);
  }

  Draft draft;

 private:
  Value number(int n) { return draft.constant(scalar_tensor(n, DType::int64)); }

  Value on_line(const Line& line, Value x) {
    if (line.slope.dtype() != DType::int64) x = draft.cast(x, line.slope.dtype());
    return draft.add(
        "Add", {draft.add("Mul", {x, draft.constant(line.slope)}), draft.constant(line.start)});
  }

  Value batch_;
};

}  // namespace

std::optional<Draft> open_batch(const std::vector<Draft>& samples, std::size_t batched) {
  const Draft& first = samples.front();
  for (const Draft& sample : samples) {
    if (!same_but_for_constants(first, sample)) return std::nullopt;
  }
  Opener opener(first, batched);
  for (std::size_t i = 0; i < first.steps.size(); ++i) {
    const Step& step = first.steps[i];
    Tensors seen;
    if (step.op == "Constant") {
      for (const Draft& sample : samples) {
        seen.push_back(std::get<Tensor>(sample.steps[i].fields.front().value).to(Device()));
      }
    }
    if (std::ranges::all_of(seen, [&](const Tensor& x) { return same_elements(x, seen[0]); })) {
      opener.draft.steps.push_back(step);
    } else if (const std::optional<Trend> trend = trend_of(seen)) {
      opener.write(*trend, seen[0].dtype());
      opener.draft.steps.back().outputs = step.outputs;
    } else {
      return std::nullopt;
    }
  }
  opener.draft.prune();
  return std::move(opener.draft);
}

}  // namespace plait::onnx
