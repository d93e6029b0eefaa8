#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace verbena::cli {

/// A file that only its user can read, and that grows by whole units, so that it is of use however the job
/// ends. Once a write has failed, it has said so in a line, and takes no more.
class Output {
 public:
  /// Throws if the file cannot be made.
  explicit Output(std::string path);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }
  void append(std::string_view unit);
  void flush();

 private:
  std::string path_;
  int descriptor_;
  std::string unwritten_;
  off_t size_ = 0;
  bool has_ended_ = false;
};

}  // namespace verbena::cli
