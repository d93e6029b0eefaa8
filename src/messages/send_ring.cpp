#include "messages/send_ring.hpp"

#include <algorithm>
#include <array>

namespace verbena::messages {

SendRing::SendRing(const Endpoint& endpoint, std::uint32_t window, std::uint32_t max_body)
    : queue_pair_(endpoint.queue_pair()),
      places_(std::min(endpoint.limits().sends, std::max(window, max_offers))),
      numbers_per_place_(std::min(endpoint.limits().sends / places_, 4U)),
      depth_((places_ - 1) * numbers_per_place_ + 1),
      signal_interval_((depth_ + 1) / 2),
      inline_bytes_(std::min(endpoint.limits().inline_bytes, FrameHeader::size + max_body)),
      stride_(frame_stride(max_body)),
      memory_(endpoint.protection_domain().allocate((1 + places_) * stride_ + places_ * short_stride)),
      frames_(memory_.bytes().data()),
      short_frames_(frames_ + (1 + places_) * stride_),
      method_(queue_pair_.prepare_post_send(send(memory_.slice(0, FrameHeader::size + max_body)))),
      request_(method_.work_request(0)),
      element_(request_.sge(0)) {
  prepare_next_frame();
}

std::uint64_t SendRing::number_of(std::uint64_t id) const noexcept {
  const std::uint64_t number = (id ^ send_tag) & ~(fetch_tag | request_tag);
  return number <= posted_ ? number : 0;
}

void SendRing::fail(std::uint64_t id) noexcept {
  stop();
  if (const std::uint64_t number = number_of(id);
      number != 0 && std::exchange(state_, State::failed) != State::failed && confirms_delivery_) {
    confirmed_ = std::max(confirmed_, number - 1);
  }
}

bool SendRing::complete(std::uint64_t id) noexcept {
  const std::uint64_t number = number_of(id);
  if (number == 0) {
    return false;
  }
  completed_ = std::max(completed_, number);  // SoftiWARP reports a read after the sends behind it.
  if (confirms_delivery_ || number == probe_) {
    confirmed_ = std::max(confirmed_, number);
  }
  return true;
}

void SendRing::begin_write() noexcept {
  const SendFlags fence = request_.flags() & SendFlags::fenced;
  write_ = ++posted_;
  prepare_next_frame();
  request_.set_flags(request_.flags() | fence);
}

Errc SendRing::post_write_and_frame(const Slice& source, const RemoteBuffer& target,
                                    bool is_request) noexcept {
  const SendFlags flags = request_.flags() | (is_request ? SendFlags::signaled : SendFlags::none);
  const std::array<SendRequest, 2> chain{
      {{.opcode = Opcode::write, .local = source, .remote = target, .id = send_tag | write_},
       {.opcode = Opcode::send,
        .local = Slice::raw(element_.address(), element_.length(), memory_.local_key()),
        .id = request_.id() | (is_request ? request_tag : 0),
        .flags = flags}}};
  return count(queue_pair_.post_send(chain), has(flags, SendFlags::signaled));
}

Errc SendRing::post_fetch(const Slice& target, const RemoteBuffer& source) noexcept {
  return post_signaled(read(target, source), send_tag | fetch_tag);
}

Errc SendRing::confirm(std::uint64_t number) noexcept {
  if (is_confirmed(number)) {
    return Errc::none;
  }
  if (!can_learn_more()) {
    return Errc::queue_full;
  }
  // A request of no bytes needs no key and no receive. A full queue always has a signaled request in it.
  Errc code = Errc::none;
  if (has_room() && confirms_delivery_ && signaled_ < number) {
    code = post_signaled(write({}, {}), send_tag);
  } else if (has_room() && !confirms_delivery_ && is_confirmed(probe_)) {
    code = post_signaled(read({}, {}), send_tag);
    probe_ = code == Errc::none ? posted_ : probe_;
  }
  return code == Errc::none ? Errc::queue_full : code;
}

Errc SendRing::post_signaled(const SendRequest& request, std::uint64_t tags) noexcept {
  return count(queue_pair_.post_send(request.with_id(tags | (posted_ + 1)).signaled()), true);
}

}  // namespace verbena::messages
