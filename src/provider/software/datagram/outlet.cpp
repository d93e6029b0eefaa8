#include "provider/software/datagram/outlet.hpp"

#include "base/cancellation.hpp"
#include "base/logging.hpp"

namespace verbena::software {
namespace {

/// After the receiver has turned a ring down, or its host a session.
constexpr std::chrono::milliseconds dropping_time{100};

}  // namespace

Outlet::Result Outlet::put_in_session(const Engine& engine, const Request& request, std::uint32_t key) {
  constexpr std::size_t most_backlog = std::size_t{16} << 20U;
  if (session_->is_closed()) {
    dropping_until_ = dropping_until_ != Deadline() || session_->is_greeted() ? dropping_until_
                                                                              : Clock::now() + dropping_time;
    return Clock::now() < dropping_until_ ? Result::gone : Result::no_session;
  }
  if (session_->backlog() > most_backlog) {
    return Result::gone;
  }
  message::Datagram datagram{.envelope = envelope_,
                             .key = key,
                             .immediate = detail::swap_immediate(request.immediate),
                             .has_immediate = detail::has_immediate(request.opcode()),
                             .is_solicited = request.is(SendFlags::solicited),
                             .payload = std::vector<std::byte>(request.length)};
  if (!engine.gather(request, 0, datagram.payload)) {
    return Result::bad_memory;
  }
  session_->send(std::move(datagram));
  return Result::gone;
}

Outlet::Result Outlet::open_ring() {
  const base::CancellationGuard no_cancel;
  if (session_->is_closed()) {
    return Result::no_session;
  }
  if (ring_ && ring_->line->has_hung_up()) {
    ring_.reset();
    dropping_until_ = Clock::now() + dropping_time;
  }
  if (Clock::now() < dropping_until_) {
    return Result::gone;
  }
  try {
    // The next is offered before the last is let go, so that the receiver knows them for one stream.
    auto ring = std::make_unique<Ring>(session_->make_line());
    session_->send(
        message::RingOffer{.line = session_->number_for_offer(*ring->line), .envelope = envelope_});
    ring_ = std::move(ring);
    is_claimed_ = false;
    full_at_ = 0;
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "queue pair {:#x} drops datagrams: {}", envelope_.source, error.what());
    dropping_until_ = Clock::now() + dropping_time;
  }
  return Result::gone;
}

Outlet::Result Outlet::wait_for_room() {
  constexpr std::chrono::milliseconds patience{10};
  constexpr std::uint32_t most_rings = 16;
  const Deadline now = Clock::now();
  if (std::exchange(full_at_, ring_->frames.produced()) != ring_->frames.produced()) {
    full_since_ = now;
    rings_left_full_ = ring_->frames.has_been_read() ? 0 : rings_left_full_;
  }
  if (rings_left_full_ == 0 && now - full_since_ < patience) {
    return Result::no_room;
  }
  if (rings_left_full_ == most_rings) {
    return Result::gone;
  }
  ++rings_left_full_;
  return open_ring() == Result::gone ? Result::no_room : Result::no_session;
}

Outlet::Result Outlet::put(const Engine& engine, const Request& request, std::uint32_t key) {
  if (!has_ring()) [[unlikely]] {
    if (const Result result = is_local_ ? open_ring() : put_in_session(engine, request, key);
        !ring_ || result != Result::gone) {
      return result;
    }
  }
  shm::Frame* const frame = ring_->frames.claim();
  const std::span<std::byte> place =
      frame != nullptr ? ring_->frames.make_room(*frame, request.length) : std::span<std::byte>();
  if (frame == nullptr || place.size() != request.length) [[unlikely]] {
    return wait_for_room();
  }
  if (!engine.gather(request, 0, place)) [[unlikely]] {
    return Result::bad_memory;
  }
  is_claimed_ = is_claimed_ || !ring_->line->is_open_offer();
  frame->immediate = request.immediate;
  publish(*frame, request.opcode(), request.flags(), key);
  return Result::gone;
}

void Outlet::trim() noexcept {
  if (ring_) {
    ring_->frames.trim();
  }
}

}  // namespace verbena::software
