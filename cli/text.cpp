#include "text.hpp"

#include "commands.hpp"
#include "inputs.hpp"

namespace plait::cli {

std::filesystem::path tokenizer_path(const Arguments& arguments) {
  if (!arguments.tokenizer.empty()) return arguments.tokenizer;
  if (suffix_of(arguments.model) == ".gguf") return arguments.model;
  const std::filesystem::path model = std::filesystem::absolute(arguments.model);
  std::filesystem::path folder = std::filesystem::is_directory(model) ? model : model.parent_path();
  // The Hub keeps exported files one folder down.
  const auto has_tokenizer = [&] {
    return exists(folder / "tokenizer.json") || exists(folder / "vocab.txt");
  };
  if (folder.filename() == "onnx" && !has_tokenizer()) folder = folder.parent_path();
  return has_tokenizer() ? folder : "";
}

Tokenizer tokenizer_for(const Arguments& arguments) {
  const std::filesystem::path path = tokenizer_path(arguments);
  if (path.empty())
    fail("there is no tokenizer.json with {}; name one with --tokenizer", arguments.model);
  return load_tokenizer(path);
}

}  // namespace plait::cli
