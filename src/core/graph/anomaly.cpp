#include "core/graph/anomaly.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/graph/op.hpp"
#include "core/support/names.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

thread_local bool detecting = false;
thread_local const Op* differentiated = nullptr;

struct Range {
  explicit Range(const Tensor& x) {
    for (const double value : x.to_vector<double>()) {
      has_nan |= std::isnan(value);
      has_infinity |= std::isinf(value);
      lowest = std::fmin(lowest, value);
      highest = std::fmax(highest, value);
    }
  }

  double lowest = std::numeric_limits<double>::quiet_NaN();
  double highest = lowest;
  bool has_nan = false;
  bool has_infinity = false;
};

}  // namespace

DetectAnomaly::DetectAnomaly(bool enabled) : outer_(std::exchange(detecting, enabled)) {}
DetectAnomaly::~DetectAnomaly() { detecting = outer_; }

BackwardScope::BackwardScope(const Op& op) : outer_(differentiated) {
  if (outer_ == nullptr) differentiated = &op;
}
BackwardScope::~BackwardScope() { differentiated = outer_; }

bool is_detecting_anomalies() { return detecting; }

void check_for_anomaly(const Tensor& result) {
  const Node& node = result.node();
  if (!is_floating(result.dtype()) || node.op->view != nullptr) return;
  const Range made(result);
  if (!made.has_nan && !made.has_infinity) return;
  const std::vector<Range> inputs(node.inputs.begin(), node.inputs.end());
  const bool new_nan = made.has_nan && std::ranges::none_of(inputs, &Range::has_nan);
  if (!new_nan && (!made.has_infinity || std::ranges::any_of(inputs, &Range::has_infinity))) return;

  const auto spell = [](const Range& input) {
    return fmt::format("[{:.6g}, {:.6g}]", input.lowest, input.highest);
  };
  fail("it made {}{}, from inputs in {}", new_nan ? "a NaN" : "an infinity",
       differentiated != nullptr ? fmt::format(" in the backward pass of {}", differentiated->name)
                                 : "",
       join_strings(inputs, spell, " and "));
}

}  // namespace plait
