#include <algorithm>

#include "core/graph.hpp"
#include "core/variable.hpp"
#include "ops/records.hpp"

namespace plait {

void require_labels(std::string_view op, const Tensor& labels, std::int64_t classes,
                    std::optional<std::int64_t> ignored) {
  if (classes == unknown_dim) return;
  const auto check = [=](const Tensor& values) {
    // Reading them back would make a GPU wait. Its kernels report an index that is too large.
    if (values.is_gpu()) return;
    for (const std::int64_t label : values.to_vector<std::int64_t>()) {
      if ((label < 0 || label >= classes) && label != ignored) {
        fail("{}: the label {} is out of range; with {} classes, labels go from 0 to {}", op, label,
             classes, classes - 1);
      }
    }
  };
  Tensor source = read(labels);
  const auto keeps_elements = [](const Tensor& x) {
    return is_op(x, reshape_op) || is_op(x, astype_op) || is_op(x, transfer_op);
  };
  while (keeps_elements(source)) source = Tensor(source.node().inputs[0]);
  if (source.node().has_data()) {
    check(source);
  } else if (Trace* trace = Trace::current()) {
    trace->require({source, check});
  }
}

}  // namespace plait
