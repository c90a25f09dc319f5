// When defer() runs a rule, and what the rule and the caller then see.
#include "ops/control/deferred.hpp"

#include "checks.hpp"
#include "core/graph/dag.hpp"

namespace plait::checks {
namespace {

using Deferring = OnCpu;

const Type any_floats{.ranked = false};

/// Whether a rule with these options runs when it is deferred on x.
bool runs_on(const Tensor& x, DeferOptions options) {
  bool ran = false;
  const auto rule = [&ran](const Tensors& inputs) {
    ran = true;
    return inputs;
  };
  defer("op", {x}, {any_floats}, rule, std::move(options));
  return ran;
}

TEST_F(Deferring, WaitsForExactlyWhatTheRuleNeeds) {
  const Trace recording(Trace::Mode::deferred);
  // Each of these says more than the one before.
  const Tensors inputs{make_placeholder(any_floats), make_placeholder({.shape = {unknown_dim}}),
                       make_placeholder({.shape = {2}}), ones(2)};
  const auto expect_runs_from = [&](std::size_t first, const DeferOptions& options) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      EXPECT_EQ(runs_on(inputs[i], options), i >= first) << int(options.needs) << " on " << i;
  };
  expect_runs_from(0, {Needs::nothing});
  expect_runs_from(1, {Needs::ranks});
  expect_runs_from(2, {});
  expect_runs_from(2, {Needs::no_symbols});
  expect_runs_from(3, {.needs = Needs::nothing, .values = {0}});
  expect_runs_from(3, {Needs::elements});
  expect_runs_from(4, {Needs::replay});
  expect_runs_from(4, {Needs::mode});
}

TEST_F(Deferring, KeepsThePositionsOfInputsAndResults) {
  const auto rule = [](const Tensors& x) -> Tensors {
    EXPECT_EQ(x.size(), 4);
    EXPECT_FALSE(x[1].defined() || x[3].defined());
    return {x[2] * x[0].item<float>(), Tensor(), x[2] + 1};
  };
  const Dag graph = [&] {
    Trace recording(Trace::Mode::deferred);
    const Tensor factor = make_placeholder({});
    const Tensor x = make_placeholder({.shape = {2}});
    const Tensors y = defer("op", {factor, Tensor(), x, Tensor()}, std::vector(3, any_floats), rule,
                            {.values = {0, 1}, .wanted = {true, false, true}});
    EXPECT_FALSE(y[1].defined());
    return recording.finish({factor, x}, {y[0], y[2]});
  }();
  const Tensors y = replay(graph, {scalar_tensor(3, DType::float32), ones(2)});
  expect_close(y[0], ones(2) * 3);
  expect_close(y[1], ones(2) * 2);
}

TEST_F(Deferring, DeclaresAShapeOnlyWhileItWaitsForShapes) {
  const Trace recording(Trace::Mode::deferred);
  const Tensor x = make_placeholder({.shape = {unknown_dim}});
  const auto total = [](const Tensors& inputs) { return Tensors{sum(inputs[0])}; };
  EXPECT_TRUE(is_ranked(defer("op", {x}, {Type{}}, total).front()));
  EXPECT_FALSE(is_ranked(defer("op", {x}, {Type{}}, total, {.values = {0}}).front()));
}

TEST_F(Deferring, GivesEqualKeysToEqualStatelessNodes) {
  constexpr StatelessRule scaling{"scaling", [](Tensors inputs, Attributes attributes) {
                                    inputs[0] = inputs[0] * std::get<double>(attributes[1].value);
                                    return inputs;
                                  }};
  const Tensor x = make_placeholder({.shape = {unknown_dim}});
  const auto scaled = [&](const Tensor& input, double factor) {
    return defer("op", {input}, {any_floats}, scaling, {.attributes = {{"by", factor}}}).front();
  };
  const auto key_of = [](const Tensor& y) {
    return (plait::Key() << y.node().op << y.node().attributes).str();
  };
  EXPECT_EQ(key_of(scaled(x, 2)), key_of(scaled(x, 2)));
  EXPECT_NE(key_of(scaled(x, 2)), key_of(scaled(x, 3)));
  expect_close(reapply(scaled(x, 2), {ones(2)}), ones(2) * 2);
  expect_close(scaled(ones(2), 3), ones(2) * 3);
}

}  // namespace
}  // namespace plait::checks
