#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "dropin/rsocket/rsocket.hpp"
#include "verbena/sockets/selector.hpp"

namespace verbena::dropin {

/// The place of one rsocket in one selector, in the terms of epoll, whose event bits are also those of
/// poll(). Its key has the socket's number attached. Thread-safe.
class Watch {
 public:
  /// It starts at rest. The selector must outlive it.
  Watch(std::shared_ptr<Rsocket> socket, int number, Selector& selector);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  static int number_of(const SelectionKey& key) { return std::any_cast<int>(key.attachment()); }
  [[nodiscard]] bool is_for(const File& file) const noexcept { return socket_.get() == &file; }

  /// Waits for `events`, and for a hang-up or an error. They may include EPOLLET and EPOLLONESHOT.
  void ask(std::uint32_t events);
  /// Waits for nothing.
  void rest() noexcept;
  /// What the selector has just found, which the caller is about to tell the program.
  std::uint32_t take_events();

  // The socket calls these, under its lock.
  void on_listening() { join(); }
  void on_closed() noexcept;
  void expect_edge(Rsocket::Direction direction);

 private:
  void join();
  void update();

  const std::shared_ptr<Rsocket> socket_;
  const int number_;
  Selector& selector_;
  SelectionKey key_;
  std::uint32_t events_ = 0;        // None while it rests.
  Interest told_ = Interest::none;  // With EPOLLET: what is not to be told again until a call has used it.
};

/// A selector, and the rsockets in it by their numbers. `Note` is what its owner keeps for each. Moving a
/// socket out of a selector is dear, so one that is not wanted stays, at rest. For one thread at a time, but
/// for the selector.
template <typename Note>
class WatchSet {
 public:
  struct Member {
    Member(std::shared_ptr<Rsocket> socket, int number, Selector& selector)
        : watch(std::move(socket), number, selector) {}

    Watch watch;
    Note note{};
  };

  [[nodiscard]] Selector& selector() noexcept { return selector_; }

  /// Null if no socket with that number has been here.
  [[nodiscard]] Member* find(int number) noexcept {
    const auto found = members_.find(number);
    return found != members_.end() ? &found->second : nullptr;
  }
  /// It takes the place of a socket that had the number, and was closed.
  Member& find_or_add(const std::shared_ptr<Rsocket>& socket, int number) {
    if (const Member* const known = find(number); known != nullptr && !known->watch.is_for(*socket)) {
      members_.erase(number);
    }
    return members_.try_emplace(number, socket, number, selector_).first->second;
  }

 private:
  Selector selector_ = open_selector(Rsocket::transports());
  std::unordered_map<int, Member> members_;
};

}  // namespace verbena::dropin
