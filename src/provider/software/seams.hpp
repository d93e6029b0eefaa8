#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/address_space.hpp"
#include "base/descriptor.hpp"
#include "verbena/base/address.hpp"
#include "verbena/base/timeout.hpp"
#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::provider {
class QueuePair;
}  // namespace verbena::provider

// The two places where instruments meet the device. An Observer sees all that happens, and a Gate may hold or
// fail a request or a call. While there is neither, the data path pays nothing, and it never knows what they
// are.
namespace verbena::software {

class CmId;
class CompletionChannel;
class CompletionQueue;
class DeviceCore;
class Engine;
class Request;
class SharedReceiveQueue;
struct Arrival;
struct Completion;
struct DatagramPath;
struct Failure;
struct Receive;
struct Registration;

namespace message {
struct Management;
}  // namespace message

/// The other end of a queue pair or of an id, as far as that is known.
struct Peer {
  SocketAddress address{};  ///< It has a port only if the connection manager made the connection.
  bool is_on_this_host = false;

  [[nodiscard]] bool is_managed() const noexcept { return address.port() != 0; }
};

/// What an Observer sees. Those that name an engine come under its queue pair's lock.
namespace happening {

/// A control call has returned.
struct Called {
  const char* name;
  std::string_view arguments;
  std::string_view result;
};

/// A call fails with EINVAL, for a mistake of the program's. No lock is held.
struct Refused {
  const char* call;
  std::string_view why;
};

struct Posted {
  const Engine& engine;
  const Request& request;
  std::uint32_t position;
  const detail::SendWr& given;
};

struct ReceivePosted {
  const Engine& engine;
  const detail::ReceiveWr& request;
};

/// A request may leave. Its peer has yet to see any of it.
struct Started {
  const Engine& engine;
  const Request& request;
  std::uint32_t position;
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

/// A fault that the user has asked for has taken effect.
struct Injected {
  std::string_view fault;
  std::string_view victim;
};

/// The process has one more device. No lock is held.
struct DeviceMade {};

/// The program has opened a device.
struct Opened {};

/// There is an object that the program is to destroy. Regions have happenings of their own.
struct Made {
  const char* what;  // Such as "a queue pair".
  const void* object;
};

/// The object is no longer the program's to destroy: it is gone, or the library keeps it.
struct Unmade {
  const void* object;
};

/// It follows Made, whose object is the engine. No lock of the queue pair's is held.
struct QueuePairMade {
  provider::QueuePair& queue_pair;
  const Engine& engine;
};

/// What the program asked for, which may be less than the queue pair has.
struct SizesAsked {
  std::uint32_t queue_pair;
  std::uint32_t sends;
  std::uint32_t receives;
  std::uint32_t send_elements;
  std::uint32_t receive_elements;
  std::uint32_t inline_bytes;
};

/// The program is about to end the queue pair's connection. The gate is then asked once more.
struct Ending {
  const Engine& engine;
};

struct Registered {
  const Registration& registration;
  const void* domain;  // The object of its Made.
};

/// Its key still works.
struct Deregistering {
  const Registration& registration;
};

/// The program gives up memory on the pages of a region. The caller may be an allocator, so unless it is
/// `freed`, an observer must not use the heap, or wait for a thread that does.
struct Released {
  enum class How : std::uint8_t { freed, unmapped, emptied };

  base::AddressRange range;
  How how;
};

struct SharedReceivePosted {
  const SharedReceiveQueue& queue;
  const detail::ReceiveWr& request;
};

/// A post has found no free slot in the send queue.
struct SendQueueFull {
  const Engine& engine;
};

/// A message has to wait, since it has found no receive.
struct ReceiveMissed {
  const Engine& engine;
};

/// A receive is over, and the message is in place if it succeeded. Completed follows.
struct Received {
  const Engine& engine;
  const Receive& receive;
  const Arrival& arrival;
  CompletionStatus status;
};

/// The peer's write, read or atomic is being answered. The memory is as that leaves it.
struct Served {
  const Engine& engine;
  detail::SendOpcode opcode;
  detail::Sge range;
  std::uint32_t immediate = 0;       // In network order.
  std::uint64_t compare_or_add = 0;  // These three are of an atomic.
  std::uint64_t swap = 0;
  std::uint64_t original = 0;
};

/// A queue pair has been given its peer. It comes under the device's lock, as do the next two.
struct Connected {
  std::uint32_t queue_pair;
  std::uint32_t peer;  // 0 over MPA, and only there do the addresses have ports.
  SocketAddress local;
  SocketAddress remote;
};

/// Datagrams will name this path by its number.
struct PathMade {
  const DeviceCore& device;
  std::uint32_t number;
  const DatagramPath& path;
};

/// An id is about to send a message of the connection manager, or has taken one.
struct Managed {
  const CmId& id;
  const message::Management& message;  // Only its kind and its reason. The id has the proposals.
  std::span<const std::byte> private_data;
  bool is_own;
  bool is_over_mpa;
};

/// The peer's request for this memory is about to fail the queue pair.
struct Denied {
  const Engine& engine;
  detail::Sge range;
};

/// A poll is about to return these, which may be none. No lock is held.
struct Polled {
  CompletionQueue& queue;
  std::span<const WorkCompletion> completions;
};

/// The program has asked for an event at the queue's next completion of any kind. No lock is held.
struct Armed {
  CompletionQueue& queue;
};

struct Resized {
  const CompletionQueue& queue;
  std::uint32_t capacity;
};

/// A queue that grows where another would overflow is about to. It comes under the queue's lock.
struct Outgrown {
  const CompletionQueue& queue;
};

/// The thread is about to wait for a completion. No lock is held.
struct Waiting {
  const CompletionChannel* channel;  // Null if it waits on a queue.
  bool is_endless = false;           // It waits on a channel, with no deadline.
};

/// A call is still waiting for the program to acknowledge events. It comes once a second.
struct Stalled {
  const char* call;
  std::uint64_t events;
  Clock::duration waited;
};

}  // namespace happening

using Happening = std::variant<
    happening::Called, happening::Posted, happening::ReceivePosted, happening::Sent, happening::Finished,
    happening::Completed, happening::StateChanged, happening::Raised, happening::Injected, happening::Opened,
    happening::Made, happening::Unmade, happening::QueuePairMade, happening::SizesAsked, happening::Ending,
    happening::Registered, happening::Deregistering, happening::Released, happening::SharedReceivePosted,
    happening::SendQueueFull, happening::Started, happening::Served, happening::Connected,
    happening::PathMade, happening::Managed, happening::ReceiveMissed, happening::Received, happening::Denied,
    happening::Polled, happening::Armed, happening::Resized, happening::Waiting, happening::Stalled,
    happening::DeviceMade, happening::Outgrown, happening::Refused>;

/// It is called on any thread, with any of the device's locks held.
class Observer {
 public:
  virtual void observe(const Happening& happening) noexcept = 0;
  [[nodiscard]] bool wants(const Happening& happening) const noexcept { return !ignored_[happening.index()]; }

 protected:
  ~Observer() = default;

  /// By their index. It spares the data path a call for each of those.
  std::array<bool, std::variant_size_v<Happening>> ignored_{};
};

/// It is called as an Observer is.
class Gate {
 public:
  /// By default the request goes.
  struct Verdict {
    Deadline held_until{};  ///< It is asked again then, or sooner.
    CompletionStatus failure = CompletionStatus::success;
    bool goes_before_failing = false;  ///< It is carried out, and then completes with `failure`.
    bool is_lost = false;              ///< An unreliable request succeeds without leaving.

    [[nodiscard]] bool lets_go() const noexcept {
      return held_until == Deadline() && !is_lost &&
             (failure == CompletionStatus::success || goes_before_failing);
    }
  };

  /// For the oldest request that has not begun to leave.
  virtual Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept = 0;
  /// 0, or the `errno` with which the call is to fail.
  virtual int admit(const char* call) noexcept = 0;
  /// Whether nothing is to pass between the two. Device::follow_partitions() comes after a change.
  virtual bool separates(const DeviceCore& /*device*/, const Peer& /*peer*/) noexcept { return false; }

 protected:
  ~Gate() = default;
};

/// What a device's instruments are. They outlive it.
struct Seams {
  std::vector<Observer*> observers{};
  /// These two may change while the program runs. QueuePair::follow_seams() comes after that.
  std::atomic<Observer*> latecomer = nullptr;
  std::atomic<Gate*> gate = nullptr;
  /// A caller of this user's that says `inquiry` is given answer(), under the device's lock. The data path
  /// knows nothing of these two.
  std::string_view inquiry{};
  std::string (*answer)(DeviceCore& device) = nullptr;
  /// A caller of this user's whose words start with `order_prefix` is handed over, under the same lock.
  std::string_view order_prefix{};
  void (*take_order)(DeviceCore& device, std::string_view order, base::Descriptor caller) = nullptr;
  /// Whether a peer may still read and write memory by itself, where no observer sees it.
  bool allows_direct_access = false;

  [[nodiscard]] bool is_in_use() const noexcept { return !observers.empty() || gate != nullptr; }

  void tell(const Happening& happening) const noexcept {
    for (Observer* observer : observers) {
      if (observer->wants(happening)) {
        observer->observe(happening);
      }
    }
    if (Observer* const observer = latecomer.load()) {
      observer->observe(happening);
    }
  }
};

/// A member that tells of its object's beginning and end.
class Presence {
 public:
  Presence(const Seams& seams, const char* what, const void* object) noexcept
      : seams_(seams), object_(object) {
    seams.tell(happening::Made{what, object});
  }
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence() { seams_.tell(happening::Unmade{object_}); }

  [[nodiscard]] const Seams& seams() const noexcept { return seams_; }

 private:
  const Seams& seams_;
  const void* object_;
};

}  // namespace verbena::software
