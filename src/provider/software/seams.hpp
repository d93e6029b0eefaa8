#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "verbena/base/timeout.hpp"
#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_completion.hpp"

// The two places where instruments meet the device. An Observer sees all that happens, and a Gate may hold or
// fail a request or a call. While there is neither, the data path pays nothing, and it never knows what they
// are.
namespace verbena::software {

class Engine;
class Request;
struct Completion;
struct Failure;

/// What an Observer sees. Those that name an engine come under its queue pair's lock.
namespace happening {

/// A control call has returned.
struct Called {
  const char* name;
  std::string_view arguments;
  std::string_view result;
};

struct Posted {
  const Engine& engine;
  const Request& request;
  std::uint32_t position;
};

struct ReceivePosted {
  const Engine& engine;
  const detail::ReceiveWr& request;
};

/// A request has left, whole.
struct Sent {
  const Engine& engine;
  const Request& request;
  std::uint32_t position;
};

/// A request is over, signaled or not.
struct Finished {
  const Engine& engine;
  const Request& request;
  std::uint32_t position;
  CompletionStatus status;
};

/// A completion has gone into its queue.
struct Completed {
  const Engine& engine;
  const Completion& completion;
};

/// A queue pair is in another state, in the words of the verbs.
struct StateChanged {
  const Engine& engine;
  const Failure* failure;  // Null unless it has failed by itself.
};

/// The program has been given an asynchronous event, or one of the connection manager.
struct Raised {
  const char* name;
  int status;
};

}  // namespace happening

using Happening =
    std::variant<happening::Called, happening::Posted, happening::ReceivePosted, happening::Sent,
                 happening::Finished, happening::Completed, happening::StateChanged, happening::Raised>;

/// It is called on any thread, with any of the device's locks held.
class Observer {
 public:
  virtual void observe(const Happening& happening) noexcept = 0;

 protected:
  ~Observer() = default;
};

/// It is called as an Observer is.
class Gate {
 public:
  /// By default the request goes.
  struct Verdict {
    Deadline held_until{};  ///< It is asked again then, or sooner.
    CompletionStatus failure = CompletionStatus::success;
  };

  /// For the oldest request that has not begun to leave.
  virtual Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept = 0;
  /// 0, or the `errno` with which the call is to fail.
  virtual int admit(const char* call) noexcept = 0;

 protected:
  ~Gate() = default;
};

/// What a device's instruments are. They outlive it.
struct Seams {
  std::vector<Observer*> observers{};
  Gate* gate = nullptr;

  [[nodiscard]] bool is_in_use() const noexcept { return !observers.empty() || gate != nullptr; }

  void tell(const Happening& happening) const noexcept {
    for (Observer* observer : observers) {
      observer->observe(happening);
    }
  }
};

}  // namespace verbena::software
