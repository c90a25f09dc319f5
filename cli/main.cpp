// The plait command: its flags, help text and exit statuses.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <limits>
#include <sstream>

#include "commands.hpp"
#include "report.hpp"

namespace plait::cli {
namespace {

enum Status : std::uint8_t { success = 0, failure = 1, bad_usage = 2 };

using Subcommand = void (*)(const Arguments&);

constexpr std::string_view devices_help =
    R"(Devices, for --device and $PLAIT_DEVICE (the default is the best available):
  cpu               The CPU
  cuda, cuda:N      An NVIDIA GPU, numbered from 0 as CUDA numbers it
  opencl, opencl:N  A GPU of any vendor, through OpenCL
  webgpu, webgpu:N  A GPU of any vendor, through WebGPU
  metal             WebGPU's Metal adapter, on macOS (untested)
  gpu, gpu:N        The best GPU, or GPU N of its back end

)";

/// Ends the help of `app` with the kinds of device and with `examples`.
void set_help_footer(CLI::App& app, std::initializer_list<std::string_view> examples) {
  app.footer(fmt::format("{}Examples:\n  {}", devices_help, fmt::join(examples, "\n  ")));
}

CLI::Range at_least_one() { return {1, std::numeric_limits<int>::max(), "POSITIVE"}; }

/// Parses a shape such as "1x3x224x224".
Shape parse_sizes(const std::string& flag, const std::string& text) {
  Shape sizes;
  std::istringstream stream(text);
  char separator = 'x';
  for (std::int64_t size = 0; separator == 'x' && stream >> size && size >= 0;) {
    sizes.push_back(size);
    if (!(stream >> separator)) return sizes;
  }
  throw CLI::ValidationError(flag, fmt::format("\"{}\" is not sizes joined by x", text));
}

template <class T, std::size_t count>
void add_choice(CLI::App& app, const std::string& flag, std::optional<T>& choice,
                const Names<T, count>& names, const std::string& help) {
  std::vector<std::string> choices;
  for (const auto& [name, value] : names) choices.emplace_back(name);
  const auto store = [&](const std::string& text) {
    choice = std::ranges::find(names, text, &std::pair<std::string_view, T>::first)->second;
  };
  app.add_option_function<std::string>(flag, store, help)->check(CLI::IsMember(choices));
}

void add_model_and_shapes(CLI::App& app, Arguments& arguments) {
  const auto store_shapes = [&](const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      const std::size_t equals = item.rfind('=');
      if (equals == std::string::npos) {
        arguments.common_shape = parse_sizes("--shape", item);
      } else {
        arguments.shapes[item.substr(0, equals)] = parse_sizes("--shape", item.substr(equals + 1));
      }
    }
  };
  app.add_option(
         "MODEL", arguments.model,
         "An ONNX, PyTorch (.pt2), Keras, TensorFlow or GGUF file, or a Hugging Face folder")
      ->required();
  app.add_option_function<std::vector<std::string>>(
         "--shape", store_shapes, "The shape of one input, or of all with dynamic sizes")
      ->type_name("[NAME=]1x3x224x224")
      ->allow_extra_args(false);
}

void add_model_flags(CLI::App& app, Arguments& arguments) {
  add_model_and_shapes(app, arguments);
  app.add_option("--device", arguments.device, "One of the devices below");
  app.add_option("--threads", arguments.threads, "The number of CPU threads")
      ->check(at_least_one());
  add_choice(app, "--dtype", arguments.dtype, dtype_names, "The precision to compute in");
}

void add_labels_flag(CLI::App& app, Arguments& arguments) {
  app.add_option("--labels", arguments.labels, "A file of class names: one per line, or JSON");
}

void add_image_flags(CLI::App& app, ImageArguments& image) {
  CLI::App& group = *app.add_option_group("Images");
  add_choice(group, "--preprocess", image.preset, preset_names, "The preprocessing preset");
  group
      .add_option_function<std::string>(
          "--size", [&](const std::string& text) { image.size = parse_sizes("--size", text); },
          "The size to resize to; the default is the model's")
      ->type_name("SIDE|HEIGHTxWIDTH");
  const auto add_list = [&](const char* flag, std::vector<double>& values, const char* help) {
    group.add_option(flag, values, help)
        ->type_name("A[,B,C]")
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  add_list("--mean", image.mean, "Subtracted from each channel");
  add_list("--std", image.std, "Divides each channel");
  add_choice(group, "--layout", image.layout, layout_names,
             "The axis order; the default is the model's");
  group.add_option("--crop-fraction", image.crop_fraction,
                   "The central fraction to keep; 0 stretches the whole image");
  add_choice(group, "--resampling", image.resampling, resampling_names,
             "The resize filter; the default is bilinear");
}

void add_tokenizer_flag(CLI::App& app, Arguments& arguments) {
  app.add_option("--tokenizer", arguments.tokenizer,
                 "A tokenizer.json or its folder; the default is the model's");
}

void add_generation_flags(CLI::App& app, GenerateOptions& options) {
  app.add_option("-n,--max-new-tokens", options.max_new_tokens, "The most tokens to generate")
      ->capture_default_str();
  app.add_option("--temperature", options.temperature,
                 "0 takes the likeliest token, as is the default without --top-k and --top-p");
  app.add_option("--top-k", options.top_k, "Sample among this many of the likeliest tokens");
  app.add_option("--top-p", options.top_p,
                 "Sample among the likeliest tokens that have this much probability");
  app.add_option("--repetition-penalty", options.repetition_penalty,
                 "Above 1, it discourages tokens that have occurred");
  app.add_option("--seed", options.seed, "The seed for sampling");
  app.add_option("--prompt-lookup", options.prompt_lookup,
                 "Guess this many tokens at a time from earlier text; the result is the same");
}

void add_input_flags(CLI::App& app, Arguments& arguments) {
  add_image_flags(app, arguments.image);
  app.add_option("INPUT", arguments.inputs,
                 "[NAME=]FILE: an image or .npy; or an .npz or .safetensors of inputs by name; or "
                 "text, for a model with a tokenizer");
  app.add_option("--text", arguments.texts, "Text that could be mistaken for a file's name")
      ->allow_extra_args(false);
  add_tokenizer_flag(app, arguments);
}

void add_random_input_flags(CLI::App& app, Arguments& arguments) {
  add_input_flags(app, arguments);
  app.add_option("--seed", arguments.seed, "The seed for random inputs, used if no INPUT is given");
}

void add_subcommands(CLI::App& app, Arguments& arguments, Subcommand& chosen) {
  const auto add = [&](const char* name, Subcommand subcommand, const char* help,
                       std::initializer_list<std::string_view> examples) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help);
    set_help_footer(added, examples);
    added.callback([&chosen, subcommand] { chosen = subcommand; });
    added.add_flag("--json", arguments.json, "Print the report as JSON");
    return added;
  };

  CLI::App& running =
      add("run", run, "Run a model on images, arrays or text",
          {"plait run resnet50.onnx cat.png --labels imagenet.txt",
           R"(plait run distilbert-sst-2/ "A fine film.")",
           "plait run bert.onnx input_ids=ids.npy attention_mask=mask.npy -o out.npz"});
  add_model_flags(running, arguments);
  add_input_flags(running, arguments);
  add_labels_flag(running, arguments);
  running.add_option("--top", arguments.top, "How many classes to show")->check(at_least_one());
  running.add_option("-o,--output", arguments.output,
                     "Save the outputs: .npz, .npy or .safetensors");

  CLI::App& generating =
      add("generate", generate_text, "Continue a text with a language model",
          {R"(plait generate SmolLM2-135M-Instruct/ "Once upon a time" --top-p 0.9)",
           R"(plait generate model.gguf "The capital of France is" -n 10)"});
  add_model_flags(generating, arguments);
  generating.add_option("PROMPT", arguments.prompt, "The text, or - to read the standard input")
      ->required();
  add_tokenizer_flag(generating, arguments);
  add_generation_flags(generating, arguments.generation);

  CLI::App& timing = add("bench", bench, "Measure latency, cold start and memory",
                         {"plait bench bert.onnx --shape 1x128 --runs 100 --device cpu"});
  add_model_flags(timing, arguments);
  add_random_input_flags(timing, arguments);
  timing.add_option("--runs", arguments.runs, "How many calls to time")->check(at_least_one());
  timing.add_option("--concurrency", arguments.concurrency, "How many threads call at once")
      ->check(CLI::Range(1, 1024));
  timing.add_option("--profile", arguments.profile, "Write each launch's time as a Chrome trace");

  CLI::App& inspecting =
      add("inspect", inspect, "Show inputs, outputs, layers, launches and memory",
          {"plait inspect resnet50.onnx", "plait inspect digits.keras --ir"});
  add_model_flags(inspecting, arguments);
  inspecting.add_flag("--ir", arguments.ir, "Print only the graph, in MLIR's generic syntax");

  CLI::App& converting = add("convert", convert,
                             "Save a model in another format, or add class names and preprocessing",
                             {"plait convert digits.keras digits.onnx",
                              "plait convert resnet50.onnx named.onnx --labels imagenet.txt"});
  add_model_and_shapes(converting, arguments);
  converting
      .add_option(
          "OUT", arguments.output,
          "The output file: .onnx, .mlir (TOSA), .pb, .pbtxt, .dot, .graphml or .safetensors")
      ->required();
  add_labels_flag(converting, arguments);
  add_image_flags(converting, arguments.image);

  CLI::App& quantizing =
      add("quantize", quantize_file, "Save a model with int8 or int4 weights, and report the error",
          {"plait quantize resnet50.onnx small.onnx --calibration images/",
           "plait quantize bert.onnx small.onnx --calibration ids.npy mask.npy",
           "plait quantize bert.onnx small.onnx --weights int4"});
  add_model_flags(quantizing, arguments);
  quantizing.add_option("OUT,-o,--output", arguments.output, "The output file: .onnx")->required();
  add_choice(quantizing, "--weights", arguments.weights, weight_names,
             "The dtype of the weights; the default is int8");
  quantizing.add_option(
      "--calibration", arguments.inputs,
      "A folder of pictures, or [NAME=]FILE with many samples; makes int8 activations too");
  quantizing
      .add_option("--tolerance", arguments.tolerance,
                  "The allowed error of the outputs, relative to their norm; the default is 0.1")
      ->check(CLI::NonNegativeNumber);
  quantizing.add_option("--exclude", arguments.exclude, "A layer to keep in float")
      ->allow_extra_args(false);
  add_image_flags(quantizing, arguments.image);

  CLI::App& scoring = add("eval", evaluate_folder, "Measure top-1 and top-5 accuracy on images",
                          {"plait eval resnet50.onnx images/ --labels imagenet.txt"});
  add_model_flags(scoring, arguments);
  scoring.add_option("FOLDER", arguments.folder, "A folder with one subfolder of images per class")
      ->required();
  add_labels_flag(scoring, arguments);
  add_image_flags(scoring, arguments.image);

  CLI::App& checking =
      add("check", check, "Compare a device's results with the CPU's reference path",
          {"plait check resnet50.onnx --dtype float16"});
  add_model_flags(checking, arguments);
  add_random_input_flags(checking, arguments);
  checking
      .add_option("--tolerance", arguments.tolerance,
                  "The allowed error, relative to the largest output")
      ->check(CLI::NonNegativeNumber);

  add("devices", list_devices, "List the available devices, best first", {"plait devices --json"});
}

Status execute(int argc, char** argv) {
  CLI::App app("Run, benchmark, inspect, convert and quantise neural networks.", "plait");
  set_help_footer(app,
                  {"plait run resnet50.onnx cat.png --labels imagenet.txt", "plait run --help"});
  app.set_version_flag("--version", "plait " PLAIT_VERSION);
  app.require_subcommand(0, 1);
  Arguments arguments;
  Subcommand chosen = nullptr;
  add_subcommands(app, arguments, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  if (chosen == nullptr) {
    std::cerr << app.help();
    return bad_usage;
  }
  chosen(arguments);
  if (std::fflush(stdout) != 0) fail("cannot write to the standard output");
  return success;
}

}  // namespace
}  // namespace plait::cli

int main(int argc, char** argv) {
  try {
    return plait::cli::execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "plait: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "plait: " << plait::cli::printable(error.what(), true) << '\n';
  }
  return plait::cli::failure;
}
