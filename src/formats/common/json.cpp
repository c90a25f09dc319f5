#include "formats/common/json.hpp"

#include "core/support/fail.hpp"

namespace plait {
namespace {

/// A nested Keras model takes three levels, and a PyTorch branch takes seven.
constexpr int deepest = 256;

bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size() && depth >= 0 && depth <= deepest; ++i) {
    if (text[i] == '"') is_quoted = !is_quoted;
    if (!is_quoted && (text[i] == '[' || text[i] == '{')) ++depth;
    if (!is_quoted && (text[i] == ']' || text[i] == '}')) --depth;
    if (text[i] == '\\') ++i;
  }
  return depth > deepest;
}

}  // namespace

Json read_json(std::string_view text, std::string_view what) try {
  if (is_too_deep(text)) fail("{} is nested more than {} deep", what, deepest);
  return Json::parse(text);
} catch (const Json::exception& error) {
  fail("{} is not valid JSON: {}", what, reason_for(error));
}

std::string_view reason_for(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1);
}

}  // namespace plait
