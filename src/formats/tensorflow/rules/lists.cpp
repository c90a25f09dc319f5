// TensorFlow's lists, arrays and optionals of tensors. Each is a sequence, in which no_value()
// stands for an item that was never set. The flow of a TensorArray is the array itself.
#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "formats/common/limits.hpp"
#include "formats/tensorflow/rule.hpp"

namespace plait::tensorflow {
namespace {

/// A limit on a list's length. No loop that the host drives would fill more.
constexpr std::int64_t longest_list = 1 << 24;

Tensor blank_list(std::int64_t length) {
  if (length < 0 || length > longest_list) fail("a list cannot have {} items", length);
  return make_sequence(Tensors(length, no_value(list_dtype)), list_dtype);
}

Tensors rows_of(const Tensor& x) {
  const std::int64_t count = checked_count("the number of items", x.shape(0));
  Tensors rows;
  for (std::int64_t i = 0; i < count; ++i) rows.push_back(squeeze(slice(x, i, i + 1), 0));
  return rows;
}

Tensor with_items(const Tensor& list, const Shape& places, const Tensors& given) {
  Tensors items = items_of(list);
  if (places.size() != given.size())
    fail("it has {} indices for {} items", places.size(), given.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (places[i] >= std::ssize(items) && places[i] < longest_list)
      items.resize(places[i] + 1, no_value(list_dtype));
    items[resolve_index(places[i], std::ssize(items))] = given[i];
  }
  return make_sequence(std::move(items), list_dtype);
}

/// Items that were never set become zeros, shaped like any item that is set, or else of `shape`.
Tensor stacked(const Tensor& list, const Shape& places, Shape shape, DType dtype) {
  const Tensors& items = items_of(list);
  if (const auto model = std::ranges::find_if_not(items, is_absent); model != items.end()) {
    shape = model->shape();
  }
  std::ranges::replace(shape, unknown_dim, 0);
  const Tensor blank = broadcast_to(scalar_tensor(0, dtype), shape);
  Tensors picked;
  for (const std::int64_t place : places) {
    const Tensor& item = items[resolve_index(place, std::ssize(items))];
    picked.push_back(is_absent(item) ? blank : item);
  }
  return picked.empty() ? slice(expand_dims(blank, 0), 0, 0) : stack(on_one_device(picked));
}

DType item_dtype(N n) { return n.dtype(n.has("dtype") ? "dtype" : "element_dtype"); }

Tensor item_at(N n, const Tensor& list, std::int64_t place, const Shape& shape) {
  const Tensor& item = items_of(list)[resolve_index(place, std::ssize(items_of(list)))];
  return is_absent(item) ? squeeze(stacked(list, {place}, shape, item_dtype(n)), 0) : item;
}

/// As in TensorFlow, -1 stands for an unknown rank.
Outputs item_shape(N n) {
  const Tensors& items = items_of(n[0]);
  const auto model = std::ranges::find_if_not(items, is_listed);
  const DType dtype = n.dtype("shape_type");
  return model != items.end() ? astype(shape_of(*model), dtype) : scalar_tensor(-1, dtype);
}

Outputs resized_list(N n) {
  Tensors items = items_of(blank_list(n.integer(1)));
  std::copy_n(items_of(n[0]).begin(), std::min(items.size(), items_of(n[0]).size()), items.begin());
  return make_sequence(std::move(items), list_dtype);
}

Shape all_places(const Tensor& list) { return axes_between(0, std::ssize(items_of(list))); }

Outputs length_of(N n) { return scalar_tensor(items_of(n[-1]).size(), DType::int32); }

Outputs popped(N n) {
  const Tensor last = item_at(n, n[0], -1, n.integers(1));
  const Tensors& items = items_of(n[0]);
  return {make_sequence({items.begin(), items.end() - 1}, list_dtype), last};
}

Shape stated_shape(N n) { return shape_from(n.attr("element_shape").shape()).value_or(Shape()); }

/// A Rule with Needs::no_symbols, since the items of a list are known only outside a Graph.
struct ListRule {
  std::string_view ops;
  Outputs (*function)(N);
  std::vector<int> values{};
  std::string_view outputs = "handle[]";
};

constexpr std::string_view an_item = "item:element_dtype";

}  // namespace

Tensor list_sum(const Tensor& a, const Tensor& b) {
  if (is_absent(a) || is_absent(b)) return is_absent(a) ? b : a;
  if (!is_sequence(a)) return a + b;
  Tensors sums = items_of(a);
  if (sums.size() != items_of(b).size()) fail("lists of different lengths cannot be added");
  std::ranges::transform(sums, items_of(b), sums.begin(), list_sum);
  return make_sequence(std::move(sums), list_dtype);
}

Tensor zeroed(const Tensor& value) {
  return map_tensors(value, [](const Tensor& x) { return zeros_like(x); });
}

bool has_no_lists(const Operation& n) { return std::ranges::none_of(n.inputs, is_sequence); }

Rules list_rules() {
  const std::vector<ListRule> table{
      {"EmptyTensorList", [](N) -> Outputs { return blank_list(0); }},
      {"TensorListReserve", [](N n) -> Outputs { return blank_list(n.integer(1)); }, reads(1)},
      {"TensorListFromTensor",
       [](N n) -> Outputs { return make_sequence(rows_of(n[0]), list_dtype); }},
      {"TensorListSetItem", [](N n) -> Outputs { return with_items(n[0], n.integers(1), {n[2]}); },
       reads(1)},
      {"TensorListScatterIntoExistingList",
       [](N n) -> Outputs { return with_items(n[0], n.integers(2), rows_of(n[1])); }, reads(2)},
      {"TensorListPushBack",
       [](N n) -> Outputs { return with_items(n[0], {std::ssize(items_of(n[0]))}, {n[1]}); }},
      {"TensorListPopBack", popped, reads(1), "output_handle[] tensor:element_dtype"},
      {"TensorListGetItem",
       [](N n) -> Outputs { return item_at(n, n[0], n.integer(1), n.integers(2)); }, reads(1, 2),
       an_item},
      {"TensorListStack",
       [](N n) -> Outputs { return stacked(n[0], all_places(n[0]), n.integers(1), item_dtype(n)); },
       reads(1), an_item},
      {"TensorListGather",
       [](N n) -> Outputs { return stacked(n[0], n.integers(1), n.integers(2), item_dtype(n)); },
       reads(1, 2), an_item},
      {"TensorListElementShape", item_shape, reads(), "element_shape:shape_type"},
      {"TensorListResize", resized_list, reads(1)},
      {"TensorListLength TensorArraySizeV3", length_of, reads(), "length=int32"},

      {"TensorArrayV3",
       [](N n) -> Outputs { return {scalar_tensor(0, DType::int32), blank_list(n.integer(0))}; },
       reads(0), "handle=int32 flow[]"},
      {"TensorArrayWriteV3", [](N n) -> Outputs { return with_items(n[3], n.integers(1), {n[2]}); },
       reads(1), "flow[]"},
      {"TensorArrayScatterV3",
       [](N n) -> Outputs { return with_items(n[3], n.integers(1), rows_of(n[2])); }, reads(1),
       "flow[]"},
      {"TensorArrayReadV3", [](N n) -> Outputs { return item_at(n, n[2], n.integer(1), {}); },
       reads(1), "value:dtype"},
      {"TensorArrayGatherV3",
       [](N n) -> Outputs { return stacked(n[2], n.integers(1), stated_shape(n), item_dtype(n)); },
       reads(1), "value:dtype"},

      {"OptionalFromValue OptionalNone",
       [](N n) -> Outputs { return make_sequence(n.inputs, list_dtype); }, reads(), "optional[]"},
      {"OptionalGetValue", [](N n) -> Outputs { return items_of(n[0]); }, reads(),
       "components:output_types"},
  };
  Rules rules;
  for (const auto& [ops, function, values, outputs] : table)
    rules.push_back({ops, function, Needs::no_symbols, values, outputs});
  return rules;
}

}  // namespace plait::tensorflow
