#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace verbena::cli::copy {

/// An open file, and the name that the user gave it. The errors of its subclasses give that name.
class File {
 public:
  File(const File&) = delete;
  File& operator=(const File&) = delete;

 protected:
  explicit File(std::string name) : given_name(std::move(name)) {}
  ~File();

  std::string given_name;
  int descriptor = -1;
};

/// What is sent: a file, a device or a pipe. `-` is the standard input.
class InputFile : public File {
 public:
  explicit InputFile(const std::string& name);

  /// 0 if it is not known.
  [[nodiscard]] std::uint64_t expected_size() const;
  [[nodiscard]] std::string name() const {
    return given_name == "-" ? "" : std::filesystem::path(given_name).filename().string();
  }
  /// The permissions of a regular file.
  [[nodiscard]] std::optional<std::uint16_t> mode() const;
  /// Whether read() would return at once, or does so within `timeout`.
  [[nodiscard]] bool is_ready(std::chrono::milliseconds timeout) const;
  /// Returns how many bytes it read, which is 0 only at the end.
  [[nodiscard]] std::size_t read(std::span<std::byte> buffer) const;
  /// Throws if somebody has written to the file since it was opened.
  void check_unchanged() const;

 private:
  struct stat opened_{};
};

/// What is received. It takes its name, or the place of the file that has it, only in commit(). Until then it
/// has no name at all, so not even a crash leaves a part of it. On a file system that cannot do that, it has
/// a hidden name, which the destructor removes.
///
/// A device or a pipe is written in place. `-` is the standard output. In a folder, the file gets the
/// name that the sender gives it, and never replaces another.
class OutputFile : public File {
 public:
  explicit OutputFile(const std::string& name);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  [[nodiscard]] bool is_in_place() const { return target_.empty(); }
  /// Call it first. Throws for a folder, unless `name` is a plain one that is free there.
  void set_source_name(const std::string& name);
  /// Call it before write(). A new file gets this mode, as by cp, and a replaced one is closed to whoever may
  /// not read the source. Without it, a new file is private.
  void set_source_mode(mode_t mode);
  void write(std::span<const std::byte> data);
  /// Waits until the data is on disk, and then names the file.
  void commit();

 private:
  void create_beside_target(mode_t mode);
  void inherit_permissions(const struct stat& old);
  void name_temporarily();

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  bool is_in_folder_ = false;
  mode_t source_mode_ = ACCESSPERMS;
  std::uint64_t unflushed_ = 0;
};

}  // namespace verbena::cli::copy
