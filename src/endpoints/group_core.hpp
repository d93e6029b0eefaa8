#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "endpoints/event_loop.hpp"
#include "endpoints/protocol.hpp"
#include "verbena/cm/connection_event.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::detail {

/// An endpoint or a listener, as its group sees it.
class GroupMember {
 public:
  GroupMember() = default;
  GroupMember(const GroupMember&) = delete;
  GroupMember& operator=(const GroupMember&) = delete;
  virtual ~GroupMember() = default;

  /// Runs in the group's loop.
  virtual void handle(const ConnectionEvent& event) = 0;

  // Members are closed in three steps, each taken for all before the next, so that they wait for their peers
  // at the same time.

  /// Starts to deliver the rest or, with nothing to deliver, to disconnect.
  virtual void start_close() noexcept {}
  /// Waits for that delivery, and then starts to disconnect or leaves it to the background.
  virtual void finish_delivery(Ending /*ending*/) noexcept {}
  /// Once the group is closed: by the time it returns, on any thread, the member's last task has been posted.
  virtual Errc end(Ending ending) noexcept = 0;
  /// Null for a listener, and once the application has dropped it.
  [[nodiscard]] virtual std::shared_ptr<Endpoint> endpoint() const noexcept { return nullptr; }
};

/// What an endpoint posts to and polls. It never changes once the endpoint has it.
struct EndpointQueues {
  QueuePair queue_pair{};
  CompletionQueue completions{};
  SharedReceiveQueue shared_receives{};
  QueueUse use = QueueUse::shared;
  ProtectionDomain domain{};
  ConnectionId id{};
};

/// The state of a group, which its members keep alive. Thread-safe.
class GroupCore : public std::enable_shared_from_this<GroupCore> {
 public:
  GroupCore(EndpointGroupBase& owner, GroupOptions options);

  static const std::shared_ptr<GroupCore>& of(const EndpointGroupBase& group) noexcept { return group.core_; }
  /// Throws Errc::closed in a forked child.
  GroupCore& live();
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  [[nodiscard]] bool is_closed() const noexcept { return closed_ || is_inherited(); }
  [[nodiscard]] EventLoop& loop() noexcept { return loop_; }

  /// Returns the member's key, which is also the context of its ConnectionId. Throws Errc::closed.
  std::uint64_t add(std::weak_ptr<GroupMember> member);
  /// `closed` is the result of its close().
  void remove(std::uint64_t key, Errc closed = Errc::none) noexcept;
  std::shared_ptr<Endpoint> create_endpoint();
  std::vector<std::shared_ptr<Endpoint>> endpoints();
  /// An id whose events go to the member with `key`.
  ConnectionId create_id(std::uint64_t key, ConnectionOptions options);

  Buffer allocate(std::size_t size, const AllocateOptions& options);
  ProtectionDomain domain(const Device& device);
  /// The device of a key for any peer. Throws Errc::invalid_argument if the transports allow several.
  [[nodiscard]] Device only_device() const;
  CompletionChannel completion_channel(const Device& device);

  // These run in the loop.
  SharedReceiveQueue shared_receives(const Device& device);
  EndpointQueues create_queues(Endpoint& endpoint, const ConnectionId& id, const QueueSizes& sizes);
  void dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event) noexcept;

  Errc close() noexcept;
  /// For the owner's destructor: drops the members, waits even inside a callback, and then forgets the owner.
  void disown() noexcept;

 private:
  struct DeviceResources {
    Device device{};
    ProtectionDomain domain{};
    CompletionChannel channel{};
    SharedReceiveQueue shared_receives{};
  };

  /// Throws Errc::closed, since the owner may be on its way out once the group is closed.
  [[nodiscard]] EndpointGroupBase& open_owner(std::string_view operation) const;
  DeviceResources& resources(const Device& device);
  void watch_low_water(const SharedReceiveQueue& queue);
  void take_events();
  std::shared_ptr<GroupMember> find(std::uint64_t key);
  void close_members(Ending ending) noexcept;

  const base::ProcessStamp stamp_;
  const GroupOptions options_;
  std::atomic<EndpointGroupBase*> owner_;
  std::atomic<bool> closed_ = false;
  const EventChannel events_ = EventChannel::create();
  EventLoop loop_;

  std::mutex members_mutex_;
  std::map<std::uint64_t, std::weak_ptr<GroupMember>> members_;
  std::uint64_t last_key_ = 0;
  std::atomic<Errc> close_result_ = Errc::none;

  std::recursive_mutex devices_mutex_;  // Held around create_protection_domain(), which may use the group.
  std::deque<DeviceResources> devices_;
};

}  // namespace verbena::detail
