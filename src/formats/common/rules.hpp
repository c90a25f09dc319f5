// The rules that users register.
#pragma once

#include <memory>
#include <string_view>

#include "plait/rules.hpp"

namespace plait {

enum class Source : std::uint8_t { onnx, torch, keras, tensorflow };

struct CustomRule {
  /// The node's outputs. The node is deferred if the rule needs shapes that are still unknown.
  [[nodiscard]] Tensors operator()(SourceNode node) const;

  ImportRule meaning;
  RuleOptions options;
};

/// Null if there is none.
std::shared_ptr<const CustomRule> find_custom_rule(Source source, std::string_view op);

}  // namespace plait
