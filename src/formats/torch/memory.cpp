#include "formats/torch/memory.hpp"

#include <ranges>

#include "formats/open_sizes.hpp"

namespace plait::torch {

Memory::Place Memory::allocate(Tensor value) {
  Entry& entry = entries_.emplace_back(Entry{{std::move(value)}});
  entry.root = &entry;
  return {&entry};
}

std::vector<Memory::Place> Memory::view(Place base, const Rule& rule, Node node) {
  Entry* root = base.entry->root;
  Entry& entry = entries_.emplace_back(
      Entry{evaluate(rule.meaning, node), root, root->version, base, &rule, std::move(node)});
  std::vector<Place> places;
  places.reserve(entry.values.size());
  for (std::size_t i = 0; i < entry.values.size(); ++i) places.push_back({&entry, i});
  return places;
}

Tensor Memory::read(Place place) {
  std::vector<Entry*> stale;
  for (Entry* entry = place.entry; entry->version != entry->root->version;
       entry = entry->base.entry)
    stale.push_back(entry);
  for (Entry* entry : std::views::reverse(stale)) {
    entry->node.arguments.front().value = entry->base.entry->values[entry->base.index];
    entry->values = evaluate(entry->rule->meaning, entry->node);
    entry->version = entry->root->version;
  }
  return place.entry->values[place.index];
}

void Memory::write(Place place, Tensor value) {
  read(place);
  const std::uint64_t version = place.entry->root->version + 1;
  for (;; place = place.entry->base) {
    Entry& entry = *place.entry;
    Tensor& slot = entry.values[place.index];
    slot = with_shape(value.astype(slot.dtype()), slot.shape());
    entry.version = version;
    if (entry.rule == nullptr) return;
    entry.node.arguments.front().value = entry.base.entry->values[entry.base.index];
    value = entry.rule->view.write_back(entry.node, entry.values);
  }
}

}  // namespace plait::torch
