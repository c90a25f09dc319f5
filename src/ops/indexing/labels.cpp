// Checks of the elements of an argument.
#include <algorithm>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"

namespace plait {

void check_elements(const Tensor& x, const std::function<void(const Tensor&)>& check) {
  const auto on_host = [check](const Tensor& values) {
    // Reading the values back would stall a GPU, so there the kernels check indices instead.
    if (!values.is_gpu()) check(values);
  };
  Tensor source = read(x);
  const auto keeps_elements = [](const Tensor& y) {
    return is_op(y, reshape_op) || is_op(y, astype_op) || is_op(y, transfer_op);
  };
  while (keeps_elements(source)) source = Tensor(source.node().inputs[0]);
  if (source.node().has_data()) {
    on_host(source);
  } else if (Trace* trace = Trace::current()) {
    trace->require({source, on_host});
  }
}

void require_labels(std::string_view op, const Tensor& labels, std::int64_t classes,
                    std::optional<std::int64_t> ignored) {
  if (classes == unknown_dim) return;
  check_elements(labels, [=](const Tensor& values) {
    for (const std::int64_t label : values.to_vector<std::int64_t>()) {
      if ((label < 0 || label >= classes) && label != ignored) {
        fail("{}: the label {} is out of range; with {} classes, labels go from 0 to {}", op, label,
             classes, classes - 1);
      }
    }
  });
}

}  // namespace plait
