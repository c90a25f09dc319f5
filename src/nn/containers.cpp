// ModuleList and Sequential, and the layers that only reshape.
#include "plait/nn/containers.hpp"

#include <string>

#include "core/support/fail.hpp"
#include "ops/network/layers.hpp"
#include "plait/manipulation.hpp"

namespace plait::nn {

void ModuleList::append(std::shared_ptr<Module> module) {
  // A child that was registered by name may already use this number.
  std::size_t number = size();
  while (find_child(std::to_string(number))) ++number;
  register_module(std::to_string(number), std::move(module));
}

const std::shared_ptr<Module>& ModuleList::operator[](std::int64_t index) const {
  const std::int64_t count = std::ssize(named_children());
  if (index < -count || index >= count)
    fail("index {} is out of range for {} modules", index, count);
  return named_children()[index < 0 ? index + count : index].second;
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor y = x;
  for (const auto& [name, module] : named_children()) y = (*module)(y);
  return y;
}

Identity::Identity() : Lambda([](const Tensor& x) { return x; }) {}

Flatten::Flatten(int start_dim, int end_dim)
    : Functional({start_dim, end_dim}, [](const Tensor& x, const FlattenOptions& options) {
        return flatten(x, options.start_dim, options.end_dim);
      }) {}

Unflatten::Unflatten(int dim, const Ints& unflattened_size)
    : Functional({dim, unflattened_size.values()},
                 [](const Tensor& x, const UnflattenOptions& options) {
                   return unflatten(x, options.dim, options.unflattened_size);
                 }) {}

}  // namespace plait::nn
