// The compiler's part in an exchange, which needs no second process. test_distributed.py has those.
#include <gtest/gtest.h>

#include "compiler/passes/passes.hpp"
#include "ops/control/exchange.hpp"
#include "plait/plait.hpp"

namespace plait {
namespace {

Tensor sent(const Tensor& x) { return apply(exchange_op, {x}, {{"kind", Exchange::Kind::reduce}}); }

std::vector<std::string_view> ops_of(const Dag& graph) {
  std::vector<std::string_view> names;
  for (const Tensor& x : topological_order(graph.roots())) {
    if (x.node().op != nullptr) names.push_back(x.node().op->name);
  }
  return names;
}

TEST(Exchanges, StartWithTheirPackingAsSoonAsTheirDataIsReady) {
  Trace trace(Trace::Mode::evaluation);
  const Tensor x = make_placeholder({DType::float32, {4, 4}});
  const Tensor early = matmul(x, x);
  const Tensor late = softmax(early);
  const Tensor first = sent(exp(early));
  const Tensor second = sent(tanh(late));
  const Dag graph = trace.finish({x}, {first + second});
  EXPECT_EQ(ops_of(hoist_exchanges(graph)),
            (std::vector<std::string_view>{"matmul", "exp", "exchange", "softmax", "tanh",
                                           "exchange", "add"}));
}

TEST(Exchanges, KeepTheirOrder) {
  Trace trace(Trace::Mode::evaluation);
  const Tensor x = make_placeholder({DType::float32, {4, 4}});
  const Tensor first = sent(matmul(x, x));
  const Tensor second = sent(exp(x));
  const Dag hoisted = hoist_exchanges(trace.finish({x}, {first, second}));
  EXPECT_LT(hoisted.outputs[0].node().id, hoisted.outputs[1].node().id);
}

TEST(WorldOfOne, TrainsAsThePlainOptimizerDoes) {
  distributed::init();
  EXPECT_EQ(distributed::world_size(), 1);
  const Tensor w = parameter(tensor({1.0F, 2.0F}));
  const distributed::DistributedOptimizer optimizer(optim::SGD({w}, {.lr = 0.25}));
  sum(distributed::all_gather(w * w)).backward();
  optimizer.step();
  EXPECT_EQ(w.to_vector<float>(), (std::vector{0.5F, 1.0F}));
}

}  // namespace
}  // namespace plait
