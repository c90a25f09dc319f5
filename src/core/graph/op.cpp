#include "core/graph/op.hpp"

#include <algorithm>
#include <new>

#include "core/graph/anomaly.hpp"
#include "core/graph/dag.hpp"
#include "core/graph/folding_limit.hpp"
#include "core/graph/identity.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/narrow.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

thread_local bool grad_enabled = true;
thread_local int reference_scopes = 0;
/// Only the outermost op, which the user called, adds its name to an error.
thread_local int apply_depth = 0;

bool has_data(const Tensor& x) { return x.node().has_data(); }
bool is_resolved(const Tensor& x) { return has_static_shape(x) || is_listed(x); }

/// Turns `Ints` attributes into lists if they are known, and else into Pending extra inputs.
/// Returns whether any is pending.
bool resolve_attributes(Attributes& attributes, Tensors& inputs) {
  std::size_t first_pending = inputs.size();
  for (Attribute& attribute : attributes) {
    if (const auto* ints = std::get_if<Ints>(&attribute.value)) {
      if (ints->pending().defined()) {
        inputs.push_back(ints->pending());
        attribute.value = Pending{inputs.size() - 1};
      } else {
        attribute.value = std::vector(ints->values());
      }
    }
    if (const auto* pending = std::get_if<Pending>(&attribute.value)) {
      first_pending = std::min(first_pending, pending->input);
    }
  }
  if (!std::all_of(inputs.begin() + first_pending, inputs.end(), has_data)) return true;
  for (Attribute& attribute : attributes) {
    if (const auto* pending = std::get_if<Pending>(&attribute.value)) {
      attribute.value = inputs[pending->input].to_vector<std::int64_t>();
    }
  }
  inputs.resize(first_pending);
  return false;
}

/// CPU scalars may be combined with any device. So may a trace's constants, which live on the CPU.
void gather_on_device(Node& node) {
  for (Tensor& input : node.inputs) {
    if (input.device() == node.device || (!input.is_gpu() && input.ndim() == 0)) continue;
    if (input.is_gpu() || Trace::current() == nullptr) {
      fail("the operands are on different devices, {} and {}; move one with to()",
           node.device.name(), input.device().name());
    }
    input = input.to(node.device);
  }
}

void run_now(const Tensor& result) {
  Node& node = result.node();
  gather_on_device(node);
  if (node.op->view != nullptr) {
    const Call call(result);
    Data source = call.input(0).node().data;
    std::optional<Layout> layout = node.op->view(call, source.layout);
    if (!layout) {
      const NoGrad no_grad;
      source = call.input(0).clone().node().data;
      layout = node.op->view(call, source.layout);
    }
    node.data = {std::move(source.storage), std::move(layout).value()};
  } else if (result.size() == 0) {
    node.data = allocate_tensor(node.type.shape, node.type.dtype, node.device).node().data;
  } else {
    // Anomalies are reported for this op, not for the ops that a back end decomposes it into.
    const DetectAnomaly unchecked(false);
    node.device.backend().evaluate(result);
  }
}

/// Whether a call is recorded although all its inputs are concrete.
bool stays_in_trace(const Call& call) {
  const auto is_weight = [](const Tensor& x) {
    return x.node().data.storage->holds_weights && x.size() > most_setting_elements;
  };
  if (Trace::current() == nullptr) return false;
  const Op& op = *call.output().node().op;
  // Such an op has not expanded and cannot run otherwise: it is waiting for the Model's mode.
  const bool only_expands = op.expand != nullptr && op.view == nullptr && op.decompose == nullptr &&
                            op.reference == nullptr && !op.is_scalar();
  if (only_expands && records_a_model()) return true;
  std::int64_t largest = call.output().size();
  for (const Tensor& x : call.inputs()) largest = std::max(largest, x.size());
  if (op.unpacks && largest > most_setting_elements) return true;
  if (op.view != nullptr && op.view(call, call.input(0).node().data.layout)) return false;
  return std::ranges::any_of(call.inputs(), is_weight) || !FoldingLimit::admits(largest);
}

/// Runs an op that does not support narrow dtypes on their raw bytes, if it only moves elements.
Tensor through_bytes(const Node& node) {
  Tensors inputs = node.inputs;
  for (Tensor& x : inputs) {
    if (node.op->operands == Operands::numbers) require_numbers(x.dtype());
    if (is_narrow(x.dtype()) && x.dtype() == node.type.dtype) x = reinterpret(x, DType::uint8);
    require_numbers(x.dtype());
  }
  return reinterpret(apply(*node.op, std::move(inputs), node.attributes), node.type.dtype);
}

Tensor build(const Op& op, Tensors inputs, Attributes attributes) {
  GraphRecorder* recorder = recorder_of(inputs);
  if (op.effectful && SymbolScope::current() != nullptr)
    recorder = SymbolScope::current()->recorder;
  for (Tensor& input : inputs) {
    if (recorder == nullptr && input.is_variable()) {
      input = read(input);
      if (is_symbol(input)) recorder = input.node().symbol->recorder.get();
    }
    if (op.operands != Operands::anything && is_sequence(input)) {
      fail("it takes tensors, not sequences");
    }
  }
  const bool pending = resolve_attributes(attributes, inputs);
  if (pending) recorder = recorder_of(inputs);
  if (recorder != nullptr) {
    for (Tensor& input : inputs) input = recorder->admit(input);
  }

  if (grad_enabled && Trace::current() == nullptr && std::ranges::any_of(inputs, extends_tape))
    std::ranges::transform(inputs, inputs.begin(), kept_for_tape);

  Tensor result(std::make_shared<Node>());
  Node& node = result.node();
  node.op = &op;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  const auto on_gpu = std::ranges::find_if(node.inputs, &Tensor::is_gpu);
  if (on_gpu != node.inputs.end()) node.device = on_gpu->device();
  node.origin = OriginScope::current();
  const Call call(result);
  node.type.dtype = op.dtype != nullptr ? op.dtype(call) : call.input(0).dtype();
  if (op.kind != nullptr) node.type.kind = op.kind(call);
  node.type.ranked = op.shape != nullptr && !pending && std::ranges::all_of(node.inputs, is_ranked);
  if (node.type.ranked) {
    node.type.shape = op.shape(call);
    element_count(node.type.shape);
  }

  if (recorder != nullptr) {
    node.blocks_grad = !grad_enabled;
    recorder->enlist(result);
    return result;
  }

  const bool ready = !pending && std::ranges::all_of(node.inputs, is_resolved) &&
                     std::all_of(node.inputs.end() - op.value_inputs, node.inputs.end(), has_data);
  if (ready && op.expand != nullptr) {
    if (Tensor replacement = op.expand(call); replacement.defined()) return replacement;
  }
  if (ready && op.operands != Operands::anything && op.view == nullptr &&
      std::ranges::any_of(node.inputs, is_narrow, &Tensor::dtype)) {
    return through_bytes(node);
  }

  // The results of a deferred op may hold floats, whatever the dtype of their sequence.
  const bool holds_floats = is_floating(node.type.dtype) || (!ready && is_sequence(result));
  node.requires_grad =
      grad_enabled && holds_floats && std::ranges::any_of(node.inputs, extends_tape);
  if (op.effectful && Trace::current() != nullptr) {
    Trace::current()->add_effect(result);
  } else if (ready && node.type.is_static() && !node.has_data() &&
             std::ranges::all_of(node.inputs, has_data) && !stays_in_trace(call)) {
    run_now(result);
    if (is_detecting_anomalies()) check_for_anomaly(result);
  }
  if (!node.has_data()) {
    node.blocks_grad = !grad_enabled;
    return result;
  }
  if (grad_enabled && is_floating(node.type.dtype)) inherit_trial(node);
  if (node.requires_grad) {
    rely_on(node.data);
  } else {
    // Off the tape, a result must not keep its inputs alive.
    node.op = nullptr;
    node.inputs.clear();
  }
  return result;
}

}  // namespace

Tensor apply(const Op& op, Tensors inputs, Attributes attributes) {
  struct Depth {
    bool outermost = apply_depth++ == 0;
    ~Depth() { --apply_depth; }
  } const depth;
  try {
    return build(op, std::move(inputs), std::move(attributes));
  } catch (const Error& error) {
    if (!depth.outermost) throw;
    fail_at(OriginScope::current().get(), fmt::format("{}: {}", op.name, error.what()));
  } catch (const std::bad_alloc&) {
    if (!depth.outermost) throw;
    fail_at(OriginScope::current().get(), fmt::format("{}: the host is out of memory", op.name));
  }
}

Tensor reapply(const Tensor& node, Tensors inputs) {
  const Node& old = node.node();
  const OriginScope origin(old.origin);
  const GradMode mode(grad_enabled && !old.blocks_grad);
  return apply(*old.op, std::move(inputs), old.attributes);
}

std::span<const Tensor> deciding_inputs(const Node& node) {
  if (!node.is_recorded()) return {};
  std::size_t count = node.op->value_inputs;
  for (const Attribute& attribute : node.attributes) {
    if (std::holds_alternative<Pending>(attribute.value)) ++count;
  }
  return std::span(node.inputs).last(count);
}

Tensor Call::optional_input(std::size_t i) const {
  return i < inputs().size() ? input(i) : Tensor();
}

bool Call::has(std::string_view name) const {
  return std::ranges::count(node_.attributes, name, &Attribute::name) > 0;
}

const AttributeValue& Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found == node_.attributes.end()) fail("there is no attribute \"{}\"", name);
  return found->value;
}

const std::vector<std::int64_t>& Call::ints(std::string_view name) const {
  return std::get<std::vector<std::int64_t>>(find(name));
}

std::int64_t Call::one_int(std::string_view name) const {
  const std::vector<std::int64_t>& values = ints(name);
  if (values.size() != 1) fail("{} must be one integer, not {}", name, values.size());
  return values[0];
}

int Call::axis() const { return normalize_axis(one_int("axis"), shape(0).size()); }

std::vector<std::int64_t> Call::axes() const {
  std::vector<std::int64_t> axes = ints("axes");
  if (axes.empty()) {
    const Order all = row_major(shape(0).size());
    return {all.begin(), all.end()};
  }
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, shape(0).size());
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail("axis {} is given twice", *twice);
  }
  return axes;
}

Shape same_as_input(const Call& call) { return call.shape(0); }
DType dtype_attribute(const Call& call) { return call.attr<DType>("dtype"); }
Type::Kind kind_attribute(const Call& call) { return call.attr<Type::Kind>("kind"); }

ReferenceScope::ReferenceScope() { ++reference_scopes; }
ReferenceScope::~ReferenceScope() { --reference_scopes; }
bool ReferenceScope::active() { return reference_scopes > 0; }

bool is_grad_enabled() { return grad_enabled; }
GradMode::GradMode(bool enabled) : outer_(std::exchange(grad_enabled, enabled)) {}
GradMode::~GradMode() { grad_enabled = outer_; }

}  // namespace plait
