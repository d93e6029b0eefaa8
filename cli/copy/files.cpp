#include "copy/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "console.hpp"
#include "text.hpp"

namespace verbena::cli::copy {
namespace {

constexpr std::uint64_t flush_interval = 32 << 20;

std::filesystem::path hidden_name_beside(const std::filesystem::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".verbena-{:08x}{:08x}", random(), random());
}

// Above the standard descriptors, where a message to one that is closed cannot land in the file.
int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }

int open_file(const std::filesystem::path& path, int flags, mode_t mode = 0) {
  int descriptor = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
    close(std::exchange(descriptor, duplicate(descriptor)));
  }
  return descriptor;
}

}  // namespace

File::~File() {
  if (descriptor >= 0) {
    close(descriptor);
  }
}

InputFile::InputFile(const std::string& name) : File(name) {
  descriptor = name == "-" ? duplicate(STDIN_FILENO) : open_file(name, O_RDONLY);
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

std::optional<std::uint16_t> InputFile::mode() const {
  if (!S_ISREG(opened_.st_mode)) {
    return std::nullopt;
  }
  return static_cast<std::uint16_t>(opened_.st_mode & ACCESSPERMS);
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
  if (!exists && name.ends_with('/')) {
    throw_errno("open", given_name);
  }
  is_in_folder_ = S_ISDIR(old.st_mode);
  if (is_in_folder_) {
    target_ = std::filesystem::absolute(name) / "";
    create_beside_target(S_IRUSR | S_IWUSR);
  } else if (exists && !S_ISREG(old.st_mode)) {
    descriptor = name == "-" ? duplicate(STDOUT_FILENO) : open_file(name, O_WRONLY);
  } else if (!exists || access(name.c_str(), W_OK) == 0) {
    // A symbolic link stays, and what it leads to is replaced.
    target_ = exists ? std::filesystem::canonical(name) : std::filesystem::absolute(name);
    create_beside_target(S_IRUSR | S_IWUSR);
  }
  if (descriptor < 0) {
    throw_errno(exists ? "write" : "create", given_name);
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) {
    unlink(temporary_.c_str());
  }
}

void OutputFile::create_beside_target(mode_t mode) {
  descriptor = open_file(target_.parent_path(), O_TMPFILE | O_WRONLY, mode);
  if (descriptor < 0 && errno == EOPNOTSUPP) {
    temporary_ = hidden_name_beside(target_);
    descriptor = open_file(temporary_, O_CREAT | O_EXCL | O_WRONLY, mode);
  }
}

void OutputFile::set_source_name(const std::string& name) {
  if (!is_in_folder_) {
    return;
  }
  if (name.empty()) {
    throw std::runtime_error("the sender gives no name, as for a pipe; name the file to make in " +
                             given_name);
  }
  // A hidden file, such as .profile, may be run by whoever owns the folder.
  if (name.starts_with('.') || name.find('/') != std::string::npos || printable(name) != name) {
    throw std::runtime_error("the sender's name '" + printable(name) + "' is not a plain one");
  }
  target_ /= name;
  given_name = std::filesystem::path(given_name) / name;
  if (std::filesystem::exists(std::filesystem::symlink_status(target_))) {
    throw std::runtime_error(given_name + " exists, and is not replaced");
  }
}

void OutputFile::set_source_mode(mode_t mode) {
  source_mode_ = mode & ACCESSPERMS;
  if (is_in_place() || access(target_.c_str(), F_OK) == 0) {
    return;
  }
  // Made anew, since only then does the kernel apply the umask or the directory's default ACL.
  close(descriptor);
  if (!temporary_.empty()) {
    unlink(temporary_.c_str());
  }
  create_beside_target(source_mode_);
  if (descriptor < 0) {
    throw_errno("create", given_name);
  }
}

// These calls fail where the file system has no such thing, or the user may not give a file away.
void OutputFile::inherit_permissions(const struct stat& old) {
  constexpr const char* acl_name = "system.posix_acl_access";
  std::vector<char> acl(XATTR_SIZE_MAX);
  const ssize_t acl_size = getxattr(target_.c_str(), acl_name, acl.data(), acl.size());
  const bool same_group = fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  mode_t mode = old.st_mode & ACCESSPERMS;
  fremovexattr(descriptor, acl_name);
  if (acl_size > 0) {
    if (!same_group ||
        fsetxattr(descriptor, acl_name, acl.data(), static_cast<std::size_t>(acl_size), 0) != 0) {
      mode &= S_IRWXU;
    }
  } else if (!same_group) {
    const mode_t common = mode & (mode >> 3U) & S_IRWXO;
    mode = (mode & S_IRWXU) | (common << 3U) | common;
  }
  mode &= (source_mode_ & S_IRGRP) != 0 ? ACCESSPERMS : S_IRWXU | S_IRWXO;
  mode &= (source_mode_ & S_IROTH) != 0 ? ACCESSPERMS : S_IRWXU | S_IRWXG;
  fchmod(descriptor, mode);
  std::ignore = fchown(descriptor, old.st_uid, static_cast<gid_t>(-1));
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
  if (is_in_folder_) {
    // Both fail if the name has been taken meanwhile. NFS has only the second.
    if (renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) != 0 &&
        (errno != EINVAL || link(temporary_.c_str(), target_.c_str()) != 0)) {
      throw_errno("create", given_name);
    }
    return;
  }
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) {
    inherit_permissions(old);
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    throw_errno("create", given_name);
  }
  temporary_.clear();
}

}  // namespace verbena::cli::copy
