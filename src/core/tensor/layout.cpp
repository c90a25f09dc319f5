#include "core/tensor/layout.hpp"

#include <algorithm>
#include <numeric>

#include "core/support/fail.hpp"
#include "core/support/names.hpp"

namespace plait {

std::string to_string(const Shape& shape) {
  const auto spell = [](auto size) { return size == unknown_dim ? "?" : std::to_string(size); };
  return "[" + join_strings(shape, spell) + "]";
}

std::int64_t element_count(const Shape& shape) {
  if (shape.size() > most_tensor_axes)
    fail("a shape may have {} axes, not {}", most_tensor_axes, shape.size());
  std::int64_t count = 1;
  bool empty = false;
  bool unknown = false;
  for (const std::int64_t size : shape) {
    if (size < unknown_dim) fail("the shape {} has a negative size", to_string(shape));
    empty |= size == 0;
    unknown |= size == unknown_dim;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) ||
        count > most_tensor_elements) {
      fail("the shape {} has too many elements", to_string(shape));
    }
  }
  if (unknown) return unknown_dim;
  return empty ? 0 : count;
}

std::size_t byte_size(DType dtype, std::int64_t count) {
  return static_cast<std::size_t>((count * bit_width(dtype) + 7) >> 3);
}

int normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*size == 1 || (*size == unknown_dim && other != 1)) {
      *size = other;
    } else if (other != 1 && other != unknown_dim && other != *size) {
      fail("cannot broadcast {} with {}: {} and {} must be equal, or one of them 1", to_string(a),
           to_string(b), *size, other);
    }
    ++size;
  }
  return result;
}

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(std::size_t rank) {
  Order order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order order_of(const Shape& shape, const Strides& strides) {
  const auto moves = [&](int axis) { return shape[axis] > 1 && strides[axis] != 0; };
  Order order = row_major(shape.size());
  Order moving;
  std::ranges::copy_if(order, std::back_inserter(moving), moves);
  std::ranges::stable_sort(moving, std::greater{},
                           [&](int axis) { return std::abs(strides[axis]); });
  auto next = moving.begin();
  for (int& axis : order) {
    if (moves(axis)) axis = *next++;
  }
  return order;
}

Shape arranged_by(const Shape& values, const Order& order) {
  Shape arranged;
  for (const int axis : order) arranged.push_back(values[axis]);
  return arranged;
}

Strides dense_strides(const Shape& shape, const Order& order) {
  Strides strides(shape.size());
  std::int64_t step = 1;
  for (std::size_t i = shape.size(); i-- > 0;) {
    strides[order[i]] = step;
    step *= std::max<std::int64_t>(shape[order[i]], 1);
  }
  return strides;
}

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * std::max<std::int64_t>(shape[i], 1);
  }
  return strides;
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && a[i] != b[i]) return element_count(shape) == 0;
  }
  return true;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result(target.size(), 0);
  const std::size_t added = target.size() - shape.size();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) result[added + i] = strides[i];
  }
  return result;
}

std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides,
                                       const Shape& target) {
  Strides result = dense_strides(target);
  if (element_count(shape) <= 1) return result;
  // From the innermost axis out, the target's axes use up runs of evenly spaced elements.
  std::size_t next = shape.size();
  std::int64_t run = 1;
  std::int64_t step = 0;
  for (std::size_t i = target.size(); i-- > 0;) {
    if (target[i] == 1) continue;
    while (run % target[i] != 0) {
      const std::int64_t size = shape[--next];
      if (size == 1) continue;
      if (run == 1) step = strides[next];
      if (strides[next] != step * run) return std::nullopt;
      run *= size;
    }
    result[i] = step;
    step *= target[i];
    run /= target[i];
  }
  return result;
}

Reach reach_of(const Shape& shape, const Strides& strides) {
  Reach reach;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    std::int64_t& end = strides[i] < 0 ? reach.lowest : reach.highest;
    std::int64_t further = 0;
    if (__builtin_mul_overflow(std::max<std::int64_t>(shape[i] - 1, 0), strides[i], &further) ||
        __builtin_add_overflow(end, further, &end) || end < -most_tensor_elements ||
        end > most_tensor_elements) {
      fail("a stride of {} on axis {} of {} reaches beyond any memory", strides[i], i,
           to_string(shape));
    }
  }
  return reach;
}

}  // namespace plait
