// A graph as people see it: boxes with a few lines each, in nested scopes, and arrows between them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/definition.hpp"
#include "plait/graph.hpp"

namespace plait {

struct Diagram {
  enum class Role : std::uint8_t { input, state, constant, op };

  struct Box {
    /// Unique. Slashes separate its scopes.
    std::string name;
    std::string op;
    Role role = Role::op;
    /// Empty for a node with no value or with several.
    std::optional<Type> type{};
    std::string settings{};
    std::string value{};
    /// The boxes that it has data edges from, and those that it has control edges from.
    std::vector<std::size_t> inputs{};
    std::vector<std::size_t> after{};

    /// The box's text: the last part of its name, its op, its type and its value.
    [[nodiscard]] std::string label() const;
    /// The colour of its role, as "#rrggbb".
    [[nodiscard]] std::string_view colour() const;
  };

  /// The boxes and the scopes directly inside a scope. `name` is the last part of its path.
  struct Scope {
    std::string name;
    std::vector<std::size_t> boxes{};
    std::vector<Scope> scopes{};
  };
  [[nodiscard]] Scope scopes() const;

  std::vector<Box> boxes;
};

Diagram diagram_of(const Graph& graph, const GraphSaveOptions& options = {});
Diagram diagram_of(const ModelDefinition& model, const SaveOptions& options = {});

/// With yEd's extensions, beside plain attributes for other readers.
std::string to_graphml(const Diagram& diagram);
std::string to_dot(const Diagram& diagram);

}  // namespace plait
