#include "formats/keras/value.hpp"

#include <algorithm>
#include <limits>

#include "ops/support.hpp"

namespace plait::keras {
namespace {

/// Whether lists are nested to this shape, with no list left over.
bool has_shape(const Value& value, std::span<const std::int64_t> shape) {
  if (shape.empty() || !value.is<Value::List>()) return shape.empty() && value.is<Scalar>();
  return std::ssize(value.list()) == shape.front() &&
         std::ranges::all_of(value.list(),
                             [&](const Value& item) { return has_shape(item, shape.subspan(1)); });
}

template <class T>
Tensor numbers_as(const Value::List& numbers, const Shape& shape, DType dtype) {
  std::vector<T> values(numbers.size());
  std::ranges::transform(numbers, values.begin(),
                         [](const Value& number) { return number.scalar().as<T>(); });
  return tensor(values, shape, {.dtype = dtype});
}

}  // namespace

void Value::refuse(std::string_view expected) const {
  if (!given() && !key_.empty()) fail("\"{}\" is missing", key_);
  fail("{} must be {}, not {}", key_.empty() ? "a value" : '"' + key_ + '"', expected, spelling());
}

template <class T>
const T& Value::get(std::string_view expected) const {
  if (!std::holds_alternative<T>(held_)) refuse(expected);
  return std::get<T>(held_);
}

Value::operator bool() const {
  if (is<Scalar>()) return real() != 0;
  if (is<std::string>()) return *this != "";
  if (is<List>()) return !list().empty();
  return is<Dict>() ? !dict().empty() : given();
}

bool Value::operator==(std::string_view text) const {
  return is<std::string>() && std::get<std::string>(held_) == text;
}

Value Value::operator[](std::string_view key) const {
  Value entry;
  if (is<Dict>()) {
    if (const auto found = dict().find(key); found != dict().end()) entry = found->second;
  }
  entry.key_ = key;
  return entry;
}

Value Value::at(std::size_t index) const {
  if (index >= list().size()) refuse(fmt::format("a list of at least {}", index + 1));
  return list()[index];
}

Scalar Value::scalar() const { return get<Scalar>("a number"); }
std::string Value::text() const { return get<std::string>("a text"); }
const Value::List& Value::list() const { return *get<std::shared_ptr<const List>>("a list"); }
const Value::Dict& Value::dict() const { return *get<std::shared_ptr<const Dict>>("a dict"); }
Flow Value::flow() const { return get<Flow>("a tensor"); }
Link Value::link() const { return get<Link>("an output of a layer"); }

int Value::integer() const {
  const double number = real();
  // Sums and products of a few of these cannot overflow a size.
  const bool fits = std::abs(number) < std::numeric_limits<int>::max();
  if (!fits || number != static_cast<int>(number)) refuse("an integer of 32 bits");
  return static_cast<int>(number);
}

Integers Value::integers() const {
  Integers values;
  for (const Value& leaf : leaves()) {
    if (leaf.is<Flow>()) {
      for (const auto each : leaf.tensor().to_vector<std::int64_t>())
        values.push_back(Value(each).integer());
    } else {
      values.push_back(leaf.integer());
    }
  }
  return values;
}

Shape Value::shape() const {
  Shape sizes;
  for (const Value& size : list()) {
    if (size.integer(0) < 0) refuse("a shape");
    sizes.push_back(size.integer(unknown_dim));
  }
  return sizes;
}

Tensor Value::tensor() const {
  if (is<Scalar>()) return scalar_tensor(scalar(), scalar().dtype());
  if (!is<List>()) return flow().tensor;
  const List items = leaves();
  if (!std::ranges::all_of(items, &Value::is<Scalar>)) {
    Tensors parts;
    for (const Value& item : list()) parts.push_back(item.tensor());
    return stack(parts);
  }
  Shape sizes;
  for (Value first = *this; first.is<List>(); first = first ? first.at(0) : Value())
    sizes.push_back(std::ssize(first.list()));
  if (!has_shape(*this, sizes)) refuse("an array");
  DType dtype = items.empty() ? DType::int64 : DType::bool_;
  for (const Value& item : items) dtype = result_type(dtype, item.scalar().dtype());
  return is_floating(dtype) ? numbers_as<double>(items, sizes, dtype)
                            : numbers_as<std::int64_t>(items, sizes, dtype);
}

TensorLike Value::operand() const { return is<Scalar>() ? TensorLike(scalar()) : tensor(); }

Value::List Value::leaves() const {
  List found;
  std::ignore = with_leaves([&](const Value& leaf) { return found.emplace_back(leaf); });
  return found;
}

Value Value::with_leaves(const std::function<Value(const Value&)>& replace) const {
  if (is<List>()) {
    List items = list();
    for (Value& item : items) item = item.with_leaves(replace);
    return items;
  }
  if (!is<Dict>()) return replace(*this);
  Dict items = dict();
  for (auto& [key, item] : items) item = item.with_leaves(replace);
  return items;
}

std::string Value::spelling() const {
  if (is<Scalar>() && scalar().dtype() == DType::bool_) return *this ? "True" : "False";
  if (is<Scalar>()) return fmt::format("{}", real());
  if (is<std::string>()) return text();
  if (is<List>()) return fmt::format("a list of {}", list().size());
  if (is<Dict>()) return "a dict";
  return given() ? "a tensor" : "None";
}

}  // namespace plait::keras
