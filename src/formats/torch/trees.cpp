// A module takes and returns tensors inside tuples, lists and dicts, and a program lists only the
// leaves. Each leaf is named by its path: "logits", "hidden_states_2". Malformed JSON throws
// nlohmann's exceptions.
#include "core/support/fail.hpp"
#include "formats/common/json.hpp"
#include "formats/torch/program.hpp"

namespace plait::torch {
namespace {

using Names = std::vector<std::string>;

/// The keys or the field names of a container. Empty for a sequence.
Names keys_of(const Json& tree, const FieldNames& fields) {
  const Json& context = tree.at("context");
  if (!context.is_string()) return {};
  if (const auto tuple = fields.find(context); tuple != fields.end()) return tuple->second;
  const Json parsed = Json::parse(context.get_ref<const std::string&>(), nullptr, false);
  if (!parsed.is_array()) return {};
  // A dataclass lists the fields that it has, and then those that are None.
  const Json& list = !parsed.empty() && parsed[0].is_array() ? parsed[0] : parsed;
  Names keys;
  for (const Json& key : list) {
    if (key.is_structured()) return {};
    keys.push_back(key.is_string() ? key.get<std::string>() : key.dump());
  }
  return keys.size() == tree.at("children_spec").size() ? keys : Names();
}

void add_leaves(const Json& tree, const std::string& path, const FieldNames& fields, Names& names) {
  if (tree.at("type").is_null()) return names.push_back(path.empty() ? "output" : path);
  const Names keys = keys_of(tree, fields);
  const Json& children = tree.at("children_spec");
  for (std::size_t i = 0; i < children.size(); ++i) {
    std::string child = i < keys.size() ? keys[i] : std::to_string(i);
    if (!path.empty()) {
      child = fmt::format("{}_{}", path, child);
    } else if (keys.empty()) {
      child = children.size() == 1 ? "" : fmt::format("output_{}", i);
    }
    add_leaves(children.at(i), child, fields, names);
  }
}

}  // namespace

Names name_inputs(const std::string& tree, const Names& arguments, const FieldNames& fields) {
  const Json call = read_json(tree, "it is damaged: the tree of its inputs");
  Names names;
  auto argument = arguments.begin();
  for (const Json& group : call.at(1).at("children_spec")) {
    for (const Json& child : group.at("children_spec")) {
      if (argument == arguments.end()) return {};
      add_leaves(child, *argument++, fields, names);
    }
  }
  return names;
}

Names name_outputs(const std::string& tree, const FieldNames& fields) {
  Names names;
  add_leaves(read_json(tree, "it is damaged: the tree of its outputs").at(1), "", fields, names);
  return names;
}

}  // namespace plait::torch
