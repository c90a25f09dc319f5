// Reverse-mode differentiation. Tape and graph are one structure, and gradient rules call public
// ops, so this one walk serves eager code, traces and higher orders.
#include <algorithm>
#include <limits>
#include <unordered_set>

#include "autograd/backward_filter.hpp"
#include "autograd/deferred_gradient.hpp"
#include "autograd/rules.hpp"
#include "core/graph/anomaly.hpp"
#include "core/graph/dag.hpp"
#include "core/graph/identity.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

std::atomic<MakeBackwardFilter> make_filter{nullptr};

/// Holds the filter of one call of backward(), if that has any.
class FilterScope {
 public:
  explicit FilterScope(const Tensor& root) : outer_(current) {
    if (const MakeBackwardFilter make = make_filter) filter_ = make(root);
    current = filter_.get();
  }
  ~FilterScope() { current = outer_; }
  FilterScope(const FilterScope&) = delete;
  FilterScope& operator=(const FilterScope&) = delete;

  static inline thread_local BackwardFilter* current = nullptr;

 private:
  BackwardFilter* outer_;
  std::unique_ptr<BackwardFilter> filter_;
};

/// What a node's gradient is reported for: its variable, if it is a reading of one.
const Tensor& owner_of(const Tensor& x) { return x.node().source.defined() ? x.node().source : x; }

void accumulate(Tensor& total, const Tensor& more) {
  if (!total.defined()) {
    total = more;
  } else if (more.node().type.kind == Type::Kind::sequence) {
    Tensors elements = total.node().inputs;
    std::vector<std::int64_t> positions = Call(total).ints("index");
    std::ranges::copy(more.node().inputs, std::back_inserter(elements));
    std::ranges::copy(Call(more).ints("index"), std::back_inserter(positions));
    total = partial_sequence(std::move(elements), std::move(positions));
  } else {
    total = total + more;
  }
}

/// Stands in for the op of a node that backward() has passed and emptied.
const Op released_op{.name = "released"};

void release(Node& node) {
  if (node.op == nullptr || !(node.has_data() || node.type.kind == Type::Kind::sequence)) return;
  node.op = &released_op;
  node.inputs.clear();
}

std::vector<std::uint64_t> hook_ids(const Tensor& x) {
  std::vector<std::uint64_t> ids;
  if (x.node().hooks) std::ranges::copy(std::views::keys(*x.node().hooks), std::back_inserter(ids));
  return ids;
}

Tensor after_hooks(const Tensor& x, Tensor gradient) {
  if (!x.node().hooks) return gradient;
  // A copy, since a hook may remove itself.
  for (const auto& [order, hook] : std::map(*x.node().hooks)) {
    const Tensor other = hook(gradient);
    if (!other.defined()) continue;
    if (other.shape() != x.shape())
      fail("a hook on a tensor of {} gave a gradient of {}", to_string(x.shape()),
           to_string(other.shape()));
    gradient = astype(other, x.dtype()).to(x.device());
  }
  return gradient;
}

Tensors input_gradients(const Tensor& node, const std::vector<bool>& needed, const Tensor& dy) {
  const Op& op = *node.node().op;
  const OriginScope origin(node.node().origin);
  const BackwardScope backward(op);
  if (!node.node().type.is_static()) fail("grad: the shape of \"{}\" is not known yet", op.name);
  // A filter has to see the nodes within a definition, in every pass.
  const auto gradients = FilterScope::current != nullptr ? rule_gradients : fused_rule_gradients;
  return gradients(Call(node, &needed), dy);
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (!has_static_shape(output) && can_defer_gradients()) {
    const Tensor seed = given.defined() ? given : scalar_tensor(1, output.dtype());
    return reshape(astype(seed, output.dtype()).to(output.device()), shape_of(output));
  }
  if (!given.defined()) {
    if (output.size() != 1)
      fail("grad: an output of shape {} needs a gradient of that shape", to_string(output.shape()));
    return ones_like(output);
  }
  if (given.shape() != output.shape()) {
    fail("grad: the output is {}, but its gradient is {}", to_string(output.shape()),
         to_string(given.shape()));
  }
  return fitted_to(output, read(given));
}

/// The pass has met a result of `trial` that was not taped, and so lacks a term for its weights.
void require_complete(const Trial& trial, const std::unordered_set<std::uint64_t>& reached) {
  const auto is_reached = [&](std::uint64_t id) { return reached.contains(id); };
  if (!trial.is_over || std::ranges::none_of(trial.weights, is_reached)) return;
  fail(
      "grad: the output depends on a result that a loaded Model gave without recording gradients, "
      "before its parameters were asked for. Call train() or parameters() first, or detach() that "
      "result");
}

/// Calls `report` with each gradient of a node that is wanted. No node older than `oldest` is.
void backpropagate(const Tensors& outputs, const Tensors& seeds, std::uint64_t oldest,
                   bool retain_graph, const std::function<bool(const Tensor&)>& is_wanted,
                   const std::function<void(const Tensor&, const Tensor&)>& report) {
  const auto is_dead_end = [oldest](const Node& node) {
    return !node.requires_grad || node.id < oldest;
  };
  Tensors order = topological_order(outputs, is_dead_end);
  std::unordered_set<const Node*> useful;
  const auto is_useful = [&](const Tensor& x) { return useful.contains(&x.node()); };
  for (const Tensor& x : order) {
    if (x.node().op == &released_op && x.node().id > oldest) {
      fail(
          "backward() has passed through this graph already, and freed it. Compute the result "
          "again, detach() what is carried over from an earlier step, or give the first call "
          "retain_graph");
    }
    if (!is_dead_end(x.node()) &&
        (is_wanted(x) || std::ranges::any_of(x.node().inputs, is_useful))) {
      useful.insert(&x.node());
    }
  }

  NodeMap<Tensor> pending;
  std::unordered_set<std::uint64_t> reached;
  std::unordered_set<std::shared_ptr<const Trial>> untaped;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    accumulate(pending[&outputs[i].node()],
               seed_for(outputs[i], i < seeds.size() ? seeds[i] : Tensor()));
  }
  for (; !order.empty(); order.pop_back()) {
    const Tensor& x = order.back();
    const auto entry = pending.extract(&x.node());
    if (entry.empty() || !is_useful(x)) continue;
    const Tensor dy = after_hooks(x, entry.mapped());
    if (is_wanted(x)) {
      report(x, dy);
      reached.insert(owner_of(x).node().id);
    }

    const bool defers = is_dynamic(x) && can_defer_gradients();
    const Tensors operands = defers ? tensor_operands(x) : Tensors();
    const Tensors& inputs = defers ? operands : x.node().inputs;
    std::vector<bool> needed;
    std::ranges::transform(inputs, std::back_inserter(needed), is_useful);
    if (std::ranges::count(needed, true) == 0) continue;
    for (const Tensor& input : inputs) {
      if (!input.requires_grad() && input.node().trial) untaped.insert(input.node().trial);
    }
    const auto rule = [&](const Tensor& given) {
      return defers ? deferred_gradients(x, inputs, needed, given)
                    : input_gradients(x, needed, given);
    };
    BackwardFilter* const filter = FilterScope::current;
    const Tensors gradients = filter != nullptr ? filter->through(x, dy, rule) : rule(dy);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!needed[i] || !gradients[i].defined()) continue;
      accumulate(pending[&inputs[i].node()],
                 defers ? gradients[i] : fitted_to(inputs[i], gradients[i]));
    }
    if (!retain_graph) release(x.node());
  }
  for (const std::shared_ptr<const Trial>& trial : untaped) require_complete(*trial, reached);
}

}  // namespace

void filter_backward_passes(MakeBackwardFilter make) { make_filter = make; }

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  NodeMap<Tensor> totals;
  std::uint64_t oldest = std::numeric_limits<std::uint64_t>::max();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) fail("grad: input {} does not require a gradient", i);
    totals[&inputs[i].node()] = Tensor();
    oldest = std::min(oldest, inputs[i].node().id);
  }
  Tensors roots;
  {
    const GradMode linked(true);
    std::ranges::transform(outputs, std::back_inserter(roots), read);
  }

  const GradMode mode(options.create_graph);
  const auto key_of = [&](const Tensor& x) {
    return totals.contains(&x.node()) ? &x.node() : &owner_of(x).node();
  };
  backpropagate(
      roots, options.grad_outputs, oldest, true,
      [&](const Tensor& x) { return totals.contains(key_of(x)); },
      [&](const Tensor& x, const Tensor& gradient) { accumulate(totals[key_of(x)], gradient); });

  Tensors gradients;
  for (const Tensor& input : inputs) {
    const Tensor& total = totals[&input.node()];
    if (!total.defined()) {
      gradients.push_back(zeros_like(input));
    } else {
      gradients.push_back(input.is_variable() ? after_hooks(input, total) : total);
    }
  }
  return gradients;
}

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  if (!requires_grad()) {
    fail(
        "backward: the tensor was not computed from any that requires a gradient. A loaded Model "
        "stops recording gradients after its first calls, until train() or parameters() is called");
  }
  const GradMode linked(true);
  const Tensor root = read(*this);
  const NoGrad no_grad;
  const FilterScope filtering(root);
  // By the variable's id, so that the order of the assignments is the same in every run.
  std::map<std::uint64_t, Update> found;
  backpropagate(
      {root}, {gradient}, 0, retain_graph || Trace::current() != nullptr,
      [](const Tensor& x) { return x.node().source.defined(); },
      [&](const Tensor& x, const Tensor& more) {
        Update& total = found[x.node().source.node().id];
        total.variable = x.node().source;
        accumulate(total.value, more.to(total.variable.device()));
      });
  for (const auto& [id, more] : found) {
    expose(more.variable);
    if (Trace* trace = Trace::current()) {
      trace->assume([variable = more.variable, then = hook_ids(more.variable)] {
        return hook_ids(variable) == then;
      });
    }
    Tensor added = after_hooks(more.variable, more.value);
    if (BackwardFilter* filter = FilterScope::current) added = filter->into(more.variable, added);
    Tensor total = more.variable.grad();
    accumulate(total, added);
    more.variable.set_grad(total);
  }
}

HookHandle Tensor::register_hook(GradientHook hook) const {
  if (!requires_grad()) fail("register_hook: the tensor does not require a gradient");
  static std::atomic<std::uint64_t> registered{0};
  auto& hooks = node().hooks;
  if (!hooks) hooks = std::make_shared<std::map<std::uint64_t, GradientHook>>();
  const std::uint64_t order = registered++;
  hooks->emplace(order, std::move(hook));
  return {[order, held = std::weak_ptr(hooks)] {
    if (const auto alive = held.lock()) alive->erase(order);
  }};
}

}  // namespace plait
