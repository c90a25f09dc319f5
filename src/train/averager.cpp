#include "train/averager.hpp"

#include <algorithm>
#include <mutex>
#include <ranges>
#include <unordered_set>

#include "core/dag.hpp"
#include "core/variable.hpp"
#include "distributed/state.hpp"
#include "nn/support.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/distributed.hpp"
#include "train/optimizer_state.hpp"

namespace plait::optim {
namespace {

/// Until the first bucket leaves the link is idle, so it is this many times smaller.
constexpr std::size_t first_bucket_divisor = 16;

std::mutex registry_mutex;
std::vector<std::weak_ptr<Averager>> registry;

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
  return made;
}

Averager::Averager(Tensors parameters, std::size_t bucket_bytes)
    : parameters_(std::move(parameters)), bucket_bytes_(bucket_bytes) {
  std::ranges::copy_if(parameters_, std::back_inserter(unsized_), nn::is_unsized);
  const UntracedScope now;
  share_ = variable(scalar_tensor(1.0 / distributed::world_size(), DType::float64));
}

bool Averager::serves_any(const Tensors& parameters) const {
  std::unordered_set<const Node*> own;
  for (const Tensor& x : parameters_) own.insert(&x.node());
  return std::ranges::any_of(parameters, [&](const Tensor& x) { return own.contains(&x.node()); });
}

void Averager::follow_parameters() const {
  const UntracedScope now;
  move_variable(share_, parameters_.front().device());
}

void Averager::set_share(const Tensor& share) const {
  follow_parameters();
  share_.assign(share);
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

void Averager::accept() { accepted_stamp() = stamp(); }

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
  if (!unsized_.empty()) distributed::align(std::exchange(unsized_, {}));
  follow_parameters();
  for (const Tensors& bucket : buckets_of(with_gradients(), bucket_bytes_)) average(bucket);
  accept();
}

void Averager::average(const Tensors& bucket) const {
  const DType dtype = working_dtype(bucket[0]);
  Tensors parts;
  for (const Tensor& x : bucket)
    parts.push_back(reshape(astype(x.grad().defined() ? x.grad() : zeros_like(x), dtype), -1));
  const Tensor share = astype(share_, dtype).to(bucket[0].device());
  // A mean over no examples is NaN.
  const Tensor averages = distributed::all_reduce(where(share > 0, concat(parts) * share, 0));
  std::int64_t start = 0;
  for (const Tensor& x : bucket) {
    x.set_grad(reshape(slice(averages, start, start + x.size()), x.shape()));
    start += x.size();
  }
}

void average_gradients(const Tensors& parameters) {
  for (const auto& averager : averagers_of(parameters)) averager->average();
}

void accept_gradients(const Tensors& parameters) {
  for (const auto& averager : averagers_of(parameters)) averager->accept();
}

}  // namespace plait::optim
