// The kernel goes on delivering what a process has written to a TCP socket after that process has ended. Here
// the data and the protocol live in the process, so its exit has to wait instead. An exit cannot report a
// loss, and so it waits for as long as the peer lives.

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "base/errors.hpp"
#include "base/fork.hpp"
#include "service/service.hpp"

namespace verbena::service {
namespace {

constexpr std::chrono::seconds wait_before_notice{10};
constexpr std::size_t most_named_in_notice = 3;

// Each holds the fork generation of the process that it is true of, so that a child does not inherit it.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
constinit std::atomic<std::uint32_t> process_with_service = UINT32_MAX;
constinit std::atomic<std::uint32_t> exiting_process = UINT32_MAX;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

template <typename Visit>
void for_each_client(std::span<const Service::Key> keys, Visit visit) {
  for (const Service::Key key : keys) {
    if (const auto client = Service::get().find_client(key)) {
      visit(*client);
    }
  }
}

void say_what_is_awaited(std::span<const Service::Key> waiting) {
  const std::span named = waiting.first(std::min(waiting.size(), most_named_in_notice));
  std::string list;
  for_each_client(
      named, [&](Client& client) { list += (list.empty() ? "" : ", ") + client.describe_undelivered(); });
  if (waiting.size() > named.size()) {
    list += fmt::format(", and the data of {} more connections", waiting.size() - named.size());
  }
  const std::string line = fmt::format(
      "verbena: the exit has waited {} s to deliver {}; it goes on waiting while the peer lives, and killing "
      "this "
      "process loses the data\n",
      wait_before_notice.count(), list);
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

void wait_for_clients() {
  Service& service = Service::get();
  const Deadline began = Clock::now();
  std::vector<Service::Key> waiting = service.keys();
  const auto are_all_ready = [&] {
    std::erase_if(waiting, [&](Service::Key key) {
      const auto client = service.find_client(key);
      return !client || client->is_ready_for_exit(began);
    });
    return waiting.empty();
  };
  for (std::chrono::seconds waited{1};; ++waited) {
    base::poll_with_backoff(began + waited, are_all_ready);
    if (waiting.empty()) {
      return;
    }
    for_each_client(service.keys(), [](Client& client) { client.on_exit_held_up(); });
    if (waited == wait_before_notice) {
      say_what_is_awaited(waiting);
    }
  }
}

/// Unlike an atexit() handler, this runs after the destructors of all statics, which may still send and
/// close. It runs before the checker looks for leaks.
[[gnu::destructor(102)]] void after_all_statics() noexcept { deliver_before_exit(); }

}  // namespace

void deliver_before_exit() noexcept {
  if (process_with_service != base::fork_generation) {
    return;
  }
  exiting_process = base::fork_generation;
  const base::CancellationGuard no_cancel;
  try {
    wait_for_clients();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the peers see a reset.
  }
}

void deliver_at_exit() noexcept {
  // A forked child inherits the handler.
  if (process_with_service.exchange(base::watch_forks()) == UINT32_MAX) {
    static_cast<void>(std::at_quick_exit(deliver_before_exit));
  }
}

bool is_exiting() noexcept { return exiting_process == base::fork_generation; }

}  // namespace verbena::service
