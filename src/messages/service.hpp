#pragma once

#include <mutex>
#include <vector>

#include "base/reactor.hpp"
#include "verbena/verbs/completion_channel.hpp"

namespace verbena::messages {

/// The thread `verbena-msgs`, on which channels do what cannot wait for the application's next call.
/// Thread-safe.
class Service : public base::Reactor {
 public:
  Service();

  /// The process's one. Throws Errc::limit_reached if it cannot start.
  static Service& get();
  /// Whether the process is exiting. The application's statics are gone by then, so no callback may run.
  static bool is_exiting() noexcept;

  /// An event of a queue on this channel calls on_ready() of the client whose key is the queue's context.
  CompletionChannel completion_channel(const Device& device);

 private:
  std::mutex mutex_;
  std::vector<CompletionChannel> channels_;
};

}  // namespace verbena::messages
