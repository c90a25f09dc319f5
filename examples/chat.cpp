// Chats with a model whose prompts are in ChatML, such as SmolLM2-Instruct or Qwen: chat FOLDER
#include <iostream>
#include <plait/plait.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw plait::Error("usage: chat MODEL, which is a folder or a .gguf file");
  const plait::Model model = plait::load(argv[1]);
  const plait::Tokenizer tokenizer = plait::load_tokenizer(argv[1]);
  // With it, each turn reads only what is new.
  const plait::KeyValueCache cache;
  std::string chat;
  for (std::string line; std::cout << "> ", std::getline(std::cin, line);) {
    chat += "<|im_start|>user\n" + line + "<|im_end|>\n<|im_start|>assistant\n";
    plait::TokenStream reply(model, tokenizer.encode(chat),
                             {.max_new_tokens = 500, .cache = cache});
    plait::TextStream text = tokenizer.stream();
    while (const auto token = reply.next()) {
      const std::string piece = text.put(token->id);
      std::cout << piece << std::flush;
      chat += piece;
    }
    std::cout << text.finish() << '\n';
    chat += "<|im_end|>\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
