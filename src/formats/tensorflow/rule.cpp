#include "formats/tensorflow/rule.hpp"

#include <algorithm>
#include <ranges>

#include "formats/common/rules.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "session/graph_state.hpp"
#include "session/inference.hpp"
#include "session/ops.hpp"
#include "session/subgraphs.hpp"

namespace plait::tensorflow {
namespace {

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, ' ')) words.emplace_back(word.begin(), word.end());
  return words;
}

/// The part of an entry of Rule::outputs that follows `mark`.
std::string_view part_after(std::string_view entry, char mark) {
  const std::size_t at = entry.find(mark);
  if (at == std::string_view::npos) return {};
  return entry.substr(at + 1, entry.find_first_of(":=*[", at + 1) - at - 1);
}

std::vector<Type> declared_types(const Rule& rule, const Operation& n) {
  // No file names more outputs than this, unless it is damaged.
  constexpr int most_outputs = 1 << 16;
  std::vector<Type> types;
  for (const std::string_view entry : words_of(rule.outputs)) {
    const std::string_view usual = part_after(entry, '=');
    const std::string_view attribute = part_after(entry, ':');
    const auto type_of = [&](int stated) -> Type {
      if (entry.ends_with("[]") || stated == proto::DT_VARIANT)
        return {list_dtype, {}, false, Type::Kind::sequence};
      if (stated != proto::DT_INVALID) return {required_dtype(stated), {}, false};
      return {usual.empty() ? n[0].dtype() : parse_dtype(usual), {}, false};
    };
    std::ranges::transform(n.attr(attribute).list().type(), std::back_inserter(types), type_of);
    if (n.attr(attribute).has_list()) continue;
    const int count = n.number(part_after(entry, '*'), 1);
    if (count < 0 || count > most_outputs) fail("it cannot have {} outputs", count);
    types.insert(types.end(), count, type_of(n.attr(attribute).type()));
  }
  return types;
}

/// Marks x and its known dependencies as not feedable, because their elements have been baked into
/// another node.
void settle(const Tensor& x) {
  const auto is_settled = [](const Node& node) {
    return !node.symbol || !static_cast<const GraphSymbol&>(*node.symbol).feedable ||
           node.op == &shape_of_op;
  };
  for (const Tensor& part : topological_order({x}, is_settled)) {
    if (is_symbol(part) && known_value(part).defined()) symbol_of(part).feedable = false;
  }
}

Tensors by_rule(const Rule& rule, Operation n) {
  DeferOptions options;
  for (const int i : rule.values) {
    if (i >= std::ssize(n.inputs)) continue;
    const std::size_t place = &n[i] - n.inputs.data();
    if (const Tensor value = known_value(n[i]); value.defined()) {
      settle(std::exchange(n.inputs[place], value));
    } else {
      options.values.push_back(place);
    }
  }
  if (const auto* needs = std::get_if<Needs>(&rule.needs)) {
    options.needs = *needs;
  } else if (options.values.empty() && std::get<1>(rule.needs)(n)) {
    options.needs = Needs::nothing;
  }
  // Check first, because Rule::outputs has valid types only for the rules that can be deferred.
  if (can_run_now(n.inputs, options)) return rule.function(n);
  const auto run = [function = rule.function, def = n.def](const Tensors& inputs) -> Tensors {
    return function({def, inputs});
  };
  return defer(n.def.op(), n.inputs, declared_types(rule, n), run, std::move(options));
}

SourceNode::Attribute setting_of(const proto::AttrValue& value) {
  const auto& list = value.list();
  if (value.has_i() || value.has_b()) return value.has_i() ? value.i() : std::int64_t{value.b()};
  if (value.has_f()) return value.f();
  if (value.has_tensor()) {
    Allowance room(least_tensor_bytes, "an attribute would take more than 1 GiB");
    return tensor_from(value.tensor(), room);
  }
  if (value.has_shape()) return shape_from(value.shape()).value_or(Shape());
  if (value.has_type()) return std::string(to_string(required_dtype(value.type())));
  if (!value.has_list()) return value.s();
  if (!list.f().empty()) return std::vector<double>(list.f().begin(), list.f().end());
  if (!list.s().empty()) return std::vector<std::string>(list.s().begin(), list.s().end());
  return Shape(list.i().begin(), list.i().end());
}

/// Guesses the dtype of an output from the attributes in which most ops state it.
int likely_type(const Operation& n, int index) {
  for (const char* name : {"Tout", "output_types", "component_types", "dtypes", "T"}) {
    if (index < n.attr(name).list().type_size()) return n.attr(name).list().type(index);
  }
  for (const char* name : {"dtype", "out_type", "DstT", "Tout", "T"}) {
    if (n.attr(name).has_type()) return n.attr(name).type();
  }
  return proto::DT_FLOAT;
}

}  // namespace

const Tensor& Operation::operator[](int i) const {
  if (i >= std::ssize(inputs) || i < -std::ssize(inputs))
    fail("it has {} inputs, which are too few", inputs.size());
  return i < 0 ? inputs.end()[i] : inputs[i];
}

Tensors Operation::between(int first, int last) const {
  Tensors part;
  for (last += last <= 0 ? std::ssize(inputs) : 0; first < last; ++first)
    part.push_back((*this)[first]);
  return part;
}

const proto::AttrValue& Operation::attr(std::string_view name) const {
  const proto::AttrValue* found = find_attribute(def, name);
  return found != nullptr ? *found : proto::AttrValue::default_instance();
}

bool Operation::flag(std::string_view name, bool fallback) const {
  return has(name) ? attr(name).b() : fallback;
}
int Operation::number(std::string_view name, int fallback) const {
  constexpr std::int64_t most = std::numeric_limits<int>::max();
  return has(name) ? static_cast<int>(std::clamp(attr(name).i(), -most, most)) : fallback;
}
double Operation::real(std::string_view name, double fallback) const {
  return has(name) ? attr(name).f() : fallback;
}
Shape Operation::list(std::string_view name) const {
  return {attr(name).list().i().begin(), attr(name).list().i().end()};
}
DType Operation::dtype(std::string_view name, DType fallback) const {
  return has(name) ? required_dtype(attr(name).type()) : fallback;
}

const Rule* find_rule(std::string_view op) {
  static const auto rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto family :
         {elementwise_rules, quantization_rules, array_rules, indexing_rules, reduction_rules,
          network_rules, state_rules, list_rules, random_rules}) {
      for (const Rule& rule : family()) {
        for (const std::string_view name : words_of(rule.ops)) all.emplace(name, rule);
      }
    }
    return all;
  }();
  const auto found = rules.find(op);
  return found != rules.end() ? &found->second : nullptr;
}

Tensors outputs_of(const Operation& n, std::size_t wanted) {
  const auto custom = find_custom_rule(Source::tensorflow, n.def.op());
  if (!custom) return by_rule(*find_rule(n.def.op()), n);
  SourceNode node{.op = n.def.op(), .inputs = n.inputs, .attributes = {}, .output_count = wanted};
  for (const auto& attribute : n.def.attr()) {
    if (!attribute.key().starts_with('_'))
      node.attributes.emplace(attribute.key(), setting_of(attribute.value()));
  }
  return (*custom)(std::move(node));
}

std::size_t position_of(const proto::NodeDef& node, const Reference& reference) {
  const Rule* rule = find_rule(node.op());
  std::string_view outputs = rule != nullptr ? rule->outputs : "";
  if (node.op().ends_with("Switch")) outputs = "output_false output_true";
  if (node.op().ends_with("Merge")) outputs = "output value_index";
  for (std::size_t place = 0; const std::string_view entry : words_of(outputs)) {
    if (entry.substr(0, entry.find_first_of(":=*[")) == reference.output)
      return place + reference.index;
    ++place;
  }
  return reference.index;
}

Tensor unsupported(const Operation& n, std::size_t index, const std::string& message) {
  const std::optional<DType> dtype = dtype_from(likely_type(n, static_cast<int>(index)));
  Attributes attributes{{"message", message}};
  if (!dtype) attributes.emplace_back(".texts", std::vector<std::string>());
  return get_default_graph().state().add(unsupported_op, n.inputs,
                                         {dtype.value_or(DType::bool_), {}, false}, attributes);
}

std::unordered_set<const Node*> broken_nodes(const Tensors& roots, const Tensors& lost) {
  std::unordered_set<const Node*> broken;
  for (const Tensor& x : lost) broken.insert(&x.node());
  const auto is_broken = [&](const Tensor& x) {
    return is_op(x, unsupported_op) || broken.contains(&x.node());
  };
  const auto has_broken = [&](const Tensors& nodes) {
    return std::ranges::any_of(nodes, is_broken);
  };
  for (const Tensor& x : topological_order(roots)) {
    if (is_broken(x) || has_broken(x.node().inputs) || has_broken(x.node().after) ||
        std::ranges::any_of(subgraphs_of(x), has_broken, &Subgraph::nodes))
      broken.insert(&x.node());
  }
  return broken;
}

Tensor texts(const Tensors& inputs, std::vector<std::string> strings) {
  return get_default_graph().state().add(
      unsupported_op, inputs, no_value_type,
      {{"message", std::string("plait has no tensors of strings")},
       {".texts", std::move(strings)}});
}

bool is_opaque(const Tensor& x) {
  return is_op(x, unsupported_op) && x.node().attributes.back().name == ".texts";
}

std::vector<std::string> texts_of(const Tensor& x) {
  return Call(x).attr<std::vector<std::string>>(".texts");
}

Tensors adjoint(const std::function<Tensor(const Tensors&)>& forward, Tensors xs,
                const Tensor& dy) {
  const bool is_differentiated = is_grad_enabled();
  const GradMode recording(true);
  for (Tensor& x : xs) {
    x = apply(identity_op, {x});
    x.node().requires_grad = true;
  }
  return grad(Tensors{forward(xs)}, xs, {{dy}, is_differentiated});
}

}  // namespace plait::tensorflow
