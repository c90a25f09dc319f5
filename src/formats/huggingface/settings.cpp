#include "formats/huggingface/settings.hpp"

#include "formats/common/file.hpp"
#include "formats/common/native_decoder.hpp"
#include "plait/elementwise.hpp"

namespace plait::huggingface {

Unsupported::Unsupported(const std::string& what)
    : Error(what +
            " is not supported. In Python, load the model with transformers, and pass it to "
            "plait.from_transformers()") {}

Settings::Settings(Json object, std::string_view what) : object_(std::move(object)) {
  if (!object_.is_object()) fail("{} is not a JSON object", what);
}

Settings Settings::read(const std::filesystem::path& path) {
  return parse_file(path,
                    [](Bytes bytes) { return Settings(read_json(as_text(bytes), "it"), "it"); });
}

template <class T>
T Settings::get(const std::string& key, bool (Json::*is_right)() const noexcept,
                std::string_view kind, std::optional<T> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!has(key)) fail("it lacks the setting \"{}\"", key);
  if (!(object_[key].*is_right)()) fail("its setting \"{}\" must be {}", key, kind);
  return object_[key].get<T>();
}

template <class T>
std::vector<T> Settings::list(const std::string& key, bool (Json::*is_right)() const noexcept,
                              std::string_view kind) const {
  if (!has(key)) return {};
  const Json items = object_[key].is_array() ? object_[key] : Json::array({object_[key]});
  if (!std::ranges::all_of(items, is_right)) fail("its setting \"{}\" must list {}", key, kind);
  return items.get<std::vector<T>>();
}

std::int64_t Settings::integer(const std::string& key, std::optional<std::int64_t> fallback) const {
  return get(key, &Json::is_number_integer, "an integer", fallback);
}

std::int64_t Settings::size(const std::string& key, std::optional<std::int64_t> fallback) const {
  return checked_size(key, integer(key, fallback));
}

std::int64_t Settings::index(const std::string& key, std::int64_t fallback) const {
  return integer(key, fallback) == 0 ? 0 : size(key, fallback);
}

double Settings::positive(const std::string& key, std::optional<double> fallback) const {
  const double number = get(key, &Json::is_number, "a number", fallback);
  if (number <= 0) fail("its setting \"{}\" must be positive, not {}", key, number);
  return number;
}

bool Settings::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, &Json::is_boolean, "true or false", fallback);
}

std::string Settings::text(const std::string& key, std::optional<std::string> fallback) const {
  return get(key, &Json::is_string, "a string", std::move(fallback));
}

nn::Activation Settings::activation(const std::string& key, const std::string& fallback) const {
  const std::string name = text(key, fallback);
  if (name == "silu" || name == "swish") return silu;
  if (name == "relu") return relu;
  if (name == "gelu") return [](const Tensor& x) { return gelu(x); };
  if (name == "gelu_new" || name == "gelu_pytorch_tanh")
    return [](const Tensor& x) { return gelu(x, GeluApproximation::tanh); };
  refuse(key);
}

std::vector<std::string> Settings::texts(const std::string& key) const {
  return list<std::string>(key, &Json::is_string, "strings");
}

TokenIds Settings::tokens(const std::string& key) const {
  return list<std::int64_t>(key, &Json::is_number_integer, "token ids");
}

Settings Settings::child(const std::string& key) const {
  return {has(key) ? object_[key] : Json::object(), fmt::format("its setting \"{}\"", key)};
}

void Settings::refuse(const std::string& key) const {
  const bool is_short = has(key) && object_[key].is_primitive();
  throw Unsupported(
      fmt::format("the setting \"{}\"{}", key, is_short ? " = " + object_[key].dump() : ""));
}

}  // namespace plait::huggingface
