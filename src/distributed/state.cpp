#include "distributed/state.hpp"

#include "core/graph/dag.hpp"
#include "core/support/fail.hpp"
#include "core/tensor/variable.hpp"
#include "nn/support.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "plait/distributed.hpp"

namespace plait::distributed {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Broadcasts a list whose length only the source knows.
Numbers broadcast_numbers(Numbers numbers, int source = 0) {
  const DeviceScope on_the_cpu{Device()};
  numbers.resize(broadcast(tensor({std::ssize(numbers)}), source).item<std::size_t>());
  return broadcast(tensor(numbers), source).to_vector<std::int64_t>();
}

std::string broadcast_text(const std::string& text, int source = 0) {
  const Numbers codes = broadcast_numbers({text.begin(), text.end()}, source);
  return {codes.begin(), codes.end()};
}

std::string describe(const Tensor& x) {
  const std::string& device = x.device().name();
  return fmt::format("{} on {}", to_string(x.node().type), device.substr(0, device.find(':')));
}

}  // namespace

void align(const Tensors& variables, int source) {
  const UntracedScope now;
  const NoGrad no_grad;
  const auto require_same = [source](const std::string& own) {
    if (const std::string theirs = broadcast_text(own, source); theirs != own)
      fail("the ranks' models differ: rank {} has {}, and rank {} has {}", source, theirs, rank(),
           own);
  };
  require_same(fmt::format("{} tensors", variables.size()));
  for (const Tensor& x : variables) {
    require_same(describe(x));
    if (x.size() > 0) x.assign(broadcast(snapshot(x), source));
  }
}

TensorMap broadcast_map(const TensorMap& tensors) {
  const UntracedScope now;
  const NoGrad no_grad;
  const bool sends = rank() == 0;
  auto next = tensors.begin();
  TensorMap arrived;
  for (std::int64_t left = broadcast_numbers({std::ssize(tensors)})[0]; left > 0; --left) {
    const auto [name, x] =
        sends ? *next++ : TensorMap::value_type("", scalar_tensor(0, DType::int8));
    const std::string key = broadcast_text(name);
    const auto dtype = static_cast<DType>(broadcast_numbers({static_cast<int>(x.dtype())})[0]);
    const Shape shape = broadcast_numbers(x.shape());
    arrived[key] = broadcast(sends ? x.to(Device()) : allocate_tensor(shape, dtype));
  }
  return arrived;
}

void broadcast_state(nn::Module& module, int src) {
  align(nn::parameters_and_buffers(module), src);
}

}  // namespace plait::distributed
