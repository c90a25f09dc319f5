// Subscripts, written as slices, reshapes and gathers, so that they can be traced and
// differentiated.
#include <algorithm>
#include <limits>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/control/deferred.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/indexing.hpp"

namespace plait {
namespace {

constexpr std::int64_t open_end = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t open_start = std::numeric_limits<std::int64_t>::min();

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw IndexError(fmt::format(message, std::forward<Args>(args)...));
}

const Tensor* mask_in(const Subscript::value_type& item) {
  const Tensor* mask = std::get_if<Tensor>(&item);
  return mask != nullptr && mask->dtype() == DType::bool_ ? mask : nullptr;
}

/// Reshapes x like `like`, keeping the rank known even where sizes are dynamic.
Tensor shaped_as(const Tensor& x, const Tensor& like) {
  Tensor y = reshape(x, shape_of(like));
  if (!is_ranked(y)) y.node().type = {y.dtype(), like.shape()};
  return y;
}

/// A parsed subscript: one slice of the input, the axes to drop, the axes to add, and the axes of
/// that view which index tensors select along.
class Selection {
 public:
  Selection(const Tensor& x, const Subscript& subscript) : x_(x) {
    int ellipsis_axes = x.ndim();
    for (const auto& item : subscript) {
      if (!std::holds_alternative<Ellipsis>(item) && !std::holds_alternative<NewAxis>(item)) {
        ellipsis_axes -= mask_in(item) != nullptr ? mask_in(item)->ndim() : 1;
      }
    }
    if (ellipsis_axes < 0) refuse("too many indices for {}", to_string(x.shape()));
    ellipsis_axes_ = ellipsis_axes;
    has_one_tensor_ = std::ranges::count_if(subscript, [](const auto& item) {
                        return std::holds_alternative<Tensor>(item);
                      }) == 1;

    // As in NumPy, an integer next to an index tensor is an advanced index too. The result's axes
    // stay in place only if all advanced indices are adjacent.
    int runs = 0;
    bool was_picking = false;
    for (const auto& item : subscript) {
      const bool picks =
          std::holds_alternative<Tensor>(item) || std::holds_alternative<std::int64_t>(item);
      runs += picks && !was_picking ? 1 : 0;
      was_picking = picks;
      std::visit([this](const auto& value) { add(value); }, item);
    }
    picks_are_adjacent_ = runs == 1;
  }

  [[nodiscard]] Tensor chosen() const {
    const Tensor view = basic_view();
    return picks_.empty() ? view : pick(view);
  }

  [[nodiscard]] Tensor write(Tensor value) const {
    const Tensor view = basic_view();
    const Tensor old = chosen();
    while (value.ndim() > old.ndim() && value.shape(0) == 1) value = squeeze(value, 0);
    value = broadcast_to(value, shape_of(old));
    if (mask_.defined() && picks_are_adjacent_) {
      value = spread(value, view);
    } else if (picks_.size() == 1 && picks_.front().ndim() == 1 && picks_are_adjacent_) {
      const auto axis = static_cast<int>(picked_axes_.front());
      const Shape others =
          join_shapes({axes_between(0, axis), axes_between(axis + 1, view.ndim())});
      const Tensor& picks = picks_.front();
      value =
          put_along_axis(view, others.empty() ? picks : expand_dims(picks, others), value, axis);
    } else if (!picks_.empty()) {
      const Tensor places =
          pick(shaped_as(arange(0, prod(shape_of(view)), 1, {.device = home_of(view)}), view));
      value = put_along_axis(flatten(view), flatten(places), flatten(value), 0);
    }
    return slice_scatter(x_, shaped_as(value, sliced()), starts_, stops_, {axes_, steps_});
  }

 private:
  /// The position in the view of the input's next axis.
  [[nodiscard]] std::int64_t position() const {
    return axis_ - std::ssize(dropped_) + std::ssize(added_);
  }

  void add(NewAxis /*item*/) { added_.push_back(position()); }

  void add(Ellipsis /*item*/) {
    if (!ellipsis_axes_) refuse("an index can have only one ...");
    axis_ += *std::exchange(ellipsis_axes_, std::nullopt);
  }

  void add(const Slice& range) {
    axes_.push_back(axis_++);
    starts_.push_back(range.start.value_or(range.step < 0 ? open_end : 0));
    stops_.push_back(range.stop.value_or(range.step < 0 ? open_start : open_end));
    steps_.push_back(range.step);
  }

  void check(std::int64_t index) const {
    const std::int64_t size = x_.shape(axis_);
    if (size != unknown_dim && (index >= size || index < -size)) {
      refuse("index {} is out of range for axis {} of {}", index, axis_, to_string(x_.shape()));
    }
  }

  void add(std::int64_t index) {
    check(index);
    dropped_.push_back(axis_);
    add(Slice{index, index == -1 || index == open_end ? open_end : index + 1});
  }

  void add(const Tensor& indices) {
    if (indices.dtype() == DType::bool_) return add_mask(read(indices));
    if (!is_integer(indices.dtype()))
      refuse("indices must be integers or bools, not {}", to_string(indices.dtype()));
    if (indices.node().has_data() && !indices.is_gpu()) {
      for (const std::int64_t index : indices.to_vector<std::int64_t>()) check(index);
    }
    picked_axes_.push_back(position());
    picks_.push_back(indices.to(x_.device()));
    ++axis_;
  }

  void add_mask(const Tensor& mask) {
    if (mask.ndim() == 0) {
      picked_axes_.push_back(position());
      add(newaxis);
      picks_.push_back(zeros(mask.item<bool>() ? 1 : 0, {DType::int64, x_.device()}));
      return;
    }
    if (!std::equal(mask.shape().begin(), mask.shape().end(), x_.shape().begin() + axis_,
                    sizes_fit)) {
      refuse("a mask of {} does not fit {} from axis {} on", to_string(mask.shape()),
             to_string(x_.shape()), axis_);
    }
    for (int i = 0; i < mask.ndim(); ++i, ++axis_) picked_axes_.push_back(position());
    const Tensor here = mask.to(x_.device());
    // Flattening would hide a mismatch of sizes that are not known yet.
    const Shape covered(x_.shape().begin() + axis_ - mask.ndim(), x_.shape().begin() + axis_);
    if (has_one_tensor_ && has_static_shape(mask) && covered == mask.shape()) mask_ = here;
    std::ranges::copy(nonzero(mask_.defined() ? flatten(here) : here), std::back_inserter(picks_));
  }

  /// The view, with the values where the mask is true. A count of the true elements up to each one
  /// says which value it takes.
  [[nodiscard]] Tensor spread(const Tensor& values, const Tensor& view) const {
    const auto axis = static_cast<int>(picked_axes_.front());
    const int later = view.ndim() - axis - mask_.ndim();
    Shape one_before(2 * static_cast<std::size_t>(later + 1), 0);
    one_before.end()[-2] = 1;
    const Tensor counts = reshape(cumulative_sum(flatten(mask_)), mask_.shape());
    return where(reshape(mask_, join_shapes({mask_.shape(), Shape(later, 1)})),
                 take(pad(values, one_before), counts, axis), view);
  }

  [[nodiscard]] Tensor sliced() const {
    return axes_.empty() ? read(x_) : slice(x_, starts_, stops_, {axes_, steps_});
  }

  [[nodiscard]] Tensor basic_view() const {
    const Tensor part = dropped_.empty() ? sliced() : squeeze(sliced(), dropped_);
    return added_.empty() ? part : expand_dims(part, added_);
  }

  /// Flattens the indexed axes into one, and gathers along it with one combined index.
  [[nodiscard]] Tensor pick(const Tensor& view) const {
    const int place = picks_are_adjacent_ ? static_cast<int>(picked_axes_.front()) : 0;
    Shape order = axes_between(0, view.ndim());
    std::erase_if(order,
                  [this](std::int64_t axis) { return std::ranges::count(picked_axes_, axis) > 0; });
    order.insert(order.begin() + place, picked_axes_.begin(), picked_axes_.end());
    const Tensor gathered = permute_dims(view, order);
    if (picked_axes_.size() == 1) return take(gathered, picks_.front(), place);
    const Tensor merged =
        flatten(gathered, place, place + static_cast<int>(picked_axes_.size()) - 1);
    if (mask_.defined()) return take(merged, picks_.front(), place);

    Tensor numbers = scalar_tensor(0, DType::int64);
    for (std::size_t i = 0; i < picks_.size(); ++i) {
      const Tensor size = take(shape_of(gathered), scalar_tensor(place + i, DType::int64));
      // Gathering from arange() checks each index against the size of its own axis.
      numbers = numbers * size + take(arange(0, size, 1, {.device = home_of(view)}), picks_[i]);
    }
    return take(merged, numbers, place);
  }

  Tensor x_;
  int axis_ = 0;
  /// How many axes an ellipsis covers. Empty once an ellipsis has been seen.
  std::optional<int> ellipsis_axes_;
  Shape axes_, steps_, dropped_, added_, picked_axes_;
  std::vector<TensorLike> starts_, stops_;
  Tensors picks_;
  bool picks_are_adjacent_ = false;
  bool has_one_tensor_ = false;
  /// Defined if that tensor is a mask of known sizes. Then one pick serves all of the mask's axes.
  Tensor mask_;
};

bool has_ranks(const Tensor& x, const Subscript& subscript) {
  return is_ranked(x) && std::ranges::all_of(subscript, [](const auto& item) {
           return mask_in(item) == nullptr || mask_in(item)->node().type.ranked;
         });
}

/// The subscript with `change` applied to each tensor in it.
Subscript with_tensors(Subscript subscript, const std::function<Tensor(const Tensor&)>& change) {
  for (auto& item : subscript) {
    if (auto* indices = std::get_if<Tensor>(&item)) *indices = change(*indices);
    auto* range = std::get_if<Slice>(&item);
    if (range == nullptr) continue;
    for (std::optional<TensorLike>* bound : {&range->start, &range->stop}) {
      if (*bound && !(*bound)->number()) *bound = change((*bound)->tensor());
    }
  }
  return subscript;
}

/// Defers `use` until the ranks of the operands are known.
Tensor deferred_subscript(
    std::string_view op, const Tensor& x, const Subscript& subscript, const Tensor& value,
    const std::function<Tensor(const Tensor&, const Subscript&, const Tensor&)>& use) {
  Tensors operands{x, value};
  const Subscript emptied = with_tensors(subscript, [&](const Tensor& part) {
    operands.push_back(part);
    return Tensor();
  });
  return defer(
             op, operands, {{x.dtype(), {}, false}},
             [=](const Tensors& sized) -> Tensors {
               auto next = sized.begin() + 2;
               return {use(sized[0], with_tensors(emptied, [&](const Tensor&) { return *next++; }),
                           sized[1])};
             })
      .front();
}

}  // namespace

Tensor index(const Tensor& x, const Subscript& subscript) {
  const auto select = [](const Tensor& y, const Subscript& whole, const Tensor&) {
    return Selection(y, whole).chosen();
  };
  return has_ranks(x, subscript) ? Selection(x, subscript).chosen()
                                 : deferred_subscript("index", x, subscript, {}, select);
}

Tensor index_put(const Tensor& x, const Subscript& subscript, const TensorLike& value) {
  const Tensor filling = as_tensor(value, x.dtype()).to(x.device());
  if (!has_ranks(x, subscript) || !is_ranked(filling))
    return deferred_subscript("index_put", x, subscript, filling, index_put);
  const Tensor* mask = subscript.size() == 1 ? mask_in(subscript.front()) : nullptr;
  if (mask != nullptr && filling.ndim() == 0 && mask->ndim() <= x.ndim() &&
      std::equal(mask->shape().begin(), mask->shape().end(), x.shape().begin(), sizes_fit)) {
    return where(expand_dims(mask->to(x.device()), axes_between(mask->ndim(), x.ndim())), filling,
                 x);
  }
  return Selection(x, subscript).write(filling);
}

}  // namespace plait
