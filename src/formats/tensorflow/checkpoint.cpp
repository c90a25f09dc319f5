// The index is a sorted table in LevelDB's format, without compression.
#include "formats/tensorflow/checkpoint.hpp"

#include <cstring>

#include "formats/allowance.hpp"
#include "formats/elements.hpp"
#include "formats/tensorflow/checksum.hpp"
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

/// The block at the place that this takes off `handle`. A byte for its compression and a checksum
/// follow it. It ends in a list of offsets and their count, and each key starts as the one before.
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

}  // namespace

bool is_checkpoint(const std::filesystem::path& prefix) {
  std::error_code ignored;
  return !std::filesystem::is_regular_file(prefix, ignored) &&
         std::filesystem::exists(index_of(prefix), ignored);
}

TensorMap read_checkpoint(const std::filesystem::path& prefix) {
  std::map<std::string, std::string> table = parse_file(index_of(prefix), read_table);
  proto::BundleHeader header;
  if (!header.ParseFromString(table[""]) || header.endianness() != 0)
    fail("cannot read {}: it is damaged, or is big-endian", index_of(prefix).string());
  table.erase("");

  TensorMap tensors;
  std::map<std::string, InputFile> shards;
  std::map<std::string, std::size_t> taken;
  for (const auto& [name, record] : table) {
    proto::BundleEntry entry;
    // The keys of the parts of a partitioned variable start with a zero.
    if (name[0] == '\0' || !entry.ParseFromString(record) || !entry.slices().empty()) continue;
    const std::optional<DType> dtype = dtype_from(entry.dtype());
    if (!dtype) continue;
    const std::string path = fmt::format("{}.data-{:05}-of-{:05}", prefix.string(),
                                         entry.shard_id(), header.num_shards());
    const Bytes shard =
        entry.size() > 0 ? shards.try_emplace(path, path).first->second.bytes() : Bytes();
    try {
      const Bytes bytes = entry.size() > 0 ? part_of(shard, entry.offset(), entry.size()) : shard;
      taken[path] += bytes.size();
      if (taken[path] > shard.size()) fail("it overlaps other tensors");
      if (masked_checksum(bytes) != entry.crc32c()) fail("it is damaged");
      tensors[name] =
          unpack(bytes, shape_from(entry.shape()).value_or(Shape{-1}), *dtype, {Device()});
    } catch (const Error& error) {
      fail("cannot read \"{}\" from {}: {}", name, path, error.what());
    }
  }
  return tensors;
}

}  // namespace plait::tensorflow
