#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "provider/software/device_core.hpp"
#include "provider/software/session/message_stream.hpp"
#include "provider/software/session/segment_pool.hpp"

namespace verbena::software {

/// A stream socket to one other device, for all that is not a queue pair's data: the connection manager's
/// messages, and on one host the lines of shm. So a process needs one descriptor for each peer, however many
/// queue pairs they share, and its end is their end. It closes soon after its last use.
///
/// Its own mutex comes after a queue pair's lock. Wake-ups need only that, so they never wait for the
/// device's lock.
class Session final : public base::Reactor::Client {
 public:
  /// A message that the session does not deal with itself.
  struct Delivery {
    Message message;
    std::shared_ptr<shm::Line> line{};  ///< Of an offer, unless there is a `refusal`.
    std::optional<Error> refusal{};
  };

  /// These are called under the device's lock.
  class Owner {
   public:
    virtual void deliver(Session& session, Delivery delivery) = 0;
    /// Nothing new is to be started in it.
    virtual void on_retired(Session& session) noexcept = 0;
    virtual void on_closed(Session& session) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  struct Setup {
    base::Descriptor socket{};  ///< It may still be connecting.
    bool is_local = true;       ///< A Unix socket, to a process of the same user.
    std::uint32_t service = 0;  ///< Both ends must name the same.
    std::uint64_t door = 0;     ///< Where it was accepted, if it was.
    std::pair<SocketAddress, SocketAddress>
        addresses{};  ///< This end's and the peer's, if it was accepted on TCP.
  };

  /// Keeps a session open. Thread-safe.
  class Use {
   public:
    Use() noexcept = default;
    /// `user` gets DeviceTimer::ready when the peer's greeting comes, and when the session fails.
    explicit Use(Session& session, base::Reactor::Key user = 0);
    Use(Use&& other) noexcept = default;
    Use& operator=(Use&& other) noexcept;
    ~Use();

    explicit operator bool() const noexcept { return session_ != nullptr; }
    [[nodiscard]] Session* get() const noexcept { return session_.get(); }
    Session* operator->() const noexcept { return get(); }

   private:
    std::shared_ptr<Session> session_;
    std::list<base::Reactor::Key>::iterator place_;
  };

  /// While it lives, what this thread sends in one session leaves together, and so wakes the peer once. The
  /// thread must not wait for the peer meanwhile.
  class Cork {
   public:
    Cork() noexcept;
    Cork(const Cork&) = delete;
    Cork& operator=(const Cork&) = delete;
    ~Cork();

   private:
    friend class Session;

    std::shared_ptr<Session> session_;  // The first in which anything was sent.
  };

  Session(DeviceCore& device, Owner& owner, Setup setup);

  [[nodiscard]] bool is_local() const noexcept { return is_local_; }
  [[nodiscard]] std::uint64_t door() const noexcept { return door_; }
  [[nodiscard]] const std::pair<SocketAddress, SocketAddress>& addresses() const noexcept {
    return addresses_;
  }

  // These are thread-safe.

  /// It never waits. What cannot be sent fails the session.
  void send(const Message& message, int file = -1) noexcept;
  /// How much waits for the peer to read on.
  [[nodiscard]] std::size_t backlog() const noexcept;
  [[nodiscard]] bool is_greeted() const noexcept;
  [[nodiscard]] bool is_closed() const noexcept;
  /// A fresh segment. The peer knows nothing of it until an offer names it by number_for_offer().
  std::shared_ptr<shm::Line> make_line();
  message::LineNumber number_for_offer(shm::Line& line) noexcept;

  // These need the device's lock.

  void start();
  /// Deals with all that has come. From inside a delivery it does nothing.
  void catch_up() noexcept;
  /// Says Bye.
  void retire() noexcept;
  /// Why it has closed. Errc::refused means that the service is not there.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  void on_ready() noexcept override;
  void on_timer(base::Reactor::Timer timer) noexcept override;

 private:
  class SessionLine;

  // These need the mutex.
  /// Returns whether anything came.
  bool read() noexcept;
  void take(Message message);
  void take_offer(Message offer, message::LineNumber number);
  void let_go(const SessionLine& line) noexcept;
  void poke(base::Reactor::Key client) const noexcept;
  void settle() noexcept;
  [[nodiscard]] bool is_idle() const noexcept;

  // These need the device's lock, and take the mutex.
  void dispatch() noexcept;
  void close(const Error& error) noexcept;

  DeviceCore& device_;
  base::Reactor& reactor_;
  Owner& owner_;
  const bool is_local_;
  const pid_t peer_process_;
  const std::uint64_t door_;
  const std::pair<SocketAddress, SocketAddress> addresses_;
  std::optional<Error> failure_;

  /// Guards all below. It is recursive since a line that is dropped under it says so to the peer.
  mutable std::recursive_mutex mutex_;
  MessageStream stream_;
  std::list<Delivery> inbox_;
  std::list<base::Reactor::Key> users_;
  std::unordered_map<message::LineNumber, SessionLine*> lines_;  // By the numbers that this end calls them.
  SegmentPool own_segments_;
  SegmentPool peer_segments_;
  std::optional<Error> mapping_failure_;  // The latest.
  std::uint32_t watched_events_ = 0;
  bool is_unsettled_ = false;
  bool has_said_bye_ = false;
  bool has_heard_bye_ = false;
};

}  // namespace verbena::software
