#include "ops/indexing/checks.hpp"

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/records.hpp"

namespace plait {

bool check_elements(const Tensor& x, const std::function<void(const Tensor&)>& check) {
  const auto on_host = [check](const Tensor& values) {
    // Reading the values back would stall a GPU, so there the kernels check indices instead.
    if (!values.is_gpu()) check(values);
  };
  Tensor source = read(x);
  const auto keeps_elements = [](const Tensor& y) {
    return is_op(y, reshape_op) || is_op(y, astype_op) || is_op(y, transfer_op);
  };
  // A cast to anything but int64 could change an index after the check has passed it.
  bool is_exact = true;
  for (; keeps_elements(source); source = Tensor(source.node().inputs[0]))
    is_exact &= !is_op(source, astype_op) || source.dtype() == DType::int64;
  const Node& node = source.node();
  Trace* const trace = Trace::current();
  if (node.has_data()) on_host(source);
  if (node.has_data() || trace == nullptr) return false;
  trace->require({source, on_host});
  // Only compile() checks requirements, and only those on its arguments.
  const bool is_argument = trace->mode() == Trace::Mode::modules && node.op == nullptr &&
                           !node.is_reading() && node.type.is_static();
  return is_argument && is_exact && !source.is_gpu();
}

bool require_labels(std::string_view op, const Tensor& labels, std::int64_t classes,
                    std::optional<std::int64_t> ignored) {
  if (classes == unknown_dim) return false;
  return check_elements(labels, [=](const Tensor& values) {
    for (const std::int64_t label : values.to_vector<std::int64_t>()) {
      if ((label < 0 || label >= classes) && label != ignored) {
        fail("{}: the label {} is out of range; with {} classes, labels go from 0 to {}", op, label,
             classes, classes - 1);
      }
    }
  });
}

}  // namespace plait
