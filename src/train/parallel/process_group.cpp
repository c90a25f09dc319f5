#include "train/parallel/process_group.hpp"

#include "core/tensor/layout.hpp"
#include "distributed/state.hpp"
#include "plait/creation.hpp"
#include "plait/distributed.hpp"

namespace plait {
namespace {

std::vector<double> summed(const std::vector<double>& own) {
  const DeviceScope on_the_cpu{Device()};
  return distributed::all_reduce(tensor(own)).to_vector<double>();
}

}  // namespace

ProcessGroup::ProcessGroup(bool of_all_ranks)
    : rank_(of_all_ranks ? distributed::rank() : 0),
      size_(of_all_ranks ? distributed::world_size() : 1) {}

std::int64_t ProcessGroup::start_of(int rank, std::int64_t count) const {
  return ceil_div(count * rank, size_);
}

std::int64_t ProcessGroup::part_of(std::int64_t count) const {
  return start_of(rank_ + 1, count) - start_of(rank_, count);
}

Dataset::Indices ProcessGroup::part_of(Dataset::Indices all) const {
  return all.subspan(start_of(rank_, std::ssize(all)), part_of(std::ssize(all)));
}

bool ProcessGroup::any(bool own) const {
  return size_ == 1 ? own : summed({own ? 1.0 : 0.0})[0] > 0;
}

Totals ProcessGroup::sum(Totals own, const std::vector<std::string>& names) const {
  if (size_ == 1) return own;
  std::vector<double> values;
  values.reserve((2 * names.size()) + 1);
  for (const std::string& name : names)
    values.insert(values.end(), {own.sums[name], own.counts[name]});
  values.push_back(static_cast<double>(own.examples));
  values = summed(values);
  for (std::size_t i = 0; i < names.size(); ++i) {
    own.sums[names[i]] = values[2 * i];
    own.counts[names[i]] = values[(2 * i) + 1];
  }
  own.examples = static_cast<std::int64_t>(values.back());
  return own;
}

TensorMap ProcessGroup::from_leader(const TensorMap& tensors) const {
  return size_ == 1 ? tensors : distributed::broadcast_map(tensors);
}

void ProcessGroup::copy_leaders_buffers(const nn::Module& model) const {
  if (size_ == 1) return;
  Tensors buffers;
  for (const auto& [name, buffer] : model.named_buffers()) buffers.push_back(buffer);
  distributed::align(buffers);
}

}  // namespace plait
