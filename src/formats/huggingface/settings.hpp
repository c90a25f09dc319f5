// A JSON object of settings, such as config.json, whose errors name the setting. Null is the same
// as a missing setting, except for has_null().
#pragma once

#include <filesystem>

#include "core/support/fail.hpp"
#include "formats/common/json.hpp"
#include "nn/models/pretrained.hpp"
#include "plait/generation.hpp"

namespace plait::huggingface {

/// Thrown for a sound model that only from_transformers() or an ONNX export can run.
struct Unsupported : Error {
  /// `what` is as in "the architecture \"X\"".
  explicit Unsupported(const std::string& what);
};

class Settings {
 public:
  /// `what` names it in the error for anything but an object.
  Settings(Json object, std::string_view what);
  static Settings read(const std::filesystem::path& path);

  [[nodiscard]] const Json& json() const { return object_; }
  [[nodiscard]] bool has(const std::string& key) const {
    return object_.contains(key) && !has_null(key);
  }
  [[nodiscard]] bool has_null(const std::string& key) const {
    return object_.contains(key) && object_[key].is_null();
  }

  // Without a fallback, a missing setting is an error.
  [[nodiscard]] std::int64_t size(const std::string& key,
                                  std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] std::int64_t integer(const std::string& key,
                                     std::optional<std::int64_t> fallback = {}) const;
  /// As size(), but it may be zero.
  [[nodiscard]] std::int64_t index(const std::string& key, std::int64_t fallback) const;
  [[nodiscard]] double positive(const std::string& key, std::optional<double> fallback = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  [[nodiscard]] std::string text(const std::string& key,
                                 std::optional<std::string> fallback = {}) const;
  [[nodiscard]] nn::Activation activation(const std::string& key,
                                          const std::string& fallback) const;
  // These are empty if the setting is missing.
  [[nodiscard]] std::vector<std::string> texts(const std::string& key) const;
  /// One id, or a list of them.
  [[nodiscard]] TokenIds tokens(const std::string& key) const;
  [[nodiscard]] Settings child(const std::string& key) const;

  /// Throws Unsupported, naming the setting and its value.
  [[noreturn]] void refuse(const std::string& key) const;

 private:
  template <class T>
  T get(const std::string& key, bool (Json::*is_right)() const noexcept, std::string_view kind,
        std::optional<T> fallback) const;
  template <class T>
  std::vector<T> list(const std::string& key, bool (Json::*is_right)() const noexcept,
                      std::string_view kind) const;

  Json object_;
};

}  // namespace plait::huggingface
