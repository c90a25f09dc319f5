#include "core/support/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "core/support/fail.hpp"

namespace plait {

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  struct stat old{};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = ::open(path_.c_str(), flags);
    if (descriptor_ < 0) fail_with_errno();
    return;
  }
  // A rename would replace even a file that its owner has made read-only.
  if (exists && ::access(path_.c_str(), W_OK) != 0) fail_with_errno();

  std::error_code error;
  target_ = std::filesystem::weakly_canonical(path_, error);
  if (error) fail("cannot write {}: {}", path_.string(), error.message());
  temporary_ = target_.parent_path() / fmt::format(".plait-{:08x}.tmp", std::random_device()());
  descriptor_ = ::open(temporary_.c_str(), flags | O_CREAT | O_EXCL, DEFFILEMODE);
  if (descriptor_ < 0) fail_with_errno();
  if (exists) ::fchmod(descriptor_, old.st_mode & ACCESSPERMS);
}

OutputFile::~OutputFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno();
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void OutputFile::commit() {
  if (temporary_.empty()) return;
  // Without the sync, a power cut could leave the new name on data that never reached the disk.
  if (::fsync(descriptor_) != 0 || ::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_with_errno();
  }
  temporary_.clear();
  // Sync the folder, so that renames reach the disk in order. Not every file system supports it.
  const int folder =
      ::open(std::filesystem::absolute(target_).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

void OutputFile::fail_with_errno() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write {}: {}", path_.string(), reason);
}

void replace_file(const std::filesystem::path& path, Bytes bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace plait
