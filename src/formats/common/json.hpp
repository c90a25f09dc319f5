// JSON that comes from a file.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace plait {

using Json = nlohmann::json;

/// Throws an Error that starts with `what`, unless the text is JSON and shallow enough to recurse
/// on.
Json read_json(std::string_view text, std::string_view what);
/// The library's message without its own number for the error.
std::string_view reason_for(const Json::exception& error);

}  // namespace plait
