// Lists the datasets and the texts of an HDF5 file in memory.
#include <hdf5.h>
#include <hdf5_hl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>

#include "formats/common/allowance.hpp"
#include "formats/common/elements.hpp"
#include "formats/keras/hdf5/plugin.hpp"

namespace plait::hdf5 {
namespace {

/// Returns the result of an HDF5 call, or throws if it reports a failure.
template <class Result>
Result checked(Result result) {
  if (result >= 0) return result;
  std::string cause = "no cause is given";
  const auto innermost = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, innermost, &cause);
  fail("it is damaged, says the HDF5 library: {}", cause);
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

std::optional<DType> dtype_of(hid_t type) {
  const std::size_t bits = 8 * H5Tget_size(type);
  const H5T_class_t kind = H5Tget_class(type);
  // HDF5 has no bfloat16, so Keras stores it as two bytes of no type.
  if (kind == H5T_OPAQUE && bits == 16) return DType::bfloat16;
  if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || H5Tget_order(type) != H5T_ORDER_LE) return {};
  const char* sign = kind == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE ? "u" : "";
  return parse_dtype(fmt::format("{}{}{}", sign, kind == H5T_FLOAT ? "float" : "int", bits));
}

Shape shape_of(hid_t space) {
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  return {sizes.begin(), sizes.end()};
}

class Reader {
 public:
  explicit Reader(Bytes bytes)
      : file_(H5LTopen_file_image(const_cast<std::byte*>(bytes.data()), bytes.size(),
                                  H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE)),
        room_(Allowance::for_file(bytes.size(), least_text_bytes, "unpacked, it")) {}

  Contents run() && {
    using Links = std::map<std::string, H5L_type_t>;
    Links links;
    const auto note = [](hid_t, const char* path, const H5L_info_t* link, void* found) {
      static_cast<Links*>(found)->emplace(path, link->type);
      return 0;
    };
    checked(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_NATIVE, note, &links));

    add_texts(file_, "");
    for (const auto& [path, type] : links) {
      if (type == H5L_TYPE_SOFT) continue;
      if (type != H5L_TYPE_HARD) fail("\"{}\" is a link to another file", path);
      const Handle object(H5Oopen(file_, path.c_str(), H5P_DEFAULT));
      if (H5Iget_type(object) == H5I_GROUP) add_texts(object, path);
      if (H5Iget_type(object) == H5I_DATASET) contents_.datasets[path] = dataset(object, path);
    }
    return std::move(contents_);
  }

 private:
  Dataset dataset(hid_t id, const std::string& path) {
    const Handle storage(H5Dget_create_plist(id));
    if (H5Pget_external_count(storage) != 0 || H5Pget_layout(storage) == H5D_VIRTUAL)
      fail("\"{}\" is stored in another file", path);
    const Handle type(H5Dget_type(id));
    Dataset found{dtype_of(type), shape_of(Handle(H5Dget_space(id))), {}, {}};
    if (!found.dtype) return found;
    const std::size_t size = packed_size(found.shape, *found.dtype);
    room_.spend(size);
    if (const haddr_t offset = H5Dget_offset(id); offset != HADDR_UNDEF) {
      found.offset = offset;
    } else {
      found.elements.resize(size);
      checked(H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, found.elements.data()));
    }
    return found;
  }

  void add_texts(hid_t group, const std::string& path) {
    std::vector<std::string> names;
    const auto note = [](hid_t, const char* name, const H5A_info_t*, void* found) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(name);
      return 0;
    };
    checked(H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note, &names));
    for (const std::string& name : names) {
      const Handle attribute(H5Aopen(group, name.c_str(), H5P_DEFAULT));
      const Handle type(H5Aget_type(attribute));
      if (H5Tget_class(type) == H5T_STRING)
        contents_.texts[fmt::format("{}@{}", path, name)] = texts(attribute, type);
    }
  }

  std::vector<std::string> texts(hid_t attribute, hid_t type) {
    const std::int64_t count =
        checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))));
    const bool by_pointer = checked(H5Tis_variable_str(type)) > 0;
    const std::size_t size = by_pointer ? sizeof(char*) : H5Tget_size(type);
    const std::size_t total = packed_size({count, static_cast<std::int64_t>(size)}, DType::uint8);
    room_.spend(total);
    std::string items(total, '\0');
    checked(H5Aread(attribute, type, items.data()));
    std::vector<std::string> found;
    for (std::size_t at = 0; at < items.size(); at += size) {
      char* text = nullptr;
      if (by_pointer) std::memcpy(static_cast<void*>(&text), &items[at], sizeof text);
      found.push_back(text != nullptr ? text : std::string(&items[at], strnlen(&items[at], size)));
      H5free_memory(text);
      room_.spend(found.back().size());
    }
    return found;
  }

  Handle file_;
  Allowance room_;
  Contents contents_;
};

// A damaged file can crash the HDF5 library, or send it into an endless loop. So it only ever runs
// in a child process, which also keeps its global state and its messages away from the caller.

struct Reply {
  std::string error;
  Contents contents;
};

std::FILE* nameless_file() {
#ifdef __linux__
  return fdopen(memfd_create("plait", MFD_CLOEXEC), "w+");
#else
  return std::tmpfile();
#endif
}

/// An in-memory file that carries a Reply from the child to its parent. The same move() functions
/// both write and read it.
class Channel {
 public:
  Channel() : file_(nameless_file(), &std::fclose) {
    if (!file_) fail("no file can be made in memory: {}", std::strerror(errno));
  }

  void send(Reply reply) {
    sends_ = true;
    move(reply.error, reply.contents.datasets, reply.contents.texts);
    std::fflush(file_.get());
  }

  /// Empty unless the whole Reply was sent.
  std::optional<Reply> receive() {
    intact_ = std::fseek(file_.get(), 0, SEEK_SET) == 0;
    Reply reply;
    move(reply.error, reply.contents.datasets, reply.contents.texts);
    return intact_ ? std::optional(std::move(reply)) : std::nullopt;
  }

 private:
  void move_bytes(void* data, std::size_t size) {
    intact_ = intact_ && size == (sends_ ? std::fwrite(data, 1, size, file_.get())
                                         : std::fread(data, 1, size, file_.get()));
  }
  std::size_t move_size(std::size_t size) {
    move(size);
    return intact_ ? size : 0;
  }

  template <class... Parts>
  void move(Parts&... parts) {
    (move_part(parts), ...);
  }
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void move_part(T& value) {
    move_bytes(&value, sizeof value);
  }
  void move_part(std::string& text) {
    text.resize(move_size(text.size()));
    move_bytes(text.data(), text.size());
  }
  void move_part(Dataset& dataset) {
    move(dataset.dtype, dataset.shape, dataset.offset, dataset.elements);
  }
  template <class T>
  void move_part(std::vector<T>& items) {
    items.resize(move_size(items.size()));
    for (T& item : items) move(item);
  }
  template <class T>
  void move_part(std::map<std::string, T>& map) {
    std::vector<std::string> keys;
    keys.reserve(map.size());
    for (const auto& entry : map) keys.push_back(entry.first);
    move(keys);
    for (const std::string& key : keys) move(map[key]);
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool sends_ = false;
  bool intact_ = true;
};

/// Limits the child's time, and makes a crash silent whatever signal handlers the program has.
void confine(unsigned seconds) {
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGALRM})
    std::signal(number, SIG_DFL);
  close(STDERR_FILENO);
  const rlimit no_core{0, 0};
  const rlimit time{seconds, seconds};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_CPU, &time);
  // Limit wall time too: a lock that another thread held at fork() is never released, and waiting
  // uses no CPU time.
  alarm(20 * seconds);
}

Reply reply_of(const std::function<Contents()>& read) noexcept {
  try {
    return {"", read()};
  } catch (const std::exception& error) {
    return {error.what(), {}};
  }
}

/// Runs `read` in a child process, and returns its result or rethrows its error. Also throws if the
/// child crashes, hangs, or computes for longer than `seconds`.
Contents isolated(const std::function<Contents()>& read, unsigned seconds) {
  Channel channel;
  const pid_t child = fork();
  if (child < 0) fail("no process can be started to read HDF5: {}", std::strerror(errno));
  if (child == 0) {
    confine(seconds);
    channel.send(reply_of(read));
    _exit(0);
  }
  // The exit status is ignored, since a program that ignores SIGCHLD gets none.
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  std::optional<Reply> reply = channel.receive();
  if (!reply) fail("it is damaged: the HDF5 library does not survive reading it");
  if (!reply->error.empty()) throw Error(reply->error);
  return std::move(reply->contents);
}

}  // namespace
}  // namespace plait::hdf5

void plait_read_hdf5(plait::Bytes bytes, plait::hdf5::Contents& contents) {
  // A valid file takes a hundredth of this time, even if it is compressed.
  const unsigned seconds = 3 + (bytes.size() >> 20U);
  const auto read = [bytes] {
    // Disable plug-ins: a file may name a filter, which the library would then load from disk.
    H5PLset_loading_state(0);
    return plait::hdf5::Reader(bytes).run();
  };
  contents = plait::hdf5::isolated(read, seconds);
}
