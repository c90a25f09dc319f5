// A module takes and gives tensors within tuples, lists and dicts, and a program lists the leaves.
// Each is named by its path: "logits", "hidden_states_2". Bad JSON throws its library's exceptions.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace plait::torch {

/// Those of each class of named tuples.
using FieldNames = std::map<std::string, std::vector<std::string>>;

/// `tree` describes (args, kwargs), and `arguments` has a name for each item of both. There are no
/// names if the two do not fit.
std::vector<std::string> name_inputs(const std::string& tree,
                                     const std::vector<std::string>& arguments,
                                     const FieldNames& fields);
/// Where a path does not start with a key, it starts with "output".
std::vector<std::string> name_outputs(const std::string& tree, const FieldNames& fields);

}  // namespace plait::torch
