// Sequences and optionals. These rules run at replay, where the items of a sequence are known, and
// only rearrange them.
#include "core/tensor/sequence.hpp"

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Type sequence_type(const Node& n, std::size_t /*output*/) {
  return {.dtype = n.has_input(0) ? n.input(0).dtype() : n.attr("dtype", DType::float32),
          .kind = Type::Kind::sequence};
}

Type content_type(const Node& n, std::size_t /*output*/ = 0) {
  return n.has_input(0) ? n.input(0).node().type : stated_type(n);
}

/// Input `i` as an index among `count` items. It may be at most `last`, which is also the default.
std::int64_t position(const Node& n, std::size_t i, std::int64_t count, std::int64_t last) {
  const std::int64_t given = n.has_input(i) ? n.input(i).item<std::int64_t>() : last;
  if (given < -count || given > last)
    fail("the position {} is outside a sequence of {}", given, count);
  return given < 0 ? given + count : given;
}

Tensor constructed(const Node& n) {
  return make_sequence(inputs_from(n, 0), sequence_type(n, 0).dtype);
}

Tensor item_at(const Node& n) {
  const Tensors& items = items_of(n.input(0));
  return items[position(n, 1, std::ssize(items), std::ssize(items) - 1)];
}

Tensor inserted(const Node& n) {
  Tensors items = items_of(n.input(0));
  if (n.input(1).dtype() != n.input(0).dtype()) {
    fail("a sequence of {} cannot take {}", to_string(n.input(0).dtype()),
         to_string(n.input(1).dtype()));
  }
  items.insert(items.begin() + position(n, 2, std::ssize(items), std::ssize(items)), n.input(1));
  return as_sequence(items);
}

Tensor erased(const Node& n) {
  Tensors items = items_of(n.input(0));
  items.erase(items.begin() + position(n, 1, std::ssize(items), std::ssize(items) - 1));
  return make_sequence(std::move(items), n.input(0).dtype());
}

Tensor split_to_sequence(const Node& n) {
  const Tensor& x = n.input(0);
  const int axis = n.attr("axis", 0);
  Integers sizes = n.has_input(1) ? n.input(1).to_vector<std::int64_t>() : Integers{1};
  if (!n.has_input(1) || n.input(1).ndim() == 0) {
    const std::int64_t size = sizes.front();
    if (size <= 0) fail("the size of the pieces must be positive, not {}", size);
    sizes.assign(checked_count("the number of pieces", x.shape(axis) / size), size);
    if (x.shape(axis) % size != 0) sizes.push_back(x.shape(axis) % size);
  }
  Tensors items = split(x, sizes, axis);
  if (!n.has_input(1) && !n.attr("keepdims", true)) {
    for (Tensor& item : items) item = squeeze(item, axis);
  }
  return make_sequence(std::move(items), x.dtype());
}

Tensor concat_from_sequence(const Node& n) {
  const Tensors items = on_one_device(items_of(n.input(0)));
  const int axis = n.attr("axis", 0);
  return n.attr("new_axis", false) ? stack(items, axis) : concat(items, axis);
}

Tensor content(const Node& n) {
  if (is_absent(n.input(0))) fail("the optional has no value");
  return n.input(0);
}

constexpr Traits sequence_traits(std::string_view attributes = "", Slots settings = 0) {
  return {.attributes = attributes,
          .needs = Needs::replay,
          .settings = settings,
          .type = sequence_type};
}

}  // namespace

Type stated_type(const Node& n) {
  const Integers& type = n.integers("type");
  if (type.size() != 2) fail("the attribute type must be a type, not {}", to_string(type));
  return {.dtype = decode_dtype(type[0]),
          .kind = type[1] != 0 ? Type::Kind::sequence : Type::Kind::tensor};
}

Rules sequence_rules() {
  return {
      {"SequenceEmpty", sequence_traits("dtype"), constructed},
      {"SequenceConstruct", sequence_traits(), constructed},
      {"SequenceInsert", sequence_traits("", slots(2)), inserted},
      {"SequenceErase", sequence_traits("", slots(1)), erased},
      {"SplitToSequence", sequence_traits("axis keepdims", slots(1)), split_to_sequence},
      {"SequenceAt", {.needs = Needs::replay, .settings = slots(1)}, item_at},
      {"SequenceLength",
       {.needs = Needs::replay, .type = gives<DType::int64>},
       [](const Node& n) { return scalar_tensor(items_of(n.input(0)).size(), DType::int64); }},
      {"ConcatFromSequence", {"axis new_axis", Needs::replay}, concat_from_sequence},

      {"Optional",
       {.attributes = "type", .needs = Needs::replay, .type = content_type},
       [](const Node& n) { return n.has_input(0) ? n.input(0) : no_value(content_type(n).dtype); }},
      {"OptionalGetElement", {.needs = Needs::replay, .type = content_type}, content},
      {"OptionalHasElement",
       {.needs = Needs::replay, .type = gives<DType::bool_>},
       [](const Node& n) {
         return scalar_tensor(n.has_input(0) && !is_absent(n.input(0)), DType::bool_);
       }},
  };
}

}  // namespace plait::onnx
