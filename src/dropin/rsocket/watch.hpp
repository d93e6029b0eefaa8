#pragma once

#include <cstdint>
#include <memory>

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

}  // namespace verbena::dropin
