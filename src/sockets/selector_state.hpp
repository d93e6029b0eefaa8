#pragma once

#include <any>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "base/spinner.hpp"
#include "sockets/socket_state.hpp"

// The locks of sockets and of their queues come before a selector's, so it calls neither under its own.

namespace verbena::sockets {

/// One channel or descriptor in a selector.
class KeyState final : public Watcher, public std::enable_shared_from_this<KeyState> {
 public:
  KeyState(std::shared_ptr<SelectorState> owner, Interest possible_interests, std::any attached) noexcept
      : selector(std::move(owner)), possible(possible_interests), attachment(std::move(attached)) {}

  [[nodiscard]] bool is_valid() const noexcept;
  [[nodiscard]] verbs::QueueSet& queues() const noexcept override;
  void on_completions() noexcept override;
  void on_ready() noexcept override;
  void on_closed() noexcept override;

  const std::shared_ptr<SelectorState> selector;
  const Interest possible;
  std::any attachment;
  std::shared_ptr<SocketState> socket;  // Null for a descriptor. Both are fixed once the key is added.
  int descriptor = -1;

  std::atomic<Interest> interests = Interest::none;
  std::atomic<Interest> ready = Interest::none;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> has_completions = false;
  bool queued = false;  // Guarded by the selector's lock.

  // Only the selecting thread uses this.
  bool hot = false;
};

/// The implementation of Selector. Thread-safe.
///
/// A channel's key is hot or parked. select() checks the hot ones, which were ready the last time, and parks
/// those that are no longer. A parked key costs nothing until its socket or that socket's completion queue
/// has it queued, to become hot again. Descriptors are left to epoll.
class SelectorState : public std::enable_shared_from_this<SelectorState> {
 public:
  SelectorState();

  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }

  SelectionKey add(std::shared_ptr<SocketState> socket, Interest possible, Interest interests,
                   std::any attachment);
  SelectionKey add(int descriptor, Interest interests, std::any attachment);
  void set_interests(KeyState& key, Interest interests);
  void cancel(KeyState& key) noexcept;
  /// cancel() for a key whose socket has already forgotten it.
  void retire(KeyState& key) noexcept;
  /// Has the next select() look at `key`.
  void enqueue(KeyState& key) noexcept;

  [[nodiscard]] verbs::QueueSet& queues() noexcept { return queues_; }

  [[nodiscard]] static KeyState* state_of(const SelectionKey& key) noexcept { return key.state_.get(); }

  /// `before_spinning` is for sockets::select_now().
  std::span<const SelectionKey> select(Timeout timeout, const std::function<void()>& before_spinning = {});
  /// detail::select_in_shared_loop().
  std::span<const SelectionKey> select_in_shared_loop();
  void wake_up() noexcept;
  int descriptor();
  void close() noexcept;
  [[nodiscard]] bool is_open() const noexcept;
  /// For the owner's last call. close() leaves the selected keys, which the caller may be going through.
  void forget_selected() noexcept;

 private:
  using Keys = std::vector<std::shared_ptr<KeyState>>;
  using Lock = std::unique_lock<std::mutex>;

  static SelectionKey handle(std::shared_ptr<KeyState> key) noexcept;
  void require_open(std::string_view operation) const;
  void begin_selecting();
  void end_selecting(bool stays_readable) noexcept;
  void reserve_for_one_more();
  void watch_descriptor(const KeyState& key, Interest before, Interest after);
  void enqueue_locked(KeyState& key) noexcept;
  void alert() noexcept;
  void set_signal(bool raised) noexcept;

  bool take_news();
  bool check_channels();
  bool poll(bool with_descriptors);
  bool arm();
  void poll_descriptors();
  void report(const std::shared_ptr<KeyState>& key, Interest ready);
  bool sleep(Deadline deadline);

  base::ProcessStamp stamp_;

  mutable std::mutex mutex_;
  base::Descriptor epoll_;  // Both go once it is closed and nobody selects.
  std::optional<base::Signal> signal_;
  std::unordered_map<const SocketState*, std::shared_ptr<KeyState>> channels_;
  std::unordered_map<int, std::shared_ptr<KeyState>> descriptors_;
  Keys queued_;
  bool closed_ = false;
  bool woken_ = false;
  bool selecting_ = false;
  bool asleep_ = false;
  bool raised_ = false;
  std::atomic<bool> exported_ = false;  // Somebody else's poll may be asleep on the descriptor at any time.
  std::atomic<bool> has_news_ = false;  // A hint, which lets a spinning select() leave the lock alone.
  std::atomic<std::size_t> descriptor_count_ = 0;

  verbs::QueueSet queues_;

  // Only the selecting thread uses these.
  base::LoopSpinner spinner_;  // For a loop that waits on the descriptor.
  Keys hot_;
  Keys arrived_;
  std::vector<SelectionKey> selected_;
};

}  // namespace verbena::sockets
