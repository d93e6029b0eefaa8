#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.hpp"
#include "service/service.hpp"
#include "sockets/mutex.hpp"
#include "sockets/options.hpp"
#include "verbena/sockets/selector.hpp"
#include "verbs/queue_set.hpp"

namespace verbena::sockets {

/// A selector's key, as a socket sees it. Sockets call it under their own lock.
class Watcher : public base::QueueListener {
 public:
  virtual ~Watcher() = default;

  /// Its selector's.
  [[nodiscard]] virtual verbs::QueueSet& queues() const noexcept = 0;
  /// The socket is ready for what the watcher was parked for.
  virtual void on_ready() noexcept = 0;
  virtual void on_closed() noexcept = 0;
};

/// What streams and listeners share: options, the connection id, and the way to selectors. Thread-safe.
class SocketState : public service::Client {
 public:
  /// With no `family`, it takes addresses of both.
  SocketState(std::optional<AddressFamily> family, TransportSet transports, const Options& options)
      : family_(family), transports_(transports), options_(options) {}

  template <typename State = SocketState>
  std::shared_ptr<State> shared() {
    return std::static_pointer_cast<State>(shared_from_this());
  }
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  [[nodiscard]] bool is_open() const noexcept { return open_.load(std::memory_order_relaxed); }
  virtual Result close() noexcept = 0;
  /// close(), for a destructor, which cannot report a loss.
  virtual void drop() noexcept { static_cast<void>(close()); }

  void set_option(SocketOptionId id, std::int64_t value);
  void set_options(const Options& options);
  [[nodiscard]] std::int64_t option(SocketOptionId id) const;
  [[nodiscard]] SocketAddress local_address() const;
  void set_blocking(bool blocking);
  [[nodiscard]] bool is_blocking() const noexcept { return blocking_.load(std::memory_order_relaxed); }

  /// `watcher` stays valid until it is removed, or has been told on_closed().
  void add_watcher(Watcher& watcher);
  void remove_watcher(const Watcher& watcher) noexcept;
  /// Returns which of `wanted` it is ready for. If that is none, the watcher is *parked*: it is told when
  /// there is one, or when the socket's queue has completions, though nobody calls meanwhile.
  Interest check(Watcher& watcher, Interest wanted, bool has_completions) noexcept;
  /// Throws Errc::closed.
  [[nodiscard]] bool is_ready(Interest interest);
  /// Until more input comes, `watcher` no longer finds `new_input`.
  void note_input_seen(const Watcher& watcher) noexcept;

 protected:
  using Lock = std::unique_lock<Mutex>;

  // All of these run under the lock.
  [[nodiscard]] virtual std::span<const SocketOptionId> supported_options() const noexcept = 0;
  [[nodiscard]] virtual Progress progress() const noexcept = 0;
  virtual void on_option_changed() noexcept {}
  [[nodiscard]] virtual Interest readiness() const noexcept = 0;
  /// A count that changes whenever data or a connection arrives.
  [[nodiscard]] virtual std::uint64_t arrivals() const noexcept = 0;
  /// Does what can be done without waiting.
  virtual void drive() noexcept {}
  /// Has the service drive it from now on.
  virtual void hand_to_service() noexcept {}
  /// For a call that is about to wait, or to say that it would have to.
  virtual void wake_peer() noexcept {}
  /// Null unless it is connected. leave_selector() must come before that queue goes.
  [[nodiscard]] virtual const CompletionQueue* queue() const noexcept { return nullptr; }

  void require_open(std::string_view operation) const;
  /// Makes id_ a new id, whose events come here, bound to the first of `local` that works.
  void open_id(std::span<const SocketAddress> local);
  /// Makes the events of `id` come here.
  void adopt_id(ConnectionId id);
  /// Closes id_, and lets the service drop this object. The caller holds a reference.
  void close_id() noexcept;
  void mark_closed() noexcept;
  /// Takes the queue out of a selector's set, if it is in one.
  void leave_selector() noexcept;

  /// Wakes the threads and selectors that wait for a change. Returns whether there were any.
  bool announce() noexcept { return (sleepers_ != 0 || parked_ != 0) && announce_to_waiters(); }
  /// Whether a selector relies on being told, and does not have the queue.
  [[nodiscard]] bool is_parked_on_service() const noexcept { return parked_ != 0 && host_ == nullptr; }
  /// Sleeps until announce(), or for no reason. Returns false once the deadline has passed.
  [[gnu::noinline]] bool sleep_until(Lock& lock, Deadline deadline) noexcept;

  /// The addresses of this socket's family that `address` stands for, and never none. Call it without the
  /// lock.
  [[nodiscard]] std::vector<SocketAddress> resolve_local(const Address& address) const;

  const std::optional<AddressFamily> family_;
  const TransportSet transports_;
  mutable Mutex mutex_;
  Options options_;
  ConnectionId id_;
  // key() while there is an id. Ticks read it without the lock.
  std::atomic<base::Reactor::Key> id_context_ = 0;
  std::optional<SocketAddress> local_;

 private:
  struct Watch {
    Watcher* watcher;
    Interest parked_for;
    std::uint64_t arrivals_seen = 0;
  };

  void require_supported(SocketOptionId id, std::string_view verb) const;
  [[gnu::noinline]] bool announce_to_waiters() noexcept;
  [[nodiscard]] Interest readiness_for(const Watch& watch, Interest wanted) const noexcept;
  void join_selector(Watcher& watcher) noexcept;
  void set_parked(Watch& watch, Interest interests) noexcept;

  base::ProcessStamp stamp_;
  std::atomic<bool> open_ = true;
  std::atomic<bool> blocking_ = true;
  std::uint32_t sleepers_ = 0;
  std::uint32_t parked_ = 0;
  Watcher* host_ = nullptr;  // Its selector's set has `hosted_`.
  CompletionQueue hosted_;
  std::condition_variable_any changed_;
  std::vector<Watch> watches_;
};

/// The way from public objects to their state.
struct Internals {
  template <typename Owner>
  static auto& state(Owner& owner) noexcept {
    if constexpr (std::is_base_of_v<BasicSocket, std::remove_const_t<Owner>>) {
      return owner.BasicSocket::state_;
    } else {
      return owner.state_;
    }
  }

  /// Null for one that is empty, or came through fork().
  template <typename State, typename Owner>
  static State* live_or_null(const Owner& owner) noexcept {
    auto* found = state(owner).get();
    return found != nullptr && !found->is_inherited() ? static_cast<State*>(found) : nullptr;
  }

  template <typename State, typename Owner>
  static State& live(const Owner& owner, std::string_view operation) {
    auto* found = live_or_null<State>(owner);
    if (found == nullptr) {
      throw Error(Errc::closed, operation, "it is empty, was moved from, or belongs to the parent process");
    }
    return *found;
  }

  template <typename Owner, typename State>
  static Owner wrap(std::shared_ptr<State> made) noexcept {
    Owner owner;
    state(owner) = std::move(made);
    return owner;
  }
};

/// Drops the `addresses` that are not of `family`, if there is one. Throws Errc::invalid_argument if none is
/// left.
void keep_family(std::vector<SocketAddress>& addresses, std::optional<AddressFamily> family,
                 std::string_view operation);

/// `transports` or the default. Throws Errc::unsupported if none of them is available.
TransportSet require_available(TransportSet transports, std::string_view operation);

}  // namespace verbena::sockets
