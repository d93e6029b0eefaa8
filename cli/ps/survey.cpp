#include "ps/survey.hpp"

#include <algorithm>
#include <map>

namespace verbena::cli {
namespace {

using supervision::QueuePairStatus;

/// Numbers are unique in a network namespace.
using QueuePairIndex = std::map<std::uint32_t, Survey::QueuePair>;

QueuePairIndex index_of(const Census& census) {
  QueuePairIndex index;
  for (const auto& [number, process] : census.processes) {
    for (const supervision::DeviceStatus& device : process.devices) {
      for (const QueuePairStatus& status : device.queue_pairs) {
        index.try_emplace(status.number, Survey::QueuePair{.device = &device, .status = &status});
      }
    }
  }
  return index;
}

std::uint64_t completions_waiting(const Survey::QueuePair& queue_pair) {
  const auto& queues = queue_pair.device->completion_queues;
  return std::uint64_t{queues.at(queue_pair.status->send_queue).waiting} +
         queues.at(queue_pair.status->receive_queue).waiting;
}

class Comparison {
 public:
  Comparison(const Census& earlier, const Census& later)
      : census_(later),
        interval_(later.time - earlier.time),
        before_(index_of(earlier)),
        now_(index_of(later)) {
    for (const auto& [door, process] : later.doors) {
      doors_.emplace(door.substr(door.find('/', door.find('/') + 1) + 1), process);
    }
  }

  [[nodiscard]] Survey::QueuePair judge(const supervision::DeviceStatus& device,
                                        const QueuePairStatus& status) const {
    Survey::QueuePair now{.device = &device, .status = &status};
    if (const auto door = doors_.find(status.peer_door); door != doors_.end()) {
      now.peer_process = door->second;
    }
    const auto before = before_.find(status.number);
    if (before != before_.end() && before->second.status->posts <= status.posts) {
      now.sent_per_second = rate(before->second.status->bytes_sent, status.bytes_sent);
      now.received_per_second = rate(before->second.status->bytes_received, status.bytes_received);
    }
    now.stuck_on = obstacle(now, before != before_.end() ? &before->second : nullptr);
    return now;
  }

 private:
  [[nodiscard]] double rate(std::uint64_t before, std::uint64_t now) const noexcept {
    return static_cast<double>(now - std::min(before, now)) / interval_.count();
  }

  [[nodiscard]] std::string obstacle(const Survey::QueuePair& now, const Survey::QueuePair* before) const {
    const QueuePairStatus& status = *now.status;
    const auto peers_process = census_.processes.find(now.peer_process);
    if (!status.failure.empty()) {
      return "it has failed: " + status.failure;
    }
    if (peers_process != census_.processes.end() && peers_process->second.is_stopped) {
      return "the peer is stopped";
    }
    if (before == nullptr) {
      return {};
    }
    // The age starts anew once all the requests that a look has seen are done.
    const bool has_waited =
        before->status->outstanding != 0 && status.oldest_microseconds > before->status->oldest_microseconds;
    if (std::string cause = has_waited ? why_unanswered(now) : ""; !cause.empty()) {
      return cause;
    }
    const bool is_unpolled = completions_waiting(now) != 0 &&
                             completions_waiting(now) >= completions_waiting(*before) &&
                             status.posts == before->status->posts;
    return is_unpolled ? "completions wait unpolled" : "";
  }

  [[nodiscard]] std::string why_unanswered(const Survey::QueuePair& queue_pair) const {
    const QueuePairStatus& status = *queue_pair.status;
    const auto found = status.peer_door.empty() ? now_.end() : now_.find(status.peer);
    const QueuePairStatus* const peer = found != now_.end() ? found->second.status : nullptr;
    const auto process = census_.processes.find(queue_pair.peer_process);
    const bool would_be_known = process != census_.processes.end() ? process->second.has_answered
                                                                   : !doors_.contains(status.peer_door);
    if (peer == nullptr && !status.peer_door.empty() && would_be_known) {
      return "the peer does not exist";
    }
    if (peer != nullptr && peer->state != "RTR" && peer->state != "RTS") {
      return "the peer is not in RTR, but in " + peer->state;
    }
    if (peer != nullptr && peer->peer != status.number) {
      return "the peer is connected to another queue pair";
    }
    if (status.needs_receive && (peer == nullptr || peer->receives == 0) && status.receives_missed != 0) {
      return "the peer has no receive";
    }
    // Nobody need ask what has become of an unsignaled request.
    return status.owes_completion ? "the peer has not answered" : "";
  }

  const Census& census_;
  const std::chrono::duration<double> interval_;
  const QueuePairIndex before_;
  const QueuePairIndex now_;
  std::map<std::string, pid_t> doors_;  // Without the release that their names start with.
};

}  // namespace

Survey Survey::of(const Census& earlier, const Census& later, std::optional<pid_t> only) {
  const Comparison comparison(earlier, later);
  Survey survey{.has_details = only.has_value()};
  for (const auto& [number, status] : later.processes) {
    if (only.value_or(number) != number) {
      continue;
    }
    Process& process = survey.processes.emplace_back(Process{.number = number, .status = &status});
    for (const supervision::DeviceStatus& device : status.devices) {
      for (const QueuePairStatus& queue_pair : device.queue_pairs) {
        process.queue_pairs.push_back(comparison.judge(device, queue_pair));
      }
    }
  }
  return survey;
}

}  // namespace verbena::cli
