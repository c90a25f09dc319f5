#include "formats/torch/memory.hpp"

#include <ranges>

#include "formats/common/open_sizes.hpp"
#include "plait/autograd.hpp"

namespace plait::torch {

Memory::Place Memory::allocate(Tensor value) {
  Entry& entry = entries_.emplace_back(Entry{{std::move(value)}});
  entry.root = &entry;
  return {&entry};
}

Memory::Place Memory::allocate_alias(Tensor value, const std::vector<Place>& bases,
                                     const std::string& op) {
  const Place place = allocate(std::move(value));
  place.entry->node.op = op;
  for (const Place& base : bases)
    place.entry->aliased.emplace_back(base.entry->root, base.entry->root->version);
  return place;
}

void Memory::fail_untracked(const Entry& alias) {
  fail("a write to memory that the result of {} shares is not supported; clone that result",
       alias.node.op);
}

std::vector<Memory::Place> Memory::view(Place base, const Rule& rule, Node node) {
  Entry* root = base.entry->root;
  Entry& entry = entries_.emplace_back(Entry{evaluate(rule.meaning, node), root, root->version,
                                             base, &rule, std::move(node), is_grad_enabled()});
  std::vector<Place> places;
  places.reserve(entry.values.size());
  for (std::size_t i = 0; i < entry.values.size(); ++i) places.push_back({&entry, i});
  return places;
}

Tensor Memory::read(Place place) {
  for (const auto& [base, version] : place.entry->root->aliased) {
    if (base->version != version) fail_untracked(*place.entry->root);
  }
  std::vector<Entry*> stale;
  for (Entry* entry = place.entry; entry->version != entry->root->version;
       entry = entry->base.entry)
    stale.push_back(entry);
  for (Entry* entry : std::views::reverse(stale)) {
    entry->node.arguments.front().value = entry->base.entry->values[entry->base.index];
    const GradMode as_taken(entry->has_gradient);
    const auto refresh = entry->rule->view.refresh;
    entry->values = refresh != nullptr ? refresh(entry->node, entry->values)
                                       : evaluate(entry->rule->meaning, entry->node);
    entry->version = entry->root->version;
  }
  return place.entry->values[place.index];
}

void Memory::write(Place place, Tensor value) {
  if (!place.entry->root->aliased.empty()) fail_untracked(*place.entry->root);
  read(place);
  const std::uint64_t version = place.entry->root->version + 1;
  for (;; place = place.entry->base) {
    Entry& entry = *place.entry;
    Tensor& slot = entry.values[place.index];
    value = with_shape(value.astype(slot.dtype()), slot.shape());
    slot = is_grad_enabled() ? value : overwritten(slot, value);
    entry.version = version;
    if (entry.rule == nullptr) return;
    entry.node.arguments.front().value = entry.base.entry->values[entry.base.index];
    value = entry.rule->view.write_back(entry.node, entry.values);
  }
}

Tensor overwritten(const Tensor& old, const Tensor& value) {
  const plait::Node& node = old.node();
  const bool has_no_gradient = !is_floating(old.dtype()) || node.has_data() || node.blocks_grad ||
                               (node.is_reading() && !node.requires_grad);
  if (same_node(old, value)) return old;
  if (has_no_gradient) return value.detach();
  const GradMode linked(true);
  return value.detach() - where(isfinite(old), old.detach() - old, 0);
}

}  // namespace plait::torch
