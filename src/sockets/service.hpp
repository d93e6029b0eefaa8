#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "sockets/work_queues.hpp"
#include "verbena/cm/connection_event.hpp"

namespace verbena::sockets {

/// The process's one background thread for sockets. It takes every connection event, and drives the
/// connections that no call attends to. With nothing to do, it sleeps with no timer. Thread-safe.
class Service {
 public:
  /// Names a member. It is the context of the member's ids and completion queue, and is never used again.
  using Token = std::uint64_t;

  /// The service calls these on its thread, and holds no lock meanwhile.
  class Member {
   public:
    virtual void on_connection_event(const ConnectionEvent& event) = 0;
    /// Its armed completion queue has something.
    virtual void on_completion_event() {}
    /// Returns whether it wants the next tick too.
    virtual bool on_tick() { return false; }
    virtual void on_timer() {}

   protected:
    Member() = default;
    Member(const Member&) = default;
    Member& operator=(const Member&) = default;
    ~Member() = default;
  };

  /// Starts the thread on first use. Throws Errc::limit_reached.
  static Service& get() { return base::per_process<Service>(); }
  Service();

  [[nodiscard]] const EventChannel& events() const noexcept { return events_; }
  DeviceShare share_for(const Device& device);

  /// Keeps `member` alive until it leaves. What follows then allocates nothing for it.
  Token join(std::shared_ptr<Member> member);
  /// A call that is under way may still reach it.
  void leave(Token token) noexcept;
  /// Has on_tick() called every few milliseconds, until that returns false.
  [[gnu::noinline]] void start_ticks(Token token) noexcept;
  /// Has on_timer() called once, and replaces an earlier setting.
  void set_timer(Token token, Deadline deadline) noexcept;

 private:
  using Timers = std::set<std::pair<Deadline, Token>>;
  struct Entry {
    std::shared_ptr<Member> member;
    Timers::iterator timer;  // At Deadline::max() when there is none.
    bool ticking = false;
  };

  void run() noexcept;
  void serve_once();
  std::shared_ptr<Member> find(Token token);
  void take_connection_events();
  bool take_completion_events(const CompletionChannel& channel);
  void tick();
  void fire_timers();
  void move_timer(Entry& entry, Deadline deadline) noexcept;
  void wake_by(Deadline deadline) noexcept;

  EventChannel events_ = EventChannel::create();
  base::Signal changed_;

  // The thread's own. They keep their room, so that it needs no memory to serve the connections that are up.
  std::vector<pollfd> watched_;
  std::vector<DeviceShare> watched_shares_;

  std::mutex mutex_;
  std::vector<DeviceShare> shares_;
  std::unordered_map<Token, Entry> members_;
  Token last_token_ = 0;
  std::vector<Token> ticking_;
  Timers timers_;
  Deadline next_tick_ = Deadline::max();
  Deadline asleep_until_ = Deadline::min();
};

}  // namespace verbena::sockets
