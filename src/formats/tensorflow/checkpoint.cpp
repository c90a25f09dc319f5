// Reads checkpoints. The index is a sorted table in LevelDB's format, without compression.
#include <algorithm>
#include <bit>
#include <cstring>

#include "formats/common/allowance.hpp"
#include "formats/common/elements.hpp"
#include "formats/tensorflow/checksum.hpp"
#include "formats/tensorflow/import.hpp"
#include "formats/tensorflow/tensors.hpp"

namespace plait::tensorflow {
namespace {

using Entries = std::vector<std::pair<std::string, Bytes>>;

Bytes part_of(Bytes bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail("it is truncated or damaged");
  return bytes.subspan(offset, size);
}

Bytes take(Bytes& bytes, std::uint64_t size) {
  const Bytes taken = part_of(bytes, 0, size);
  bytes = bytes.subspan(size);
  return taken;
}

std::uint64_t take_varint(Bytes& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = std::to_integer<std::uint64_t>(take(bytes, 1)[0]);
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::uint32_t word_at(Bytes bytes, std::uint64_t offset) {
  std::uint32_t word = 0;
  std::memcpy(&word, part_of(bytes, offset, sizeof word).data(), sizeof word);
  return word;
}

/// Consumes a block handle from `handle`, and returns the entries of that block. A compression byte
/// and a checksum follow the block. It ends with a list of offsets and their count, and each key
/// shares a prefix with the key before.
Entries take_block(Bytes table, Bytes& handle, Allowance& room) {
  const std::uint64_t offset = take_varint(handle);
  const Bytes block = part_of(table, offset, take_varint(handle));
  room.spend(block.size());
  const Bytes typed = part_of(table, offset, block.size() + 1);
  if (masked_checksum(typed) != word_at(table, offset + typed.size())) fail("it is damaged");
  if (typed.back() != std::byte{0}) fail("it is compressed, which plait does not support");
  const std::uint64_t offsets = word_at(block, block.size() - 4);
  Bytes rest = part_of(block, 0, block.size() - (4 * (offsets + 1)));
  Entries entries;
  for (std::string key; !rest.empty();) {
    const std::uint64_t shared = take_varint(rest);
    const std::uint64_t own = take_varint(rest);
    const std::uint64_t size = take_varint(rest);
    key = key.substr(0, shared).append(as_text(take(rest, own)));
    room.spend(key.size());
    entries.emplace_back(key, take(rest, size));
  }
  return entries;
}

std::map<std::string, std::string> read_table(Bytes table) {
  constexpr std::size_t footer_bytes = 48;
  if (table.size() < footer_bytes || !as_text(table).ends_with("\x57\xfb\x80\x8b\x24\x75\x47\xdb"))
    fail_format(table, "the whole index of a checkpoint of TensorFlow");
  Allowance room = Allowance::for_file(table.size(), least_text_bytes, "its keys");
  Bytes footer = table.last(footer_bytes);
  take_block(table, footer, room);  // Of filters, which a checkpoint has none of.
  std::map<std::string, std::string> entries;
  for (auto& [last_key, handle] : take_block(table, footer, room)) {
    for (const auto& [key, value] : take_block(table, handle, room))
      entries.emplace(key, as_text(value));
  }
  return entries;
}

std::filesystem::path index_of(std::filesystem::path prefix) { return prefix += ".index"; }

/// In TensorFlow's ordered code, a signed number takes n bytes, of which the first n bits give the
/// length and the sign.
void append_signed(std::string& key, std::int64_t number) {
  const int count =
      (std::bit_width(static_cast<std::uint64_t>(number < 0 ? ~number : number)) / 7) + 1;
  if (count > 8) fail("a slice cannot reach {}", number);
  const std::uint64_t code =
      static_cast<std::uint64_t>(number) ^ (((std::uint64_t{1} << count) - 1) << (7 * count));
  for (int i = count; i-- > 0;) key += static_cast<char>(code >> (8 * i));
}

/// The key of a slice: a zero, the name, the rank and the extents, in the ordered code.
std::string key_of(const std::string& name, const proto::BundleEntry::Slice& slice) {
  using namespace std::string_literals;
  std::string key = "\0"s + name + "\0\1"s;
  key += slice.extent().empty() ? "\0"s : "\1"s + static_cast<char>(slice.extent_size());
  for (const auto& extent : slice.extent()) {
    append_signed(key, extent.start());
    append_signed(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

/// A rectangular slice of a tensor, and its elements.
struct Block {
  Shape start;
  Shape shape;
  Bytes bytes;
};

/// The elements of a tensor of this shape, which the blocks must cover exactly once.
std::vector<std::byte> joined(const std::vector<Block>& blocks, const Shape& shape, DType dtype) {
  std::size_t total = 0;
  for (const Block& block : blocks) {
    bool fits = block.start.size() == shape.size() && block.shape.size() == shape.size() &&
                block.bytes.size() == packed_size(block.shape, dtype);
    for (std::size_t i = 0; fits && i < shape.size(); ++i)
      fits = block.start[i] >= 0 && block.start[i] <= shape[i] - block.shape[i];
    if (!fits) fail("a slice of {} does not fit into {}", to_string(block.shape), to_string(shape));
    total += block.bytes.size();
  }
  if (total != packed_size(shape, dtype)) fail("its slices do not make up {}", to_string(shape));

  const auto width = static_cast<std::int64_t>(packed_size({}, dtype));
  std::vector<std::byte> whole(total);
  std::vector<bool> is_filled(total / width);
  for (const Block& block : blocks) {
    const std::int64_t row = shape.empty() ? 1 : block.shape.back();
    for (std::int64_t first = 0; first * width < std::ssize(block.bytes); first += row) {
      std::int64_t place = 0;
      for (std::int64_t i = std::ssize(shape), rest = first, stride = 1; i-- > 0;) {
        place += (block.start[i] + (rest % block.shape[i])) * stride;
        rest /= block.shape[i];
        stride *= shape[i];
      }
      std::ranges::copy(block.bytes.subspan(first * width, row * width), &whole[place * width]);
      std::fill_n(is_filled.begin() + place, row, true);
    }
  }
  if (std::ranges::count(is_filled, false) > 0) fail("its slices overlap");
  return whole;
}

Shape shape_of(const proto::BundleEntry& entry) {
  return shape_from(entry.shape()).value_or(Shape{unknown_dim});
}

class Bundle {
 public:
  explicit Bundle(const std::filesystem::path& prefix)
      : prefix_(prefix.string()), table_(parse_file(index_of(prefix), read_table)) {
    if (!header_.ParseFromString(table_[""]) || header_.endianness() != 0)
      fail("cannot read {}: it is damaged, or is big-endian", index_of(prefix).string());
  }

  TensorMap read() && {
    TensorMap tensors;
    for (const auto& [name, record] : table_) {
      // The header's key is empty, and the keys of slices start with a zero.
      if (name.empty() || name[0] == '\0') continue;
      try {
        const proto::BundleEntry entry = entry_at(name);
        if (const std::optional<DType> dtype = dtype_from(entry.dtype()))
          tensors[name] = tensor_of(name, entry, *dtype);
      } catch (const Error& error) {
        fail("cannot read \"{}\" from {}: {}", name, prefix_, error.what());
      }
    }
    return tensors;
  }

 private:
  [[nodiscard]] proto::BundleEntry entry_at(const std::string& key) const {
    const auto found = table_.find(key);
    proto::BundleEntry entry;
    if (found == table_.end()) fail("one of its slices is missing");
    if (!entry.ParseFromString(found->second)) fail("it is damaged");
    return entry;
  }

  Bytes stored(const proto::BundleEntry& entry) {
    const std::string path =
        fmt::format("{}.data-{:05}-of-{:05}", prefix_, entry.shard_id(), header_.num_shards());
    const Bytes shard =
        entry.size() > 0 ? shards_.try_emplace(path, path).first->second.bytes() : Bytes();
    const Bytes bytes = entry.size() > 0 ? part_of(shard, entry.offset(), entry.size()) : shard;
    taken_[path] += bytes.size();
    if (!bytes.empty() && taken_[path] > shard.size()) fail("it overlaps other tensors");
    if (masked_checksum(bytes) != entry.crc32c()) fail("it is damaged");
    return bytes;
  }

  Tensor tensor_of(const std::string& name, const proto::BundleEntry& entry, DType dtype) {
    const Shape shape = shape_of(entry);
    if (entry.slices().empty()) return unpack(stored(entry), shape, dtype, {Device()});
    std::vector<Block> blocks;
    for (const auto& slice : entry.slices()) {
      const proto::BundleEntry part = entry_at(key_of(name, slice));
      Block& block = blocks.emplace_back(Block{{}, shape_of(part), stored(part)});
      for (const auto& extent : slice.extent()) block.start.push_back(extent.start());
    }
    return unpack(joined(blocks, shape, dtype), shape, dtype, {Device()});
  }

  std::string prefix_;
  std::map<std::string, std::string> table_;
  proto::BundleHeader header_;
  std::map<std::string, InputFile> shards_;
  /// How many bytes of each shard have been read.
  std::map<std::string, std::size_t> taken_;
};

}  // namespace

bool is_checkpoint(const std::filesystem::path& prefix) {
  std::error_code ignored;
  return !std::filesystem::is_regular_file(prefix, ignored) &&
         std::filesystem::exists(index_of(prefix), ignored);
}

TensorMap read_checkpoint(const std::filesystem::path& prefix) { return Bundle(prefix).read(); }

}  // namespace plait::tensorflow
