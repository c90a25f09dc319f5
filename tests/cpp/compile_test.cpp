// What compile() fuses, folds and assigns.
#include "checks.hpp"

namespace plait::checks {
namespace {

using Compile = OnCpu;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

TEST_F(Compile, MergesEqualNodesAndDropsUnusedOnes) {
  const auto function = [](const Tensor& x) {
    [[maybe_unused]] const Tensor unused = log(x);
    return exp(x + 2) * exp(x + 2) * 1;
  };
  EXPECT_THAT(check_compiled(of<1>(function), {normal({100})}), ElementsAre("add+exp+multiply"));
}

TEST_F(Compile, FoldsShapeArithmetic) {
  const auto function = [](const Tensor& x) {
    return relu(reshape(x, {take(shape_of(x), tensor({0})) * 2, -1}));
  };
  EXPECT_THAT(check_compiled(of<1>(function), {normal({3, 4, 10})}), ElementsAre("relu"));
}

TEST_F(Compile, TransposesMatricesWithoutMergingTheirBatchAxes) {
  const auto transposed_to = [](const Shape& shape) {
    return of<1>([shape](const Tensor& x) {
      return relu(reshape(matrix_transpose(reshape(transpose(x, 1, 2), {6, 5, 4})), shape));
    });
  };
  const Tensor x = normal({2, 5, 3, 4});
  EXPECT_THAT(check_compiled(transposed_to({2, 3, 4, 5}), {x}), ElementsAre("relu"));
  check_compiled(transposed_to({3, 2, 4, 5}), {x});
}

TEST_F(Compile, FoldsBatchNormAndKeepsOneLayout) {
  const Tensor weight = normal({8, 8, 1, 1});
  const Tensor centre = normal({8});
  const Tensor variance = abs(normal({8})) + 1;
  const auto block = [&](const Tensor& x) {
    const auto layer = [&](const Tensor& y) {
      return batch_norm(conv2d(y, weight, centre), centre, variance, variance, centre);
    };
    const Tensor pooled = max_pool2d(relu(layer(x)), 2);
    return mean(relu(layer(pooled) + pooled), {2, 3});
  };
  EXPECT_THAT(
      check_compiled(of<1>(block), {normal({2, 8, 10, 10})}),
      ElementsAre("copy", "convolution+add+relu", "max_pool", "convolution+add+add+relu", "mean"));
}

TEST_F(Compile, LeavesAConvolutionThatHasASecondUser) {
  const auto function = [](const Tensor& x) {
    const Tensor c = convolution(x, full({1, 1, 1}, 2.0), ones(1));
    return batch_norm(c, zeros(1), ones(1), full(1, 3.0), {}, {.eps = 0}) + c;
  };
  EXPECT_EQ(compile(of<1>(function))({ones({1, 1, 1})})[0].item<float>(), 12);
}

TEST_F(Compile, ReusesTheArena) {
  const Tensor weight = normal({64, 64}) / 8;
  const CompiledFunction chain = compile(of<1>([&](Tensor x) {
    for (int i = 0; i < 20; ++i) x = tanh(matmul(x, weight));
    return x;
  }));
  const PlanInfo info = chain.explain({normal({100, 64})});
  EXPECT_EQ(info.arena_bytes, 2 * 100 * 64 * sizeof(float));
  EXPECT_EQ(info.weight_bytes, 64 * 64 * sizeof(float));
}

TEST_F(Compile, GivesResultsThatSurviveTheNextCall) {
  const CompiledFunction twice =
      compile([](const Tensors& in) -> Tensors { return {in[0] * 2, in[0]}; });
  const Tensors first = twice({tensor({1.0F})});
  twice({tensor({5.0F})});
  EXPECT_EQ(first[0].item<float>(), 2);
  EXPECT_EQ(first[1].item<float>(), 1);
}

TEST_F(Compile, AssignsInPlaceOnlyWhenNothingNeedsTheOldValue) {
  const Tensor a = variable(tensor({1.0F, 2.0F}));
  const Tensor b = variable(tensor({10.0F, 20.0F}));
  const auto after = [&](const Function& function) {
    a.assign(tensor({1.0F, 2.0F}));
    b.assign(tensor({10.0F, 20.0F}));
    const CompiledFunction compiled = compile(function);
    Tensors seen = compiled({});
    seen.insert(seen.end(), {a, b});
    return std::pair(concat(seen).to_vector<float>(), names_in(compiled.explain({})));
  };
  using testing::Pair;
  EXPECT_THAT(after([&](const Tensors&) { return a.assign(a + b), Tensors(); }),
              Pair(ElementsAre(11, 22, 10, 20), ElementsAre("add")));
  EXPECT_THAT(after([&](const Tensors&) { return a.assign(flip(a) + a * 3), Tensors(); }),
              Pair(ElementsAre(5, 7, 10, 20), Contains("assign")));
  EXPECT_THAT(after([&](const Tensors&) {
                const Tensor old = a.detach();
                a.assign(b);
                b.assign(old);
                return Tensors{old};
              }).first,
              ElementsAre(1, 2, 10, 20, 1, 2));
}

TEST_F(Compile, LeavesAViewOfAVariableItsOldValue) {
  const Tensor count = variable(zeros(2));
  const CompiledFunction step =
      compile([&](const Tensors&) { return count.assign(count + 1), Tensors(); });
  step({});
  const void* address = count.data();
  step({});
  EXPECT_EQ(count.data(), address);
  const Tensor view = flip(count);
  step({});
  EXPECT_THAT(view.to_vector<float>(), ElementsAre(2, 2));
  EXPECT_THAT(count.to_vector<float>(), ElementsAre(3, 3));
}

TEST_F(Compile, SeesAnAssignmentToAFoldedWeight) {
  const Tensor weight = variable(normal({20, 20}));
  const Function function = of<1>([&](const Tensor& x) { return matmul(x, weight * 2); });
  const CompiledFunction compiled = compile(function);
  const Tensor x = normal({3, 20});
  EXPECT_THAT(names_in(compiled.explain({x})), Not(Contains("pack")));
  for (int i = 0; i < 3; ++i) {
    weight.assign(normal({20, 20}));
    expect_close(compiled({x})[0], function({x})[0]);
  }
}

TEST_F(Compile, ExplainsABranchOnATracedValue) {
  const CompiledFunction branching =
      compile(of<1>([](const Tensor& x) { return x.item<float>() > 0 ? x : -x; }));
  EXPECT_THAT([&] { branching({ones(1)}); }, fails_with("use where() in place of a branch"));
}

TEST_F(Compile, ReportsAnIndexOutOfRangeAndStaysUsable) {
  const CompiledFunction lookup =
      compile(of<2>([](const Tensor& table, const Tensor& ids) { return take(table, ids); }));
  EXPECT_THAT([&] { lookup({ones({4, 100}), tensor({0, 4})}); },
              fails_with("index 4 is out of range for size 4"));
  EXPECT_EQ(sum(lookup({ones({4, 100}), tensor({0, -4})})[0]).item<float>(), 200);
}

TEST_F(Compile, TakesAVeryLongGraph) {
  const CompiledFunction chain = compile(of<1>([](Tensor x) {
    for (int i = 0; i < 30'000; ++i) x = x + 1;
    return x;
  }));
  EXPECT_EQ(chain({zeros(1)})[0].item<float>(), 30'000);
}

TEST_F(Compile, TakesAVeryWideGraph) {
  constexpr int parts = 10'000;
  const CompiledFunction fan = compile(of<1>([](const Tensor& x) {
    Tensors sums;
    for (int i = 0; i < parts; ++i) sums.push_back(x + i);
    return concat(sums);
  }));
  const std::vector<float> joined = fan({zeros(1)})[0].to_vector<float>();
  for (int i = 0; i < parts; ++i) ASSERT_EQ(joined.at(i), i);
}

TEST_F(Compile, RefusesAnArenaThatNoAddressReaches) {
  const CompiledFunction huge = compile(of<1>([](const Tensor& x) {
    Tensor y = broadcast_to(x, Shape{std::int64_t{1} << 56});
    for (int i = 0; i < 40; ++i) y = y + flip(y);
    return slice(y, 0, 1);
  }));
  EXPECT_THAT([&] { huge({ones(1)}); }, fails_with("the intermediate results are too large"));
}

}  // namespace
}  // namespace plait::checks
