#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervision/record.hpp"

namespace verbena::cli {

/// Where the records of a job's processes arrive. It knows nothing of their topics.
class Inbox {
 public:
  struct Reader {
    std::function<void(pid_t sender, const supervision::Record& record)> read;
    /// Every record that was sent before that time has been read.
    std::function<void(std::chrono::steady_clock::time_point time)> on_caught_up;
  };

  /// Listens in a new temporary folder, which goes with it.
  explicit Inbox(Reader reader);
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  /// The value for supervision::address_variable.
  [[nodiscard]] std::string address() const;
  /// Whether a process that has connected is still there.
  [[nodiscard]] bool has_senders() const noexcept { return !senders_.empty(); }

  /// Waits up to that long, or with -1 for ever, until `other` is readable or something has come. It gives
  /// the reader what has. Returns whether there was anything.
  bool serve(int other, int milliseconds);

 private:
  struct Sender {
    pid_t process;
    bool knows_secret = false;
  };

  void accept_senders();
  /// Reads what is there by now, and no more. Returns how many bytes, or nothing if the connection is over.
  std::optional<std::size_t> read_from(int socket, Sender& sender);

  Reader reader_;
  std::string secret_;
  std::filesystem::path folder_;
  int listener_ = -1;
  bool is_full_ = false;  // No descriptor is left, so callers wait until a sender has gone.
  std::map<int, Sender> senders_;
  std::vector<char> packet_ = std::vector<char>(supervision::largest_packet);
};

}  // namespace verbena::cli
