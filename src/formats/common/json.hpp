// JSON that comes from a file.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace plait {

using Json = nlohmann::json;

/// Parses `text`. Throws an Error that starts with `what` if it is invalid, or nested too deeply
/// for recursive code.
Json read_json(std::string_view text, std::string_view what);
/// nlohmann's error message without its prefix of an error id.
std::string_view reason_for(const Json::exception& error);

}  // namespace plait
