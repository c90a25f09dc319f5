// An event file is a list of records: a length, an Event of that length, and a checksum after each.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <fstream>
#include <mutex>

#include "core/tensor/variable.hpp"
#include "formats/reports/diagram.hpp"
#include "formats/tensorflow/checksum.hpp"
#include "formats/tensorflow/file.hpp"
#include "formats/tensorflow/tensors.hpp"
#include "plait/tensorboard.hpp"

namespace plait {
namespace {

namespace proto = tensorflow::proto;

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard only draws the graph, so the ops and the names can stay plait's own.
proto::Event event_for(const Diagram& picture) {
  proto::Event event;
  proto::GraphDef& graph = *event.mutable_graph_def();
  for (const Diagram::Box& box : picture.boxes) {
    proto::NodeDef& node = *graph.add_node();
    node.set_name(box.name);
    node.set_op(box.role == Diagram::Role::constant ? "Const" : box.op);
    for (const std::size_t input : box.inputs) node.add_input(picture.boxes[input].name);
    for (const std::size_t first : box.after) node.add_input("^" + picture.boxes[first].name);
    if (!box.settings.empty()) tensorflow::add_attribute(node, "settings").set_s(box.settings);
    if (!box.type) continue;
    tensorflow::add_attribute(node, "dtype").set_s(std::string(to_string(box.type->dtype)));
    tensorflow::store(
        box.type->ranked ? std::optional(box.type->shape) : std::nullopt,
        *tensorflow::add_attribute(node, "_output_shapes").mutable_list()->add_shape());
  }
  return event;
}

}  // namespace

class SummaryWriter::File {
 public:
  explicit File(const std::filesystem::path& folder)
      : path(folder / fmt::format("events.out.tfevents.{:.0f}.plait.{}.{}",
                                  std::floor(seconds_since_1970()), getpid(), files++)) {
    // If this fails, the first write reports the error.
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    stream_.open(path, std::ios::binary);
    proto::Event first;
    first.set_file_version("brain.Event:2");
    write(first);
  }

  void write(proto::Event event) {
    event.set_wall_time(seconds_since_1970());
    const std::string data = event.SerializeAsString();
    const std::uint64_t length = data.size();
    std::string record;
    for (const Bytes part : {std::as_bytes(std::span(&length, 1)), as_bytes(data)}) {
      const std::uint32_t checksum = tensorflow::masked_checksum(part);
      record.append(as_text(part)).append(as_text(std::as_bytes(std::span(&checksum, 1))));
    }
    const std::scoped_lock lock(mutex_);
    if (!(stream_ << record << std::flush))
      fail("cannot write {}: {}", path.string(), std::generic_category().message(errno));
  }

  const std::filesystem::path path;

 private:
  static inline std::atomic<int> files{0};

  std::mutex mutex_;
  std::ofstream stream_;
};

SummaryWriter::SummaryWriter(const std::filesystem::path& folder)
    : file_(std::make_shared<File>(folder)) {}

void SummaryWriter::add_scalar(const std::string& tag, const TensorLike& value,
                               std::int64_t step) const {
  proto::Event event;
  event.set_step(step);
  proto::Event::Summary::Value& entry = *event.mutable_summary()->add_value();
  entry.set_tag(tag);
  entry.set_simple_value(value.number() ? value.number()->as<float>()
                                        : value.tensor().item<float>());
  file_->write(std::move(event));
}

void SummaryWriter::add_graph(const Graph& graph) const {
  file_->write(event_for(diagram_of(graph)));
}

void SummaryWriter::add_graph(const Model& model) const {
  file_->write(event_for(diagram_of(model.definition())));
}

const std::filesystem::path& SummaryWriter::path() const { return file_->path; }

Callback tensorboard_logger(const std::filesystem::path& folder) {
  // Only rank 0 opens the writer.
  const auto writer = std::make_shared<std::optional<SummaryWriter>>();
  return {.on_epoch_begin =
              [writer, folder](Progress& progress) {
                if (progress.rank > 0 || writer->has_value()) return;
                const SummaryWriter& opened = writer->emplace(folder);
                if (const auto* model = dynamic_cast<const Model*>(progress.model))
                  opened.add_graph(*model);
              },
          .on_epoch_end =
              [writer](Progress& progress) {
                const std::optional<SummaryWriter>& opened = *writer;
                if (!opened) return;
                for (const auto& [name, score] : progress.scores)
                  opened->add_scalar(name, score, progress.epoch + 1);
              }};
}

}  // namespace plait
