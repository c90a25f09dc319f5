#include "backends/portable/context.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/support/environment.hpp"

namespace plait::portable {

struct Context::PooledStorage : Storage {
  PooledStorage(Context& owner, Block taken) : context(owner), block(std::move(taken)) {
    context.used_bytes_ += block.bytes;
  }
  ~PooledStorage() override {
    const std::scoped_lock lock(context.mutex_);
    context.used_bytes_ -= block.bytes;
    context.idle_bytes_ += block.bytes;
    context.idle_.emplace(block.bytes, block);
  }

  Context& context;
  Block block;
};

Binding Context::binding_of(Region region, std::size_t bytes) {
  return {static_cast<PooledStorage*>(region.storage)->block.handle.get(), region.offset, bytes};
}

namespace {

constexpr std::size_t smallest_block = 256;
/// A result of up to this size, such as a loss, is downloaded with the reports of bad indices.
constexpr std::size_t most_joined = 1 << 16;
/// This much free memory may stay cached, however little is in use.
constexpr std::size_t most_idle_bytes = std::size_t{256} << 20;

/// Eight size classes per doubling, so that blocks are reused and waste little.
std::size_t block_size(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1),
                  std::max(smallest_block, std::bit_floor(bytes) / 8));
}

/// Appends a field with the alignment that C and WGSL give it in a structure.
void append_field(std::vector<std::byte>& numbers, DType dtype, std::int64_t bits) {
  const std::size_t size = byte_size(dtype);
  numbers.resize(round_up(numbers.size(), size) + size);
  std::memcpy(&numbers[numbers.size() - size], &bits, size);
}

}  // namespace

Context::Block Context::new_block(std::size_t bytes) {
  const auto free_idle = [this] {
    idle_.clear();
    idle_bytes_ = 0;
  };
  const auto attempt = [&] {
    // Some drivers promise any amount, and fail only once it is used.
    const std::size_t memory = traits().info.memory_bytes;
    return memory == 0 || used_bytes_ + idle_bytes_ + bytes <= memory ? driver_->allocate(bytes)
                                                                      : nullptr;
  };
  if (idle_bytes_ > std::max(used_bytes_, most_idle_bytes)) free_idle();
  Handle handle = attempt();
  if (!handle) {
    free_idle();
    driver_->synchronize();
    handle = attempt();
  }
  if (!handle)
    fail("{} is out of memory: it has no room for {} bytes beside the {} in use",
         traits().info.name, bytes, used_bytes_);
  return {std::move(handle), std::exchange(next_address_, next_address_ + bytes), bytes};
}

std::shared_ptr<Storage> Context::allocate(std::size_t bytes) {
  const std::size_t largest = traits().largest_buffer / smallest_block * smallest_block;
  if (bytes > largest)
    fail("{} is out of memory: a buffer cannot have {} bytes, but at most {}", traits().info.name,
         bytes, largest);
  const std::size_t size = std::min(block_size(bytes), largest);
  const std::scoped_lock lock(mutex_);
  auto found = idle_.extract(size);
  if (found) idle_bytes_ -= size;
  auto storage =
      std::make_shared<PooledStorage>(*this, found ? std::move(found.mapped()) : new_block(size));
  storage->address = reinterpret_cast<std::byte*>(storage->block.address);
  storage->bytes = bytes;
  return storage;
}

void Context::upload(std::span<const std::byte> source, Region destination) {
  if (source.empty()) return;
  const std::scoped_lock lock(mutex_);
  driver_->upload(source.data(), binding_of(destination, source.size()));
}

void Context::download(Region source, std::span<std::byte> destination) {
  const std::scoped_lock lock(mutex_);
  if (destination.empty()) return check_now();
  const Binding place = binding_of(source, destination.size());
  if (!unchecked_.empty() && place.bytes <= most_joined) return check_beside(place, destination);
  check_now();
  fetch(place, destination.data());
}

void Context::fetch(Binding source, std::byte* destination) {
  if (debugging()) fmt::print(stderr, "download {} bytes\n", source.bytes);
  driver_->download(source, destination);
}

void Context::copy(Region source, Region destination, std::size_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  if (source.offset % word_bytes == 0 && source.storage != destination.storage)
    return driver_->copy(binding_of(source, bytes), binding_of(destination, bytes));
  std::vector<std::byte> staged(bytes);
  download(source, staged);
  upload(staged, destination);
}

void Context::synchronize() {
  const std::scoped_lock lock(mutex_);
  driver_->synchronize();
  check_now();
}

void* Context::build(const gpu::Program& program) {
  const std::scoped_lock lock(mutex_);
  const std::size_t arguments = program.dispatches.front().arguments.size();
  Handle& built = programs_[fmt::format("{} {} {}", program.entry, arguments, program.source)];
  if (!built) {
    if (debugging()) fmt::print(stderr, "{}", program.source);
    built = driver_->build(program);
  }
  return built.get();
}

void Context::run(const gpu::Program& program, void* built,
                  const std::function<BufferRange(int)>& place_of) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Storage> scratch =
      program.scratch_bytes > 0 ? allocate(program.scratch_bytes) : nullptr;
  const bool is_generated = !program.parameters.empty();
  std::vector<Binding> buffers;
  std::vector<std::byte> numbers;
  for (const gpu::Dispatch& dispatch : program.dispatches) {
    buffers.clear();
    numbers.clear();
    for (std::size_t i = 0; i < dispatch.arguments.size(); ++i) {
      auto [buffer, value] = dispatch.arguments[i];
      if (buffer != gpu::Argument::number) {
        const auto [region, bytes] = buffer == gpu::Argument::scratch
                                         ? BufferRange{{scratch.get()}, scratch->bytes}
                                         : place_of(buffer);
        const std::size_t lead = is_generated && !traits().binds_ranges
                                     ? region.offset
                                     : region.offset % traits().alignment;
        buffers.push_back(
            binding_of({region.storage, region.offset - lead},
                       round_up(std::max<std::size_t>(lead + bytes, 1), gpu::vector_bytes)));
        if (!is_generated) continue;
        value = (value + static_cast<std::int64_t>(lead)) /
                static_cast<std::int64_t>(byte_size(program.parameters[i].dtype));
      }
      append_field(numbers, dialect().field_dtype(program.parameters[i]), value);
    }
    numbers.resize(round_up(numbers.size(), sizeof(std::int64_t)));
    driver_->launch(built, dispatch, buffers, numbers);
  }
}

void Context::check(std::shared_ptr<const Reports> reports, bool at_once) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(unchecked_, reports) == 0) unchecked_.push_back(std::move(reports));
  // Under the same lock, or another thread's download could get the error.
  if (at_once) check_now();
}

void Context::check_now() {
  if (!unchecked_.empty()) check_beside({}, {});
}

void Context::check_beside(Binding source, std::span<std::byte> destination) {
  const std::size_t lead = source.offset % word_bytes;
  const std::size_t first_report = round_up(lead + source.bytes, word_bytes);
  std::size_t bytes = first_report;
  for (const auto& reports : unchecked_) bytes += reports->bytes();
  const std::shared_ptr<Storage> joined = allocate(bytes);
  std::size_t end = 0;
  const auto append = [&](Binding part) {
    driver_->copy(part,
                  binding_of({joined.get(), std::exchange(end, end + part.bytes)}, part.bytes));
  };
  if (first_report > 0) append({source.buffer, source.offset - lead, first_report});
  for (const auto& reports : unchecked_)
    append(binding_of({reports->storage.get()}, reports->bytes()));
  std::vector<std::byte> arrived(bytes);
  fetch(binding_of({joined.get()}, bytes), arrived.data());
  std::copy_n(arrived.begin() + lead, destination.size(), destination.begin());

  while (!unchecked_.empty()) {
    const std::shared_ptr<const Reports> reports = std::move(unchecked_.back());
    unchecked_.pop_back();
    std::vector<gpu::BadIndex> found(reports->origins.size());
    std::memcpy(found.data(), &arrived[end -= reports->bytes()], reports->bytes());
    const auto first = std::ranges::find_if(found, &gpu::BadIndex::size);
    if (first == found.end()) continue;
    upload(std::vector<std::byte>(reports->bytes()), {reports->storage.get()});
    first->raise(reports->origins[first - found.begin()].get());
  }
}

}  // namespace plait::portable
