#include "copy/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "console.hpp"

namespace verbena::cli::copy {
namespace {

constexpr std::uint64_t flush_interval = 32 << 20;

std::filesystem::path hidden_name_beside(const std::filesystem::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".verbena-{:08x}{:08x}", random(), random());
}

}  // namespace

File::~File() {
  if (descriptor >= 0) {
    close(descriptor);
  }
}

InputFile::InputFile(const std::string& name) : File(name) {
  descriptor =
      name == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(name.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &opened_) != 0) {
    throw_errno("open", given_name);
  }
  if (S_ISDIR(opened_.st_mode)) {
    throw std::runtime_error(given_name + " is a directory; copy sends one file");
  }
}

std::uint64_t InputFile::expected_size() const {
  return S_ISREG(opened_.st_mode) ? static_cast<std::uint64_t>(opened_.st_size) : 0;
}

bool InputFile::is_ready(std::chrono::milliseconds timeout) const {
  pollfd readable{.fd = descriptor, .events = POLLIN, .revents = 0};
  return poll(&readable, 1, static_cast<int>(timeout.count())) > 0;
}

std::size_t InputFile::read(std::span<std::byte> buffer) const {
  const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor, buffer.data(), buffer.size()));
  if (count < 0) {
    throw_errno("read", given_name);
  }
  return static_cast<std::size_t>(count);
}

void InputFile::check_unchanged() const {
  struct stat now{};
  if (S_ISREG(opened_.st_mode) && fstat(descriptor, &now) == 0 &&
      (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
       now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec)) {
    throw std::runtime_error(given_name + " changed while it was being read");
  }
}

OutputFile::OutputFile(const std::string& name) : File(name) {
  struct stat old{};
  const bool exists = name == "-" || stat(name.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || name.empty())) {
    throw_errno("create", given_name);
  }
  if (S_ISDIR(old.st_mode) || name.ends_with('/')) {
    throw std::runtime_error(given_name + " is a directory; name the file to make in it");
  }
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor =
        name == "-" ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : open(name.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (!exists || access(name.c_str(), W_OK) == 0) {
    // A symbolic link stays, and what it leads to is replaced.
    target_ = exists ? std::filesystem::canonical(name) : std::filesystem::absolute(name);
    create_beside_target();
  }
  if (descriptor < 0) {
    throw_errno(exists ? "write" : "create", given_name);
  }
  if (S_ISREG(old.st_mode)) {
    fchmod(descriptor, old.st_mode & ACCESSPERMS);  // It fails only where the file system has no modes.
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) {
    unlink(temporary_.c_str());
  }
}

void OutputFile::create_beside_target() {
  descriptor = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  if (descriptor < 0 && errno == EOPNOTSUPP) {
    temporary_ = hidden_name_beside(target_);
    descriptor = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  }
}

void OutputFile::write(std::span<const std::byte> data) {
  unflushed_ += data.size();
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor, data.data(), data.size()));
    if (count < 0) {
      throw_errno("write", given_name);
    }
    data = data.subspan(static_cast<std::size_t>(count));
  }
  if (!is_in_place() && unflushed_ >= flush_interval) {
    // The disk then works during the transfer, not after it. commit() reports what goes wrong there.
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    unflushed_ = 0;
  }
}

// Linking cannot replace a file, and renaming needs a name to start from.
void OutputFile::name_temporarily() {
  const std::filesystem::path name = hidden_name_beside(target_);
  const std::string self = fmt::format("/proc/self/fd/{}", descriptor);
  if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    throw_errno("create", given_name);
  }
  temporary_ = name;
}

void OutputFile::commit() {
  if (fdatasync(descriptor) != 0 && errno != EINVAL) {  // EINVAL: a pipe or terminal, with nothing to sync.
    throw_errno("write", given_name);
  }
  if (is_in_place()) {
    return;
  }
  if (temporary_.empty()) {
    name_temporarily();
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    throw_errno("create", given_name);
  }
  temporary_.clear();
}

}  // namespace verbena::cli::copy
