// Opens the batch of a graph whose ops have a definition only for known sizes.
//
// The graph is written for three sizes of the batch. The drafts must be the same but for their
// constants. Two of them give each constant as a linear function of the size, and the third must
// bear that out.
#include "formats/onnx/export/draft.hpp"
#include "ops/narrowing.hpp"
#include "ops/support.hpp"

namespace plait::onnx {
namespace {

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  const Tensor x = unpacked(a);
  const Tensor y = unpacked(b);
  return all(logical_or(x == y, logical_and(isnan(x), isnan(y)))).item<bool>();
}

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
  Opener(const std::vector<Sample>& samples, std::size_t batched)
      : draft(samples.front().draft), samples_(samples) {
    draft.steps.clear();
    const Value shape = draft.add("Shape", {draft.inputs[batched].value});
    batch_ = draft.add("Gather", {shape, draft.constant(scalar_tensor(0, DType::int64))});
  }

  /// What gives each of `seen` for the batch of its sample, or no value.
  Value explain(const Tensors& seen) {
    const auto is_like_first = [&](const Tensor& x) { return x.shape() == seen[0].shape(); };
    return std::ranges::all_of(seen, is_like_first) ? linear(seen) : progression(seen);
  }

  Draft draft;

 private:
  static DType wide(DType dtype) { return is_floating(dtype) ? DType::float64 : DType::int64; }

  /// start + slope · `x`, in `dtype`.
  Value line(const Tensor& start, const Tensor& slope, Value x, DType dtype) {
    if (slope.dtype() != DType::int64) x = draft.cast(x, slope.dtype());
    const Value y =
        draft.add("Add", {draft.add("Mul", {x, draft.constant(slope)}), draft.constant(start)});
    return dtype == slope.dtype() ? y : draft.cast(y, dtype);
  }

  Value linear(const Tensors& seen) {
    const DType dtype = seen[0].dtype();
    const Tensor first = astype(seen[0], wide(dtype));
    const Tensor rise = where(seen[0] == seen[1], 0, astype(seen[1], wide(dtype)) - first);
    const Tensor slope = trunc_divide(rise, samples_[1].batch - samples_[0].batch);
    const Tensor start = first - (slope * samples_[0].batch);
    for (std::size_t i = 0; i < seen.size(); ++i) {
      if (!same_elements(astype(start + (slope * samples_[i].batch), dtype), seen[i])) return {};
    }
    return line(start, slope, batch_, dtype);
  }

  /// For a constant that has an axis as long as the batch makes it, and that repeats or counts
  /// along that axis.
  Value progression(const Tensors& seen) {
    const DType dtype = seen[0].dtype();
    const Shape& shape = seen[0].shape();
    const auto axis =
        static_cast<int>(std::ranges::mismatch(shape, seen[2].shape()).in1 - shape.begin());
    if (axis == seen[0].ndim() || shape[axis] < 2) return {};
    const auto item = [&](int i) { return slice(seen[0], i, i + 1, {.axes = axis}); };
    const Tensor start = astype(item(0), wide(dtype));
    const Tensor slope = where(item(0) == item(1), 0, astype(item(1), wide(dtype)) - start);
    Tensors lengths;
    for (const Tensor& x : seen) {
      if (x.ndim() != seen[0].ndim()) return {};
      if (!same_elements(astype(start + (slope * positions_along(x, axis)), dtype), x)) return {};
      lengths.push_back(scalar_tensor(x.shape(axis), DType::int64));
    }
    const Value length = linear(lengths);
    if (!length) return {};
    const auto number = [&](int n) { return draft.constant(scalar_tensor(n, DType::int64)); };
    Shape along(shape.size(), 1);
    along[axis] = -1;
    const Value positions = draft.add("Range", {number(0), length, number(1)});
    return line(start, slope, draft.add("Reshape", {positions, draft.list(along)}), dtype);
  }

  const std::vector<Sample>& samples_;
  Value batch_;
};

}  // namespace

std::optional<Draft> open_batch(const std::vector<Sample>& samples, std::size_t batched) {
  const Draft& first = samples.front().draft;
  for (const Sample& sample : samples) {
    if (!same_but_for_constants(first, sample.draft)) return std::nullopt;
  }
  Opener opener(samples, batched);
  for (std::size_t i = 0; i < first.steps.size(); ++i) {
    const Step& step = first.steps[i];
    Tensors seen;
    if (step.op == "Constant") {
      for (const Sample& sample : samples) {
        seen.push_back(std::get<Tensor>(sample.draft.steps[i].fields.front().value).to(Device()));
      }
    }
    if (std::ranges::all_of(seen, [&](const Tensor& x) { return same_elements(x, seen[0]); })) {
      opener.draft.steps.push_back(step);
    } else if (opener.explain(seen)) {
      opener.draft.steps.back().outputs = step.outputs;
    } else {
      return std::nullopt;
    }
  }
  opener.draft.prune();
  return std::move(opener.draft);
}

}  // namespace plait::onnx
