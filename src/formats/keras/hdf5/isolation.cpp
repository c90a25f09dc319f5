// A damaged file can crash the HDF5 library, or send it into an endless loop. So it only ever runs
// in a child process, which also keeps its global state and its messages away from the caller.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/support/fail.hpp"
#include "formats/keras/hdf5/plugin.hpp"

namespace plait::hdf5 {
namespace {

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

}  // namespace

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

}  // namespace plait::hdf5
