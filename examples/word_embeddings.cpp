// Skip-gram with negative sampling: words used in similar contexts get similar vectors.
#include <algorithm>
#include <array>
#include <iostream>
#include <plait/plait.hpp>

using plait::DType;
using plait::Shape;
using plait::Tensor;

namespace {

using Sentence = std::array<std::string_view, 3>;
constexpr auto text = std::to_array<Sentence>({
    {"cat", "chases", "mice"},
    {"dog", "chases", "mice"},
    {"cat", "likes", "naps"},
    {"dog", "likes", "naps"},
    {"baker", "sells", "bread"},
    {"grocer", "sells", "bread"},
    {"baker", "counts", "coins"},
    {"grocer", "counts", "coins"},
    {"rain", "soaks", "fields"},
    {"hail", "soaks", "fields"},
    {"rain", "follows", "thunder"},
    {"hail", "follows", "thunder"},
});

}  // namespace

int main() try {
  constexpr std::int64_t width = 8;
  constexpr int steps = 300;
  std::vector<std::string_view> vocabulary;
  const auto number_of = [&](std::string_view word) {
    if (std::ranges::count(vocabulary, word) == 0) vocabulary.push_back(word);
    return std::ranges::find(vocabulary, word) - vocabulary.begin();
  };
  std::vector<std::int64_t> firsts;
  std::vector<std::int64_t> seconds;
  for (const Sentence& sentence : text) {
    for (const std::string_view word : sentence) {
      for (const std::string_view other : sentence) {
        if (word == other) continue;
        firsts.push_back(number_of(word));
        seconds.push_back(number_of(other));
      }
    }
  }

  const std::int64_t count = std::ssize(vocabulary);
  const Tensor words = placeholder(DType::int64, Shape{plait::unknown_dim}, "words");
  const Tensor neighbours = placeholder(DType::int64, Shape{plait::unknown_dim}, "neighbours");
  const Tensor vectors = plait::get_variable("vectors", {.shape = Shape{count, width}});
  const Tensor contexts = plait::get_variable("contexts", {.shape = Shape{count, width}});
  const Tensor strangers =
      random_uniform(shape_of(words), 0, static_cast<double>(count) - 0.5).astype(DType::int64);
  const auto affinity = [&](const Tensor& others) {
    return sum(take(vectors, words) * take(contexts, others), 1);
  };
  const Tensor loss = mean(softplus(-affinity(neighbours)) + softplus(affinity(strangers)));
  const Tensor train = plait::optim::Adam({.lr = 0.03}).minimize(loss);
  const Tensor unit = vectors / sqrt(sum(square(vectors), 1, plait::keepdims));
  // The nearest vector is the word's own, so take the second nearest.
  const Tensor closest =
      slice(topk(matmul(take(unit, words), matrix_transpose(unit)), 2).indices, 1, 2, {.axes = 1});

  const plait::Session session;
  session.run(plait::global_variables_initializer());
  for (int step = 0; step < steps; ++step)
    session.run(train, {{words, plait::tensor(firsts)}, {neighbours, plait::tensor(seconds)}});
  for (const std::string_view word : {"cat", "baker", "rain"}) {
    const Tensor found = session.run(closest, {{words, plait::tensor({number_of(word)})}});
    std::cout << word << ": " << vocabulary[found.item<std::size_t>()] << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "word_embeddings: " << error.what() << '\n';
  return 1;
}
