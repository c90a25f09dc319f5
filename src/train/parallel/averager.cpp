#include "train/parallel/averager.hpp"

#include <algorithm>
#include <mutex>
#include <ranges>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "distributed/state.hpp"
#include "nn/support.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/distributed.hpp"
#include "train/optim/optimizer_state.hpp"
#include "train/parallel/process_group.hpp"

namespace plait::optim {
namespace {

/// The link is idle until the first bucket is sent, so that bucket is this many times smaller.
constexpr std::size_t first_bucket_divisor = 16;

/// The weight of gradients that no backward pass has weighted, such as those that are set by hand.
constexpr double unweighted = -1;

std::mutex registry_mutex;
std::vector<std::weak_ptr<Averager>> registry;

Tensor number(double value) { return scalar_tensor(value, DType::float64); }

Tensor equal_share() { return number(1.0 / distributed::world_size()); }

/// All-reduces `count`, together with the number of ranks that are in a backward pass.
Tensor pool_counts(const Tensor& count, bool is_in_pass) {
  return distributed::all_reduce(stack({count, full_like(count, is_in_pass ? 1 : 0)}));
}

/// The last parameters come first, as the backward pass reaches them first.
std::vector<Tensors> buckets_of(const Tensors& parameters, std::size_t bucket_bytes) {
  std::vector<Tensors> buckets;
  std::size_t bytes = 0;
  for (const Tensor& x : std::views::reverse(parameters)) {
    const auto takes = [&](const Tensors& bucket) {
      return bytes < bucket_bytes / (buckets.size() == 1 ? first_bucket_divisor : 1) &&
             working_dtype(bucket[0]) == working_dtype(x) && bucket[0].device() == x.device();
    };
    if (buckets.empty() || !takes(buckets.back())) {
      buckets.emplace_back();
      bytes = 0;
    }
    buckets.back().push_back(x);
    bytes += byte_size(working_dtype(x), x.size());
  }
  return buckets;
}

}  // namespace

std::shared_ptr<Averager> Averager::make(Tensors parameters, std::size_t bucket_bytes) {
  std::shared_ptr<Averager> made(new Averager(std::move(parameters), bucket_bytes));
  const std::scoped_lock lock(registry_mutex);
  registry.push_back(made);
  filter_backward_passes(make_rank_weighting);
  return made;
}

Averager::Averager(Tensors parameters, std::size_t bucket_bytes)
    : parameters_(std::move(parameters)), bucket_bytes_(bucket_bytes) {
  std::ranges::copy_if(parameters_, std::back_inserter(unsized_), nn::is_unsized);
  const UntracedScope now;
  share_ = variable(equal_share());
  weight_ = variable(number(unweighted));
}

bool Averager::serves_any(const Tensors& parameters) const {
  std::unordered_set<const Node*> own;
  for (const Tensor& x : parameters_) own.insert(&x.node());
  return std::ranges::any_of(parameters, [&](const Tensor& x) { return own.contains(&x.node()); });
}

void Averager::follow_parameters() const {
  const UntracedScope now;
  for (const Tensor& cell : {share_, weight_}) move_variable(cell, parameters_.front().device());
}

Tensor Averager::share() const {
  follow_parameters();
  return read(computable(share_));
}

void Averager::set_share(double share, bool is_ambiguous) {
  share_.assign(number(share));
  weights_each_pass_ = true;
  is_ambiguous_ = is_ambiguous;
}

void Averager::set_examples(std::int64_t count) {
  wait_for_passes();
  // A loop may give the count after backward(), which then must not use the previous step's count.
  if (!weights_each_pass_) {
    const bool is_late = has_gradients() && accepted_stamp() != stamp();
    weights_each_pass_ = Trace::current() != nullptr ? !is_late : !ProcessGroup(true).any(is_late);
  }
  follow_parameters();
  const Tensor own = scalar_tensor(count, widest_float(share_.device()));
  share_.assign(own / maximum(distributed::all_reduce(own), 1));
  is_ambiguous_ = false;
}

void Averager::reset_share() {
  share_.assign(equal_share());
  weights_each_pass_ = is_ambiguous_ = false;
}

std::uint64_t Averager::activity() const { return weight_.node().cell->version; }

bool Averager::weights_each_pass() const {
  if (Trace* trace = Trace::current()) {
    trace->assume([self = shared_from_this(), then = weights_each_pass_] {
      return self->weights_each_pass_ == then && !self->is_ambiguous_;
    });
  }
  return weights_each_pass_;
}

bool Averager::has_gradients() const {
  return std::ranges::any_of(parameters_, [](const Tensor& x) { return x.grad().defined(); });
}

Tensor Averager::gradients_weight() const {
  const Tensor otherwise = share();
  const Tensor weight = computable(weight_);
  return where(weight == unweighted, otherwise, weight);
}

Tensor Averager::begin_pass(const Averager& leader) const {
  if (is_ambiguous_) {
    fail(
        "backward: shard() has handed out parts of different sizes with no backward() between "
        "them, so it is unclear which this is for. Use each part before you take the next, or call "
        "set_examples()");
  }
  if (&leader != this) share_.assign(leader.share());
  if (!has_gradients()) {
    weight_.assign(share());
    return {};
  }
  // Accumulated batches have different shares, so each share is multiplied into its gradients, and
  // the ranks then have equal weight.
  const int ranks = distributed::world_size();
  const Tensor factor = gradients_weight() * ranks;
  for (const Tensor& x : parameters_) {
    if (x.grad().defined()) x.set_grad(weighted(x.grad(), factor));
  }
  weight_.assign(equal_share());
  return share() * ranks;
}

Tensor Averager::share_of(const Tensor& count) const {
  const Tensor examples = share();
  const Tensor own = where(examples > 0, astype(count.to(examples.device()), examples.dtype()), 0);
  return where(own == 0, 0, own / reshape(slice(pool_counts(own, true), 0, 1), Shape{}));
}

/// Eager code may skip a backward pass on some ranks. Those ranks join the others' pool_counts()
/// here.
void Averager::wait_for_passes() const {
  if (!weights_each_pass_ || Trace::current() != nullptr) return;
  const Tensor none = zeros_like(share());
  while (pool_counts(none, false).to_vector<double>()[1] > 0) {
  }
}

Averager::Stamp Averager::stamp() const {
  Stamp numbers;
  for (const Tensor& x : parameters_) {
    if (Trace::current() == nullptr) {
      numbers.push_back(gradient_cell(x).node().cell->version);
    } else {
      numbers.push_back(x.grad().defined() ? x.grad().node().id : 0);
    }
  }
  return numbers;
}

Averager::Stamp& Averager::accepted_stamp() {
  return Trace::current() == nullptr ? accepted_eagerly_ : accepted_in_trace_;
}

/// Eager code may branch on its data, and so reach a parameter on some ranks only.
Tensors Averager::with_gradients() const {
  std::vector<std::int32_t> found;
  for (const Tensor& x : parameters_) found.push_back(x.grad().defined() ? 1 : 0);
  if (Trace::current() == nullptr) {
    const DeviceScope on_the_cpu{Device()};
    found = distributed::all_reduce(tensor(found)).to_vector<std::int32_t>();
  }
  Tensors reached;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] > 0) reached.push_back(parameters_[i]);
  }
  return reached;
}

void Averager::average() {
  if (accepted_stamp() == stamp()) return;
  const NoGrad no_grad;
  wait_for_passes();
  if (!unsized_.empty()) distributed::align(std::exchange(unsized_, {}));
  const Tensor weight = gradients_weight();
  for (const Tensors& bucket : buckets_of(with_gradients(), bucket_bytes_)) average(bucket, weight);
  weight_.assign(number(unweighted));
  accept();
}

void Averager::average(const Tensors& bucket, const Tensor& weight) const {
  const DType dtype = working_dtype(bucket[0]);
  Tensors parts;
  for (const Tensor& x : bucket)
    parts.push_back(reshape(astype(x.grad().defined() ? x.grad() : zeros_like(x), dtype), -1));
  const Tensor averages = distributed::all_reduce(weighted(concat(parts), weight));
  std::int64_t start = 0;
  for (const Tensor& x : bucket) {
    x.set_grad(reshape(slice(averages, start, start + x.size()), x.shape()));
    start += x.size();
  }
}

Tensor weighted(const Tensor& x, const Tensor& weight) {
  const Tensor factor = astype(weight, widened(x).dtype()).to(x.device());
  return astype(where(factor == 0, 0, widened(x) * factor), x.dtype());
}

std::vector<std::shared_ptr<Averager>> averagers_of(const Tensors& parameters) {
  const std::scoped_lock lock(registry_mutex);
  std::erase_if(registry, [](const auto& known) { return known.expired(); });
  std::vector<std::shared_ptr<Averager>> found;
  for (const auto& known : registry) {
    if (auto alive = known.lock(); alive && alive->serves_any(parameters))
      found.push_back(std::move(alive));
  }
  return found;
}

void average_gradients(const Tensors& parameters) {
  for (const auto& averager : averagers_of(parameters)) averager->average();
}

void accept_gradients(const Tensors& parameters) {
  for (const auto& averager : averagers_of(parameters)) averager->accept();
}

}  // namespace plait::optim
