#include "provider/software/iwarp/host_watch.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "base/fork.hpp"
#include "base/kernel.hpp"
#include "provider/software/iwarp/tcp_socket.hpp"
#include "verbena/base/address.hpp"

namespace verbena::software::iwarp {
namespace {

/// Less than this is too little for TCP to make up for a lost packet or two.
constexpr std::chrono::seconds shortest_timeout{2};
constexpr int looks_per_timeout = 16;

/// When each host was last heard from.
class HostsHeard {
 public:
  std::atomic<Deadline>& of_peer(const base::Descriptor& socket) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    const bool is_connected =
        kernel::getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0;
    const std::string host =
        is_connected ? SocketAddress::from_native(reinterpret_cast<sockaddr&>(peer)).host() : "";
    const std::scoped_lock lock(mutex_);
    return times_[host];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::atomic<Deadline>> times_;
};

}  // namespace

Clock::duration HostWatch::period() const noexcept {
  return host_heard_ != nullptr ? timeout_ / looks_per_timeout : Clock::duration(keepalive_) / 2;
}

void HostWatch::start(Timeout timeout) {
  const Deadline end = timeout.deadline();
  if (end == Deadline::max() && keepalive_ == std::chrono::seconds(0)) {
    return;
  }
  unanswered_since_ = Clock::now();
  if (end != Deadline::max()) {
    host_heard_ = host_heard_ != nullptr ? host_heard_ : &base::per_process<HostsHeard>().of_peer(socket_);
    timeout_ = std::max<Clock::duration>(end - unanswered_since_, shortest_timeout);
  }
  next_look_ = unanswered_since_ + period();
}

// Threads share the word, so it is written no more often than it matters.
void HostWatch::note_input(Deadline now) noexcept {
  constexpr std::chrono::milliseconds precision{10};
  if (host_heard_ != nullptr && host_heard_->load(std::memory_order_relaxed) + precision < now) {
    host_heard_->store(now, std::memory_order_relaxed);
  }
}

HostWatch::Finding HostWatch::look(Deadline now, bool awaits_peer) noexcept {
  const Silence silence = silence_on(socket_);
  const bool has_data = unacknowledged_bytes(socket_) != 0;
  const Clock::duration long_time = std::max<Clock::duration>(timeout_, (1 + unanswered_probes) * keepalive_);
  const bool is_long_silent = silence.length >= long_time;
  next_look_ = has_data || (awaits_peer && host_heard_ != nullptr) ? now + period() : Deadline::max();
  const bool has_answered = std::exchange(answers_, silence.answers) != silence.answers;
  if (has_answered) {
    note_input(now - silence.length);
  }
  if (has_answered || !has_data) {
    unanswered_since_ = now;
    earlier_tries_ = silence.tries;
  }
  const bool has_tried_enough = silence.tries >= earlier_tries_ + unanswered_probes;
  if (host_heard_ == nullptr) {
    // A path that is cut one way is not silent: the peer's kernel keeps repeating its last bytes.
    const bool is_unheard = has_tried_enough && now - unanswered_since_ >= long_time;
    return has_data && ((silence.is_retrying && is_long_silent) || is_unheard) ? Finding::has_vanished
                                                                               : Finding::nothing;
  }
  const Clock::duration silence_of_host = now - host_heard_->load(std::memory_order_relaxed);
  if (!has_data) {
    return awaits_peer && silence_of_host >= timeout_ / 4 ? Finding::needs_probe : Finding::nothing;
  }
  const bool is_overdue =
      now - unanswered_since_ >= timeout_ && (silence_of_host >= timeout_ || is_long_silent);
  return is_overdue && has_tried_enough ? Finding::has_vanished : Finding::nothing;
}

}  // namespace verbena::software::iwarp
