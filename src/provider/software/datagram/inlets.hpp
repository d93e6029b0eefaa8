#pragma once

#include <list>
#include <vector>

#include "provider/software/datagram/ring.hpp"
#include "provider/software/datagram/routing_header.hpp"
#include "provider/software/session/messages.hpp"
#include "provider/software/shm/gathering.hpp"

namespace verbena::software {

/// The receiving half of a datagram queue pair: a ring from each sender on this host. They outlast a reset,
/// so that senders need not know of one. It needs the queue pair's lock.
///
/// A datagram that finds no receive is dropped, as on an adapter, even if it is looked at only after one was
/// posted. But an adapter keeps up with a stream while its program is off the CPU for a moment, and here that
/// would lose a whole ring. So in a long stream, datagrams wait a little for the next receive.
class Inlets {
 public:
  /// What the start of each receive is kept for.
  static constexpr std::uint32_t routing_header_size = RoutingHeader::size;

  void set_key(std::uint32_t key) noexcept { key_ = key; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }

  void add(const Envelope& envelope, std::shared_ptr<shm::Line> line);
  /// For one from another host.
  void take(Engine& engine, const message::Datagram& datagram) noexcept;

  // As the calls of a Link.

  void start(const Engine& engine);
  void on_receives_posted(const Engine& engine);
  bool progress(LinkHost& host);
  bool poll(LinkHost& host, PollArray& array);
  /// Forgets the rings that have ended.
  void sweep();
  bool arm(const Engine& engine, const Waker& message);
  void disarm() noexcept;
  void on_ring() noexcept;
  void on_quiet() noexcept;
  void stop() noexcept;

 private:
  using Ring = DatagramRing<shm::Consumer<shm::request_frames>>;
  struct Inlet {
    Envelope envelope;
    Ring ring;
    std::list<std::shared_ptr<shm::Line>> later{};  // What the sender has gone on in.
  };

  /// Returns false if there is no receive.
  bool place(Engine& engine, const Envelope& envelope, std::span<const std::byte> payload,
             Arrival arrival) noexcept;
  /// Returns false if its datagram is to wait.
  bool serve(LinkHost& host, Inlet& inlet);
  /// Delivers the usual datagrams at the head of the ring straight into `array`. Returns whether there was
  /// any.
  bool deliver_at_once(Engine& engine, Inlet& inlet, PollArray& array) noexcept;
  static void end_turn(Inlet& inlet) noexcept;
  template <typename Serve>
  bool serve_in_turn(Serve serve);
  bool waits_for_receive(LinkHost& host) noexcept;
  void drop_all();

  std::vector<std::unique_ptr<Inlet>> inlets_;
  std::size_t first_served_ = 0;
  std::uint32_t key_ = 0;
  std::uint32_t stream_length_ = 0;
  Position receives_seen_ = 0;
  Position receives_used_ = 0;
  std::uint64_t receptive_since_ = 0;
  std::optional<Deadline> waiting_until_;
  shm::Gathering gathering_;
};

}  // namespace verbena::software
