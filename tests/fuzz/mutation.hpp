// Changes to a file that keep its syntax, so that they get past the parser. Flipping bytes would
// hardly ever do so.
#pragma once

#include <random>
#include <string>

namespace plait::fuzz {

using Random = std::minstd_rand;

/// libFuzzer's own changes to bytes, which use the values that it has seen the code compare.
std::string mutate_bytes(std::string bytes, Random& random);
/// These two change one value, and give mutate_bytes() what they cannot parse.
std::string mutate_json(std::string text, Random& random);
std::string mutate_protobuf(std::string message, Random& random);

}  // namespace plait::fuzz
