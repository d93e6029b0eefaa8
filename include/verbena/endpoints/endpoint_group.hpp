#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "verbena/endpoints/server_endpoint.hpp"

namespace verbena {

namespace detail {
class GroupCore;
}  // namespace detail

/// What EndpointGroupBase::create_completion_queue() returns. A plain value.
struct QueueAssignment {
  CompletionQueue queue{};          ///< Where the endpoint's requests are reported.
  QueueUse use = QueueUse::shared;  ///< Who takes them from there.
};

/// The part of EndpointGroup that does not depend on the type of endpoint. Thread-safe.
///
/// A subclass decides how endpoints map to queues by overriding the protected calls. The group's thread uses
/// them until the group is closed, so a subclass's destructor must call close_for_destruction() first.
class VERBENA_API EndpointGroupBase {
 public:
  EndpointGroupBase(const EndpointGroupBase&) = delete;
  EndpointGroupBase& operator=(const EndpointGroupBase&) = delete;
  /// Closes the group. Its endpoints and buffers may outlive it.
  virtual ~EndpointGroupBase();

  /// Memory that every endpoint of the group can use, on whichever device. Prefer it to register_memory():
  /// over `shm` it is reached with one copy. Throws as ProtectionDomain::allocate() does, and Errc::closed.
  [[nodiscard]] Buffer allocate(std::size_t size, const AllocateOptions& options = {});
  /// The same for the caller's memory, which must stay valid until the buffer is deregistered.
  [[nodiscard]] Buffer register_memory(MemorySpan memory, const RegisterOptions& options = {});
  /// What any peer of this group needs to reach a slice of a Buffer, also one that has yet to connect. Keys
  /// differ between devices. So where the group's transports allow several, name the `device` that the peers
  /// will come through, or this throws Errc::invalid_argument. Throws Errc::closed.
  [[nodiscard]] RemoteBuffer remote(const Slice& slice, const Device& device = {});
  /// The same for all of `buffer`.
  [[nodiscard]] RemoteBuffer remote(const Buffer& buffer, const Device& device = {}) {
    return remote(buffer.slice(), device);
  }
  /// The one domain that the group's endpoints on `device` share. Throws Errc::closed.
  [[nodiscard]] ProtectionDomain protection_domain(const Device& device);

  /// Closes every client and server endpoint, and waits until their last hooks have run. Called from one of
  /// the group's callbacks it does not wait for those, and they follow. It fails if any of the closes did,
  /// with Errc::peer_stalled or else Errc::unconfirmed. Idempotent.
  CloseResult close() noexcept;
  /// Whether close() has been called.
  [[nodiscard]] bool is_closed() const noexcept;
  /// GroupOptions::event_timeout, as it is in force.
  [[nodiscard]] std::chrono::milliseconds event_timeout() const noexcept;
  /// GroupOptions::threadless. The three calls below throw Errc::invalid_state unless it is true.
  [[nodiscard]] bool is_threadless() const noexcept;

  /// Handles the events that are ready, and runs their callbacks. Returns 0 if there were none, and when
  /// called from a callback. It never waits for a peer. The loop that misses nothing is:
  ///
  ///     group.progress();
  ///     // In a passive group, poll each endpoint here until it has nothing.
  ///     if (group.arm()) { /* Sleep until descriptor() is readable. */ }
  std::size_t progress();
  /// Has every later event and completion make descriptor() readable. Returns true if it is safe to sleep,
  /// and false if something may have come already: then go round the loop again. It first spins for up to 50
  /// us, for as long as that has been finding completions.
  [[nodiscard]] bool arm();
  /// For the caller's own poll or epoll. Do not read or close it. Once the group is closed it stays readable.
  [[nodiscard]] int descriptor() const;

 protected:
  /// Makes the domain for `device`. It is called once for each device, on any thread.
  virtual ProtectionDomain create_protection_domain(const Device& device);
  /// Makes or chooses the completion queue for an endpoint that can have `capacity` completions pending, not
  /// counting shared receives. By default each endpoint gets one of its own. This and the calls below run one
  /// at a time, where hooks do. An exception fails the connection.
  virtual QueueAssignment create_completion_queue(Endpoint& endpoint, const Device& device,
                                                  std::uint32_t capacity);
  /// Makes the endpoint's queue pair. By default: `id.create_queue_pair(domain, options)`.
  virtual QueuePair create_queue_pair(Endpoint& endpoint, const ConnectionId& id,
                                      const ProtectionDomain& domain, QueuePairOptions options);
  /// Takes each event of each endpoint, in order, and by default calls run_hook() at once. The last is
  /// `disconnected` or `connect_error`, and by then all of the endpoint's requests are in its queue.
  virtual void dispatch(const std::shared_ptr<Endpoint>& endpoint, EventType event);
  /// Adds to each progress() of a threadless group. Returns 0 only if it found nothing to do.
  virtual std::size_t on_progress() { return 0; }
  /// Runs once, after the last dispatch(): the place to tell threads to finish.
  virtual void on_close() noexcept {}

  /// Runs the hook of `endpoint` for `event`, and reports an exception from it.
  static void run_hook(Endpoint& endpoint, EventType event) noexcept;
  /// The channel for a completion queue on `device`, so that arm() covers it. Empty unless threadless.
  [[nodiscard]] CompletionChannel completion_channel(const Device& device);
  /// Starts a thread, on `cpus` if there are any, that counts as the group's: close() waits for it, except
  /// when called on it. Throws Errc::invalid_argument for a CPU that does not exist, and Errc::closed.
  void start_thread(std::string name, std::function<void()> body, const std::vector<unsigned>& cpus = {});
  /// close(), for destructors: afterwards nothing calls an override, even if a callback destroys the group. A
  /// message channel whose peer has stalled goes on delivering in the background.
  void close_for_destruction() noexcept;

 private:
  friend class detail::GroupCore;
  template <typename E>
  friend class EndpointGroup;

  explicit EndpointGroupBase(GroupOptions options);

  [[nodiscard]] std::shared_ptr<Endpoint> create_any_endpoint();
  [[nodiscard]] std::vector<std::shared_ptr<Endpoint>> any_endpoints() const;
  virtual std::shared_ptr<Endpoint> make_endpoint() = 0;

  std::shared_ptr<detail::GroupCore> core_;
};

namespace detail {
/// EndpointGroupBase::arm() for a loop that has other work, such as Asio's. It returns false instead of
/// spinning.
VERBENA_API bool arm_in_shared_loop(EndpointGroupBase& group);
}  // namespace detail

/// Makes endpoints of type `E`, and handles their connection events on one thread of its own. Each endpoint
/// has its own completion queue, which the application polls or waits on. Thread-safe.
///
/// The thread starts when it is first needed. The constructors throw Errc::limit_reached if the process has
/// no descriptor left, and Errc::invalid_argument for a low-water mark above the number of shared receives.
template <typename E = Endpoint>
class EndpointGroup : public EndpointGroupBase {
  static_assert(std::derived_from<E, Endpoint>);

 public:
  /// Returns a new `E`. It runs in create_endpoint(), and where hooks do for each incoming connection.
  using Factory = std::function<std::shared_ptr<E>()>;

  /// A group whose endpoints are default-constructed.
  EndpointGroup() : EndpointGroup(GroupOptions()) {}
  /// A group whose endpoints are default-constructed.
  explicit EndpointGroup(GroupOptions options)
      : EndpointGroup([] { return std::make_shared<E>(); }, std::move(options)) {}
  /// A group whose endpoints come from `factory`.
  explicit EndpointGroup(Factory factory, GroupOptions options = {})
      : EndpointGroupBase(std::move(options)), factory_(std::move(factory)) {}
  /// A group whose endpoints come from `factory`, with this GroupOptions::event_timeout.
  EndpointGroup(Factory factory, std::chrono::milliseconds timeout)
      : EndpointGroup(std::move(factory), GroupOptions{.event_timeout = timeout}) {}
  EndpointGroup(const EndpointGroup&) = delete;
  EndpointGroup& operator=(const EndpointGroup&) = delete;
  /// Closes the group.
  ~EndpointGroup() override { close_for_destruction(); }

  /// A new client endpoint. Throws Errc::closed, and what the factory throws.
  [[nodiscard]] std::shared_ptr<E> create_endpoint() {
    return std::static_pointer_cast<E>(create_any_endpoint());
  }
  /// A new listener. Throws Errc::closed.
  [[nodiscard]] std::shared_ptr<ServerEndpoint<E>> create_server_endpoint() {
    return std::shared_ptr<ServerEndpoint<E>>(new ServerEndpoint<E>(*this));
  }
  /// Its endpoints that are not closed, oldest first, with those that wait to be accepted.
  [[nodiscard]] std::vector<std::shared_ptr<E>> endpoints() const {
    std::vector<std::shared_ptr<E>> typed;
    for (auto& endpoint : any_endpoints()) {
      typed.push_back(std::static_pointer_cast<E>(std::move(endpoint)));
    }
    return typed;
  }

 private:
  std::shared_ptr<Endpoint> make_endpoint() final { return factory_ ? factory_() : nullptr; }

  Factory factory_;
};

/// Takes the type of endpoint from what a factory returns.
template <std::invocable Factory>
EndpointGroup(Factory, GroupOptions = {})
    -> EndpointGroup<typename std::invoke_result_t<Factory>::element_type>;

/// Takes the type of endpoint from what a factory returns.
template <std::invocable Factory>
EndpointGroup(Factory, std::chrono::milliseconds)
    -> EndpointGroup<typename std::invoke_result_t<Factory>::element_type>;

}  // namespace verbena
