// Scores sentences by how close they are in meaning to the first, with a model of
// sentence-transformers such as all-MiniLM-L6-v2: embed FOLDER SENTENCE...
#include <iostream>
#include <plait/plait.hpp>

int main(int argc, char** argv) try {
  if (argc < 4) throw plait::Error("usage: embed FOLDER SENTENCE SENTENCE...");
  const plait::Model model = plait::load(argv[1]);
  const plait::Tokenizer tokenizer = plait::load_tokenizer(argv[1]);
  const std::vector<std::string> sentences(argv + 2, argv + argc);

  const plait::Tensor vectors =
      model.run(tokenizer.encode_batch(sentences)).at("sentence_embedding");
  // MiniLM's vectors have a length of 1, so their products are cosines.
  const auto scores = sum(vectors * slice(vectors, 0, 1), 1).to_vector<float>();
  for (std::size_t i = 1; i < sentences.size(); ++i)
    std::cout << scores[i] << '\t' << sentences[i] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
