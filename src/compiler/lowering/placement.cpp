#include "compiler/lowering/placement.hpp"

#include <limits>
#include <ranges>

#include "ops/records.hpp"

namespace plait {
namespace {

bool is_partial_write(const Tensor& x) {
  return is_op(x, slice_scatter_op) || is_op(x, unchecked_put_op);
}

}  // namespace

Placement::Placement(const Dag& graph, const std::vector<Group>& groups, PlanBuilder& builder,
                     bool row_major_outputs)
    : builder_(builder) {
  for (const Tensor& x : graph.outputs) outputs_.insert(&x.node());
  if (row_major_outputs) find_row_major(groups);
  for (const Update& update : graph.updates) {
    if (update.value.defined()) assigned_to_.emplace(&update.value.node(), update.variable);
  }
  for (const Group& group : groups) {
    for (const Tensor& x : group.nodes) {
      if (is_op(x, reshape_op)) reshaped_to_.emplace(&input_of(x, 0).node(), x);
      if (is_op(x, concat_op) && !assigned_to_.contains(&x.node())) {
        for (const Part& part : parts_of(x)) parts_.emplace(&part.value.node(), part);
      }
      if (x.node().op->view != nullptr) viewed_owners_.emplace(&x.node(), owner_of(input_of(x, 0)));
      for (const Tensor& input : x.node().inputs) {
        note_read(input, group.root().node().id + (may_overwrite(group, x, input) ? 0 : 1));
        ++readers_[&input.node()];
      }
    }
  }
  for (const Tensor& root : graph.roots())
    note_read(root, std::numeric_limits<std::uint64_t>::max());
}

Tensor Placement::variable_of(const Tensor& x) const {
  const auto assigned = assigned_to_.find(&x.node());
  return assigned != assigned_to_.end() ? assigned->second : Tensor();
}

bool Placement::is_free(const Tensor& owner, std::uint64_t time) const {
  const auto found = free_from_.find(&owner.node());
  return found == free_from_.end() || found->second <= time;
}

void Placement::find_row_major(const std::vector<Group>& groups) {
  row_major_ = outputs_;
  for (const Group& group : std::views::reverse(groups)) {
    if (!row_major_.contains(&group.root().node())) continue;
    for (const Tensor& x : group.nodes) {
      if (is_op(x, gather_op) && input_of(x, 0).size() < x.size())
        row_major_.insert(&input_of(x, 0).node());
    }
  }
}

std::vector<Placement::Part> Placement::parts_of(const Tensor& x) {
  if (is_op(x, pad_op)) return {Part{x, input_of(x, 0)}};
  const int axis = Call(x).axis();
  std::vector<Part> parts;
  for (std::int64_t start = 0; const Tensor& value : x.node().inputs) {
    parts.push_back({x, value, start});
    start += value.shape(axis);
  }
  return parts;
}

bool Placement::may_overwrite(const Group& group, const Tensor& x, const Tensor& input) const {
  if (is_partial_write(x))
    return &input == x.node().inputs.data() && (input.node().is_reading() || is_reusable(input));
  return input.node().is_reading() && x.node().op->is_scalar() && group.reduced.empty() &&
         input.size() == element_count(group.extent);
}

bool Placement::is_reusable(const Tensor& x) const {
  return is_partial_write(x) || builder_.is_donated(x);
}

const Node* Placement::owner_of(const Tensor& x) const {
  if (x.node().is_reading()) return &x.node().source.node();
  if (is_reusable(x)) return &x.node();
  const auto found = viewed_owners_.find(&x.node());
  return found != viewed_owners_.end() ? found->second : nullptr;
}

void Placement::note_read(const Tensor& x, std::uint64_t time) {
  const Node* const owner = owner_of(x);
  if (owner == nullptr) return;
  std::uint64_t& free_from = free_from_[owner];
  free_from = std::max(free_from, time);
}

Operand Placement::result_of(const Tensor& x, Order preferred, std::optional<std::uint64_t> time) {
  const Node* node = &x.node();
  const Tensor variable = variable_of(x);
  if (variable.defined() && is_free(variable, time.value_or(node->id)))
    return builder_.variable(variable);
  const auto reshaped = reshaped_to_.find(node);
  if (row_major_.contains(node) || (reshaped != reshaped_to_.end() &&
                                    !reshape_strides(x.shape(), dense_strides(x.shape(), preferred),
                                                     reshaped->second.shape()))) {
    preferred = row_major(x.ndim());
  }
  const bool escapes = outputs_.contains(node) || variable.defined();
  return builder_.temporary(x.shape(), escapes ? x.dtype() : builder_.storage_dtype(x), preferred);
}

Operand Placement::region_of(const Part& part, const Operand& whole) {
  const Call call(part.whole);
  Layout layout = layout_of_part(call, 0, whole.layout);
  if (part.start > 0) layout.offset += part.start * layout.strides[call.axis()];
  return {whole.buffer, whole.dtype, part.value.shape(), std::move(layout)};
}

const Placement::Part* Placement::as_part(const Tensor& x, bool converts) const {
  const Node* node = &x.node();
  const auto found = parts_.find(node);
  const bool needs_its_own =
      outputs_.contains(node) || assigned_to_.contains(node) || reshaped_to_.contains(node);
  if (found == parts_.end() || needs_its_own) return nullptr;
  const Part& part = found->second;
  return converts || builder_.storage_dtype(part.whole) == builder_.storage_dtype(x) ? &part
                                                                                     : nullptr;
}

Operand Placement::joined(const Tensor& x, const Order& preferred) {
  Tensors chain{x};
  while (!joined_.contains(&chain.back().node()) && as_part(chain.back()) != nullptr)
    chain.push_back(as_part(chain.back())->whole);
  const auto [outermost, is_new] = joined_.try_emplace(&chain.back().node());
  if (is_new) outermost->second = result_of(chain.back(), preferred);
  Operand place = outermost->second;
  for (chain.pop_back(); !chain.empty(); chain.pop_back())
    place = joined_[&chain.back().node()] = region_of(*as_part(chain.back()), place);
  return place;
}

std::optional<Operand> Placement::destination_of(const Tensor& x, const Order& preferred) {
  if (const Part* part = as_part(x)) return region_of(*part, joined(part->whole, preferred));
  const Tensor variable = variable_of(x);
  if (!variable.defined() || !is_free(variable, x.node().id - 1)) return std::nullopt;
  return builder_.variable(variable);
}

std::optional<Operand> Placement::place_in_concat(const Tensor& x, const Order& order) {
  constexpr std::int64_t shortest_run = 8;
  // A stack reshapes its parts.
  const auto reshaped = reshaped_to_.find(&x.node());
  const bool is_stacked = reshaped != reshaped_to_.end() && order == row_major(x.ndim()) &&
                          !outputs_.contains(&x.node()) && !assigned_to_.contains(&x.node());
  const Tensor& value = is_stacked ? reshaped->second : x;
  // No other reader may get a value that is rounded for the concat.
  const bool is_private = readers_[&x.node()] == 1 && readers_[&value.node()] == 1;
  const Part* const part = as_part(value, is_private);
  if (part == nullptr ||
      (!is_private && builder_.storage_dtype(value) != builder_.storage_dtype(x)))
    return std::nullopt;
  const Order own = is_stacked ? row_major(value.ndim()) : order;
  const int axis = Call(part->whole).axis();
  if (dense_strides(value.shape(), own)[axis] * value.shape(axis) < shortest_run)
    return std::nullopt;

  const Operand place = region_of(*part, joined(part->whole, own));
  const std::optional strides = reshape_strides(place.shape, place.layout.strides, x.shape());
  if (!strides || !same_strides(x.shape(), dense_strides(x.shape(), order),
                                dense_strides(x.shape(), order_of(x.shape(), *strides))))
    return std::nullopt;
  return Operand{place.buffer, place.dtype, x.shape(), {*strides, place.layout.offset}};
}

}  // namespace plait
