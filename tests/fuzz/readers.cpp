// A libFuzzer target for each reader: `plait_fuzz --reader=NAME CORPUS`. Whatever the bytes, a
// reader gives a result or throws an Error. A model that loads is run too.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <new>
#include <plait/plait.hpp>
#include <ranges>

#include "formats/common/zip.hpp"
#include "mutation.hpp"

namespace plait::fuzz {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Members = std::map<std::string, std::string>;

struct Reader {
  /// The name under which the input is written. Without one, it is a folder of `members`.
  std::string_view file;
  void (*read)(const fs::path&);
  std::string (*mutate)(std::string, Random&) = mutate_bytes;
  std::vector<std::string> members{};
};

const Reader* reader = nullptr;
fs::path folder;
Clock::time_point deadline;

/// A model is free to ask for a long computation, or for an endless loop.
void run_briefly(const fs::path& path) {
  constexpr std::int64_t most_elements = 1 << 14;
  const Model model = load(path, {.warn = [](const std::string&) {}});
  Tensors inputs;
  for (const TensorSpec& spec : model.inputs()) {
    Shape shape = spec.shape.value_or(Shape{2, 2});
    std::ranges::replace(shape, unknown_dim, 2);
    const Tensor x = broadcast_to(ones(Shape(), {.dtype = spec.dtype}), shape);
    if (x.size() > most_elements) return;
    inputs.push_back(spec.is_sequence ? as_sequence({x, x}) : x);
  }
  deadline = Clock::now() + std::chrono::milliseconds(200);
  const NoGrad inference;
  static_cast<void>(model.call(inputs));
  if (generation_config(model).context_length) generate(model, {1, 0}, {.max_new_tokens = 2});
}

void use_tokenizer(const fs::path& path) {
  const Tokenizer tokenizer = load_tokenizer(path);
  const std::string text = "  The naïve fox's <s> 1234 ™ 世界 👍🏽\r\n" + std::string(40, 'a');
  std::vector<std::int64_t> ids = tokenizer.encode(text, {.pad_to = 0, .pair = "a\u0301 b"});
  for (std::int64_t id = 0; id < 300; id += 7) ids.push_back(id);
  static_cast<void>(tokenizer.decode(ids));
  TextStream stream = tokenizer.stream(std::span(ids).first(3));
  for (const std::int64_t id : ids) stream.put(id);
  stream.finish();
}

/// An input stands for several files if it starts with this, which then comes before each name.
/// They are zipped or laid out anew, since a checksum would refuse every change to an archive.
constexpr std::string_view member_mark = "\n==> ";

Members members_of(std::string_view text) {
  Members members;
  while (text.starts_with(member_mark)) {
    text.remove_prefix(member_mark.size());
    const std::string_view member = text.substr(0, text.find(member_mark));
    const std::string_view name = member.substr(0, member.find('\n'));
    members.emplace(name, member.substr(std::min(name.size() + 1, member.size())));
    text.remove_prefix(member.size());
  }
  return members;
}

std::string mutate_member(std::string input, Random& random) {
  Members members = members_of(input);
  if (members.empty()) return mutate_bytes(std::move(input), random);
  // Most of what a reader decides is in the longest description.
  const auto weight = [](const auto& member) {
    const fs::path suffix = fs::path(member.first).extension();
    return suffix == ".json" || suffix == ".pkl" || suffix == ".pb" ? member.second.size() : 200;
  };
  std::vector<double> weights;
  std::ranges::transform(members, std::back_inserter(weights), weight);
  auto& [name, bytes] = *std::next(
      members.begin(), std::discrete_distribution(weights.begin(), weights.end())(random));
  const auto mutate = name.ends_with(".json") ? mutate_json
                      : name.ends_with(".pb") ? mutate_protobuf
                                              : mutate_bytes;
  bytes = mutate(bytes, random);
  input.clear();
  for (const auto& member : members)
    input += fmt::format("{}{}\n{}", member_mark, member.first, member.second);
  return input;
}

/// Most of a GGUF file is weights, which decide nothing.
std::string mutate_header(std::string input, Random& random) {
  constexpr std::size_t header_bytes = 2048;
  return input.replace(0, header_bytes, mutate_bytes(input.substr(0, header_bytes), random));
}

const std::map<std::string_view, Reader> readers{
    {"onnx", {"model.onnx", run_briefly, mutate_protobuf}},
    {"pt2", {"model.pt2", run_briefly, mutate_member}},
    {"keras", {"model.keras", run_briefly, mutate_member}},
    {"graphdef", {"model.pb", run_briefly, mutate_protobuf}},
    {"saved_model",
     {"",
      run_briefly,
      mutate_member,
      {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"}}},
    {"hugging_face",
     {"",
      run_briefly,
      mutate_member,
      {"config.json", "generation_config.json", "model.safetensors"}}},
    {"gguf", {"model.gguf", run_briefly, mutate_header}},
    {"pth", {"weights.pth", [](const fs::path& path) { load_pth(path); }, mutate_member}},
    {"safetensors", {"weights", [](const fs::path& path) { load_safetensors(path); }}},
    {"npy", {"array.npy", [](const fs::path& path) { load_npy(path); }}},
    {"npz", {"arrays.npz", [](const fs::path& path) { load_npz(path); }, mutate_member}},
    {"idx", {"array.idx", [](const fs::path& path) { load_idx(path); }}},
    {"image", {"image", [](const fs::path& path) { load_image(path); }}},
    {"tokenizer", {"tokenizer.json", use_tokenizer, mutate_json}},
    {"gguf_tokenizer", {"tokenizer.gguf", use_tokenizer}},
    {"labels",
     {"labels.json",
      [](const fs::path& path) {
        if (!fs::exists(folder / "labels.txt")) fs::create_symlink(path, folder / "labels.txt");
        load_labels(folder / "labels.txt");
        load_labels(path);
      },
      mutate_json}},
};

void write_input(std::string_view input) {
  Members members = members_of(input);
  const auto write = [](std::string_view name, std::string_view bytes) {
    std::ofstream(folder / name, std::ios::binary) << bytes;
  };
  if (!reader->file.empty())
    return write(reader->file, members.empty() ? std::string(input) : write_zip(members, false));
  for (const std::string& name : reader->members) write(name, members[name]);
}

}  // namespace
}  // namespace plait::fuzz

using namespace plait::fuzz;

// AddressSanitizer's own would end the process where memory is refused.
void* operator new(std::size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  for (const std::string_view word : std::span(*words, *count)) {
    for (const auto& [name, each] : readers) {
      if (word == fmt::format("--reader={}", name)) reader = &each;
    }
  }
  if (reader == nullptr)
    plait::fail("give --reader=NAME, of: {}", fmt::join(std::views::keys(readers), ", "));
  folder = fs::temp_directory_path() / fmt::format("plait-fuzz-{}", getpid());
  fs::create_directories(folder / "variables");
  plait::set_device(plait::Device());
  plait::set_num_threads(1);
  plait::set_interrupt_check([] {
    if (Clock::now() > deadline) throw plait::Error("its time is up");
  });
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  Random random(seed);
  const auto mutate = random() % 8 == 0 ? mutate_bytes : reader->mutate;
  return mutate({data, size}, random).copy(data, most);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) try {
  deadline = Clock::time_point::max();
  write_input({data, size});
  reader->read(folder / reader->file);
  return 0;
} catch (const plait::Error&) {
  return 0;
}
