// Checks of indices, labels and other elements: on the host, or in a Plan on any device.
#pragma once

#include <functional>

#include "core/graph/op.hpp"

namespace plait {

/// Calls `check` with the elements of x, in some shape and dtype, if they are on the CPU. For an
/// argument of a compiled function, that happens at each call, before anything is assigned.
/// Returns true if x is such an argument, so that its graph never runs on unchecked elements.
bool check_elements(const Tensor& x, const std::function<void(const Tensor&)>& check);

/// Throws, through check_elements(), unless each label is a class or is `ignored`. `op` must be a
/// string literal. Returns what check_elements() does.
bool require_labels(std::string_view op, const Tensor& labels, std::int64_t classes,
                    std::optional<std::int64_t> ignored = {});

/// take() along the first axis, where a negative index is out of range.
Tensor take_rows(const Tensor& table, const Tensor& indices);

/// The indices as int64. Computing the result throws unless each is in [0, count).
Tensor checked_indices(const Tensor& indices, std::int64_t count);

/// For a call of take() or take_along_axis(): whether a negative index counts from the end.
bool wraps_indices(const Call& call);

}  // namespace plait
