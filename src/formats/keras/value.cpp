#include "formats/keras/value.hpp"

#include <algorithm>
#include <limits>

#include "ops/support.hpp"

namespace plait::keras {
namespace {

/// Whether the value is a nest of lists of exactly this shape, with numbers as its leaves.
bool has_shape(const KerasValue& value, std::span<const std::int64_t> shape) {
  if (shape.empty() || !value.is<KerasValue::List>()) return shape.empty() && value.is<Scalar>();
  return std::ssize(value.list()) == shape.front() &&
         std::ranges::all_of(value.list(), [&](const KerasValue& item) {
           return has_shape(item, shape.subspan(1));
         });
}

template <class T>
Tensor numbers_as(const KerasValue::List& numbers, const Shape& shape, DType dtype) {
  std::vector<T> values(numbers.size());
  std::ranges::transform(numbers, values.begin(),
                         [](const KerasValue& number) { return number.scalar().as<T>(); });
  return tensor(values, shape, {.dtype = dtype});
}

}  // namespace

void KerasValue::refuse(std::string_view expected) const {
  if (!given() && !key_.empty()) fail("\"{}\" is missing", key_);
  fail("{} must be {}, not {}", key_.empty() ? "a value" : '"' + key_ + '"', expected, spelling());
}

template <class T>
const T& KerasValue::get(std::string_view expected) const {
  if (!std::holds_alternative<T>(held_)) refuse(expected);
  return std::get<T>(held_);
}

KerasValue::operator bool() const {
  if (is<Scalar>()) return real() != 0;
  if (is<std::string>()) return *this != "";
  if (is<List>()) return !list().empty();
  return is<Dict>() ? !dict().empty() : given();
}

bool KerasValue::operator==(std::string_view text) const {
  return is<std::string>() && std::get<std::string>(held_) == text;
}

KerasValue KerasValue::operator[](std::string_view key) const {
  KerasValue entry;
  if (is<Dict>()) {
    if (const auto found = dict().find(key); found != dict().end()) entry = found->second;
  }
  entry.key_ = key;
  return entry;
}

KerasValue KerasValue::at(std::size_t index) const {
  if (index >= list().size()) refuse(fmt::format("a list of at least {}", index + 1));
  return list()[index];
}

Scalar KerasValue::scalar() const { return get<Scalar>("a number"); }
std::string KerasValue::text() const { return get<std::string>("a text"); }
const KerasValue::List& KerasValue::list() const {
  return *get<std::shared_ptr<const List>>("a list");
}
const KerasValue::Dict& KerasValue::dict() const {
  return *get<std::shared_ptr<const Dict>>("a dict");
}
Flow KerasValue::flow() const { return get<Flow>("a tensor"); }
Link KerasValue::link() const { return get<Link>("an output of a layer"); }

int KerasValue::integer() const {
  const double number = real();
  // Sums and products of a few of these cannot overflow a size.
  const bool fits = std::abs(number) < std::numeric_limits<int>::max();
  if (!fits || number != static_cast<int>(number)) refuse("an integer of 32 bits");
  return static_cast<int>(number);
}

Integers KerasValue::integers() const {
  Integers values;
  for (const KerasValue& leaf : leaves()) {
    if (leaf.is<Flow>()) {
      for (const auto each : leaf.tensor().to_vector<std::int64_t>())
        values.push_back(KerasValue(each).integer());
    } else {
      values.push_back(leaf.integer());
    }
  }
  return values;
}

Shape KerasValue::shape() const {
  Shape sizes;
  for (const KerasValue& size : list()) {
    if (size.integer(0) < 0) refuse("a shape");
    sizes.push_back(size.integer(unknown_dim));
  }
  return sizes;
}

Tensor KerasValue::tensor() const {
  if (is<Scalar>()) return scalar_tensor(scalar(), scalar().dtype());
  if (!is<List>()) return flow().tensor;
  const List items = leaves();
  if (!std::ranges::all_of(items, &KerasValue::is<Scalar>)) {
    Tensors parts;
    for (const KerasValue& item : list()) parts.push_back(item.tensor());
    return stack(parts);
  }
  Shape sizes;
  for (KerasValue first = *this; first.is<List>(); first = first ? first.at(0) : KerasValue())
    sizes.push_back(std::ssize(first.list()));
  if (!has_shape(*this, sizes)) refuse("an array");
  DType dtype = items.empty() ? DType::int64 : DType::bool_;
  for (const KerasValue& item : items) dtype = result_type(dtype, item.scalar().dtype());
  return is_floating(dtype) ? numbers_as<double>(items, sizes, dtype)
                            : numbers_as<std::int64_t>(items, sizes, dtype);
}

TensorLike KerasValue::operand() const { return is<Scalar>() ? TensorLike(scalar()) : tensor(); }

KerasValue::List KerasValue::leaves() const {
  List found;
  std::ignore = with_leaves([&](const KerasValue& leaf) { return found.emplace_back(leaf); });
  return found;
}

KerasValue KerasValue::with_leaves(
    const std::function<KerasValue(const KerasValue&)>& replace) const {
  if (is<List>()) {
    List items = list();
    for (KerasValue& item : items) item = item.with_leaves(replace);
    return items;
  }
  if (!is<Dict>()) return replace(*this);
  Dict items = dict();
  for (auto& [key, item] : items) item = item.with_leaves(replace);
  return items;
}

std::string KerasValue::spelling() const {
  if (is<Scalar>() && scalar().dtype() == DType::bool_) return *this ? "True" : "False";
  if (is<Scalar>()) return fmt::format("{}", real());
  if (is<std::string>()) return text();
  if (is<List>()) return fmt::format("a list of {}", list().size());
  if (is<Dict>()) return "a dict";
  return given() ? "a tensor" : "None";
}

}  // namespace plait::keras
