// The plait command: its flags, and its exit statuses.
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

CLI::Range at_least_one() { return {1, std::numeric_limits<int>::max(), "POSITIVE"}; }

/// "1x3x224x224"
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
  std::vector<std::string> spellings;
  for (const auto& [name, value] : names) spellings.emplace_back(name);
  const auto store = [&](const std::string& text) {
    choice = std::ranges::find(names, text, &std::pair<std::string_view, T>::first)->second;
  };
  app.add_option_function<std::string>(flag, store, help)->check(CLI::IsMember(spellings));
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
  app.add_option("MODEL", arguments.model, "From ONNX, PyTorch (.pt2), Keras or TensorFlow")
      ->required();
  app.add_option_function<std::vector<std::string>>(
         "--shape", store_shapes, "The shape of an input, or of all that have unknown sizes")
      ->type_name("[NAME=]1x3x224x224")
      ->allow_extra_args(false);
}

void add_model_flags(CLI::App& app, Arguments& arguments) {
  add_model_and_shapes(app, arguments);
  app.add_option("--device", arguments.device,
                 "cpu, cuda, cuda:1, or gpu; the default is the best");
  app.add_option("--threads", arguments.threads, "CPU threads")->check(at_least_one());
  add_choice(app, "--dtype", arguments.dtype, dtype_names, "The precision to compute in");
}

void add_labels_flag(CLI::App& app, Arguments& arguments) {
  app.add_option("--labels", arguments.labels, "Class names: one a line, or JSON");
}

void add_image_flags(CLI::App& app, ImageArguments& image) {
  CLI::App& group = *app.add_option_group("Images");
  add_choice(group, "--preprocess", image.preset, preset_names, "The convention for pixel values");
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
  add_choice(group, "--layout", image.layout, layout_names, "The default is the model's");
  group.add_option("--crop-fraction", image.crop_fraction,
                   "The central share that is kept; 0 stretches the whole image");
  add_choice(group, "--resampling", image.resampling, resampling_names, "The default is bilinear");
}

void add_input_flags(CLI::App& app, Arguments& arguments) {
  add_image_flags(app, arguments.image);
  app.add_option("INPUT", arguments.inputs,
                 "[NAME=]FILE: an image or .npy; or an .npz or .safetensors of inputs by name");
}

void add_random_input_flags(CLI::App& app, Arguments& arguments) {
  add_input_flags(app, arguments);
  app.add_option("--seed", arguments.seed, "Seeds the random inputs that stand in for files");
}

void add_subcommands(CLI::App& app, Arguments& arguments, Subcommand& chosen) {
  const auto add = [&](const char* name, Subcommand subcommand, const char* help) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help);
    added.callback([&chosen, subcommand] { chosen = subcommand; });
    added.add_flag("--json", arguments.json, "Print the report as JSON");
    return added;
  };

  CLI::App& running = add("run", run, "Run a model on files");
  add_model_flags(running, arguments);
  add_input_flags(running, arguments);
  add_labels_flag(running, arguments);
  running.add_option("--top", arguments.top, "How many classes to show")->check(at_least_one());
  running.add_option("-o,--output", arguments.output,
                     "Save the outputs: .npz, .npy or .safetensors");

  CLI::App& timing = add("bench", bench, "Measure latency, cold start and memory");
  add_model_flags(timing, arguments);
  add_random_input_flags(timing, arguments);
  timing.add_option("--runs", arguments.runs, "How many calls to time")->check(at_least_one());
  timing.add_option("--concurrency", arguments.concurrency, "How many threads call at once")
      ->check(CLI::Range(1, 1024));
  timing.add_option("--profile", arguments.profile, "Write each launch's time as a Chrome trace");

  CLI::App& inspecting =
      add("inspect", inspect, "Show inputs, outputs, layers, launches and memory");
  add_model_flags(inspecting, arguments);
  inspecting.add_flag("--ir", arguments.ir, "Print just the graph, in MLIR's generic syntax");

  CLI::App& converting =
      add("convert", convert, "Save a model anew, with class names and preprocessing if given");
  add_model_and_shapes(converting, arguments);
  converting
      .add_option("OUT", arguments.output,
                  "The new file: .onnx, .mlir (TOSA), .pb, .pbtxt, .dot, .graphml or .safetensors")
      ->required();
  add_labels_flag(converting, arguments);
  add_image_flags(converting, arguments.image);

  CLI::App& scoring = add("eval", evaluate_folder, "Measure top-1 and top-5 accuracy on pictures");
  add_model_flags(scoring, arguments);
  scoring.add_option("FOLDER", arguments.folder, "It holds a folder of pictures for each class")
      ->required();
  add_labels_flag(scoring, arguments);
  add_image_flags(scoring, arguments.image);

  CLI::App& checking = add("check", check, "Compare a device's results with the plain CPU path");
  add_model_flags(checking, arguments);
  add_random_input_flags(checking, arguments);
  checking.add_option("--tolerance", arguments.tolerance, "As a share of the largest output")
      ->check(CLI::NonNegativeNumber);

  add("devices", list_devices, "List the devices, the best first");
}

Status execute(int argc, char** argv) {
  CLI::App app("Run, time, examine and convert neural networks.", "plait");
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
