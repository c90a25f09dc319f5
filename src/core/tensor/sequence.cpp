#include "core/tensor/sequence.hpp"

#include <algorithm>

namespace plait {
namespace {

/// The functions below recurse, and visit a shared item once per occurrence. A loop in a model
/// could make that very deep, or exponential. Real sequences nest three or four deep.
constexpr int deepest_sequence = 16;
constexpr std::size_t most_nested_items = 1 << 24;

/// Adds the number of items nested within `items`, a sequence at `depth`, to `count`.
void count_nested(const Tensors& items, int depth, std::size_t& count) {
  if (depth > deepest_sequence) fail("sequences may nest {} deep, and no more", deepest_sequence);
  for (const Tensor& item : items) {
    if (!is_listed(item)) continue;
    count += item.node().inputs.size();
    if (count > most_nested_items)
      fail("the sequences within a sequence may have {} items, and no more", most_nested_items);
    count_nested(item.node().inputs, depth + 1, count);
  }
}

/// The limits are checked here because this rule, unlike a shape rule, runs for every call.
Type::Kind checked_kind(const Call& call) {
  std::size_t count = 0;
  count_nested(call.inputs(), 1, count);
  return Type::Kind::sequence;
}

}  // namespace

const Op sequence_op{
    .name = "sequence",
    .dtype = dtype_attribute,
    .operands = Operands::anything,
    .kind = checked_kind,
    .on_host = true,
};

const Op item_op{
    .name = "item",
    .dtype = dtype_attribute,
    .expand =
        [](const Call& call) {
          const Tensors& items = items_of(call.input(0));
          const auto index = call.attr<std::size_t>("index");
          if (index >= items.size()) fail("there is no result {} among {}", index, items.size());
          return items[index];
        },
    .operands = Operands::anything,
    .kind = kind_attribute,
    .on_host = true,
};

Tensor make_sequence(Tensors items, DType dtype) {
  return apply(sequence_op, std::move(items), {{"dtype", dtype}, {"absent", false}});
}

Tensor no_value(DType dtype) {
  return apply(sequence_op, {}, {{"dtype", dtype}, {"absent", true}});
}

Tensor item_of(const Tensor& results, std::size_t index, const Type& type) {
  return apply(item_op, {results}, {{"index", index}, {"dtype", type.dtype}, {"kind", type.kind}});
}

bool is_absent(const Tensor& x) { return is_listed(x) && Call(x).attr<bool>("absent"); }

bool is_concrete(const Tensor& x) {
  return is_listed(x) ? std::ranges::all_of(x.node().inputs, is_concrete) : x.node().has_data();
}

Tensor map_tensors(const Tensor& x, const std::function<Tensor(const Tensor&)>& change) {
  if (!is_listed(x)) return change(x);
  Tensors items;
  for (const Tensor& item : x.node().inputs) items.push_back(map_tensors(item, change));
  return apply(sequence_op, std::move(items), x.node().attributes);
}

Tensors tensors_in(const Tensors& values) {
  Tensors tensors;
  for (const Tensor& x : values) {
    if (is_listed(x)) {
      std::ranges::move(tensors_in(x.node().inputs), std::back_inserter(tensors));
    } else {
      tensors.push_back(x);
    }
  }
  return tensors;
}

Tensor as_sequence(const Tensors& items) {
  return make_sequence(items, items.empty() ? DType::float32 : items.front().dtype());
}

bool is_sequence(const Tensor& value) { return value.node().type.kind == Type::Kind::sequence; }

const Tensors& items_of(const Tensor& sequence) {
  if (!is_listed(sequence) || is_absent(sequence))
    fail("the value is not a sequence whose items are known");
  return sequence.node().inputs;
}

}  // namespace plait
