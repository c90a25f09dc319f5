#include "mutation.hpp"

#include <google/protobuf/unknown_field_set.h>

#include <array>
#include <deque>
#include <limits>
#include <map>

#include "formats/common/json.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace plait::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

std::int64_t odd_integer(Random& random) {
  constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();
  constexpr auto edges = std::to_array<std::int64_t>(
      {255, 65536, (1L << 31) - 1, -(1L << 31), 1L << 32, 1L << 62, highest, -highest - 1});
  return random() % 3 == 0 ? edges[random() % edges.size()] : std::int64_t(random() % 12) - 4;
}

/// Notes `value`, and gives one that was noted in the same place of this file or an earlier one.
/// That is how an op meets the attributes of another.
template <class Value>
Value exchanged(const std::string& place, const Value& value, Random& random) {
  constexpr std::size_t most_kept = 256;
  static std::map<std::string, std::deque<Value>> seen;
  std::deque<Value>& values = seen[place];
  if (values.size() == most_kept) values.pop_front();
  values.push_back(value);
  return values[random() % values.size()];
}

void list_values(Json& json, const std::string& key,
                 std::vector<std::pair<std::string, Json*>>& values) {
  values.emplace_back(key, &json);
  if (!json.is_structured()) return;
  for (const auto& item : json.items())
    list_values(item.value(), json.is_array() ? key + "[]" : item.key(), values);
}

void change(Json& value, const std::string& key, Random& random) {
  if (random() % 3 == 0) {
    value = exchanged(key, value, random);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_string() && random() % 2 == 0) {
    value = mutate_bytes(value, random);
  } else if (value.is_structured() && !value.empty()) {
    const auto item = std::next(value.begin(), random() % value.size());
    if (value.is_array() && random() % 2 == 0) return value.push_back(Json(*item));
    value.erase(item);
  } else if (random() % 4 == 0) {
    const Json others{nullptr, 0.5, 1e300, "", Json::array(), Json::object(), {1, 2, 3}};
    value = others[random() % others.size()];
  } else {
    value = odd_integer(random);
  }
}

/// With no schema, what parses as a message is taken for one. `place` is the path of field numbers.
bool change(std::string& message, const std::string& place, Random& random) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(message) || fields.empty()) return false;
  const int index = random() % fields.field_count();
  UnknownField& field = *fields.mutable_field(index);
  const std::string inner = place + '.' + std::to_string(field.number());
  const auto choice = random() % 20;
  if (choice == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (choice == 1) {
    fields.AddField(UnknownField(field));
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(odd_integer(random));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    field.set_fixed32(random() << (random() % 2 == 0 ? 1 : 23));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    std::string& bytes = *field.mutable_length_delimited();
    if (choice > 3 && change(bytes, inner, random)) return fields.SerializeToString(&message);
    bytes = random() % 2 == 0 ? exchanged(inner, bytes, random) : mutate_bytes(bytes, random);
  }
  return fields.SerializeToString(&message);
}

}  // namespace

std::string mutate_bytes(std::string bytes, Random& random) {
  const std::size_t size = bytes.size();
  bytes.resize(size + (size == 0 || random() % 4 == 0 ? 16 : 0));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

std::string mutate_json(std::string text, Random& random) {
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) return mutate_bytes(std::move(text), random);
  std::vector<std::pair<std::string, Json*>> values;
  list_values(json, "", values);
  const auto& [key, value] = values[random() % values.size()];
  change(*value, key, random);
  return json.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

std::string mutate_protobuf(std::string message, Random& random) {
  return change(message, "", random) ? message : mutate_bytes(std::move(message), random);
}

}  // namespace plait::fuzz
