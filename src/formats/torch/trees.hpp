// A module takes and returns tensors inside tuples, lists and dicts, and a program lists only the
// leaves. Each leaf is named by its path: "logits", "hidden_states_2". Malformed JSON throws
// nlohmann's exceptions.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace plait::torch {

/// The field names of each namedtuple class.
using FieldNames = std::map<std::string, std::vector<std::string>>;

/// `tree` describes (args, kwargs), and `arguments` has a name for each item of both. Returns no
/// names if the two do not match.
std::vector<std::string> name_inputs(const std::string& tree,
                                     const std::vector<std::string>& arguments,
                                     const FieldNames& fields);
/// A path that does not start with a key is prefixed by "output".
std::vector<std::string> name_outputs(const std::string& tree, const FieldNames& fields);

}  // namespace plait::torch
