#include "messages/failures.hpp"

#include <string_view>

#include "messages/closer.hpp"
#include "verbs/memory_flaw.hpp"

namespace verbena {
namespace messages {
namespace {

std::string_view name_of(Call call) noexcept {
  switch (call) {
    case Call::send:
      return "send a message";
    case Call::receive:
      return "receive a message";
    case Call::flush:
      return "flush a channel";
    case Call::write:
      return "write on a channel";
    case Call::read:
      return "read on a channel";
    case Call::atomic:
      return "run an atomic";
    case Call::post:
      return "post to a channel";
    case Call::wait_for_requests:
      return "wait for a channel's requests";
  }
  return {};
}

struct Words {
  std::string_view cause{};
  std::string_view remedy{};
};

Words words_for(Cause cause) noexcept {
  switch (cause) {
    case Cause::as_code:
      return {};
    case Cause::has_immediate:
      return {"a channel carries no immediate data", "send a message behind the request"};
    case Cause::cannot_be_fetched:
      return {"the peer cannot fetch this message",
              "give one slice, not empty, of a Buffer with Access::remote_read, or have send() copy it"};
    case Cause::exceeds_remote_buffer:
      return {"the local memory is longer than the remote buffer", "take a slice of it that fits"};
    case Cause::inline_with_response:
      return {"a read or an atomic cannot be inline"};
    case Cause::bad_result_word:
      return {"an atomic's result is one element of 8 bytes", "give such a slice, or none"};
    case Cause::bad_opcode:
      return {"the request's opcode is not one for a send queue"};
    case Cause::bad_buffer:
      return {"the buffer is empty, or the offset lies beyond its end"};
    case Cause::memory_gone:
      return {"the local memory has been deregistered or dropped", "keep it until the request is over"};
    case Cause::memory_unregistered:
      return {"the local memory is not registered", "use a Buffer"};
    case Cause::memory_of_other_domain:
      return {"the local region belongs to another protection domain", "use a Buffer, which works in any"};
    case Cause::memory_not_writable:
      return {"the local memory lacks Access::local_write",
              "add that right where you allocate or register it"};
    case Cause::misaligned_word:
      return {"the remote word is not aligned to 8 bytes"};
    case Cause::no_time_left:
      return {"timed out before it could start, since its deadline had passed already",
              "allow it some time, or use post()"};
    case Cause::exceeds_peers_limit:
      return {"the message is longer than the peer's max_message_size",
              "split it into pieces of max_send_size(), or raise the peer's option"};
    case Cause::exceeds_buffer:
      return {"the next message does not fit in the buffer", "take it with a larger one, or with receive()"};
    case Cause::exceeds_port_limit:
      return {"the request is longer than the device takes", "split it into pieces of limits().message_size"};
    case Cause::exceeds_queue_sizes:
      return {{}, "ask for more in QueueSizes"};
    case Cause::no_atomics:
      return {"the connection has no atomics", "check its capabilities first"};
    case Cause::window_full:
      return {"the peer's window is full", "have the peer receive its messages and release them"};
    case Cause::neither_receives:
      return {"neither side has received what the other has sent, so both may be waiting to send",
              "receive between sends, or on another thread"};
    case Cause::large_messages_unfetched:
      return {"the peer has yet to fetch earlier large messages", "have the peer receive them"};
    case Cause::send_queue_full:
      return {"the send queue is full of requests that have not completed", "try again later"};
    case Cause::no_message:
      return {"timed out, and no message came"};
    case Cause::not_yet_delivered:
      return {"the peer has yet to confirm what was sent", "try again later"};
    case Cause::requests_under_way:
      return {"timed out with requests under way, whose memory is still the device's",
              "wait again, or close the channel"};
    case Cause::request_given_up:
      return {"timed out with the request under way, so the channel was closed to take its memory back",
              "allow more time, or use post()"};
    case Cause::not_yet_connected:
      return {"the channel is not connected", "connect it first, or see error() for why that failed"};
    case Cause::closed_here:
      return {"this side has closed the channel"};
    case Cause::disconnected_here:
      return {"this side has disconnected"};
    case Cause::inherited:
      return {"the channel was inherited through fork", "open a new one in the child"};
    case Cause::request_refused:
      return {
          "the peer refused a request for a wrong remote key, range, right or alignment, which ended the "
          "channel",
          "error() names the request"};
    case Cause::bad_local_memory:
      return {"a request's local memory was deregistered, too short or not writable, which ended the channel",
              "error() names the request"};
    case Cause::peer_request_refused:
      return {"this side refused a request of the peer's, which ended the channel", "error() says why"};
    case Cause::earlier_request_given_up:
      return {"a request was given up, which ended the channel", "see error()"};
    case Cause::posted_directly:
      return {"a request was posted to the channel's queue pair directly", "leave posting to the channel"};
    case Cause::other_failure:
      return {"the connection has failed", "see error()"};
  }
  return {};
}

}  // namespace

Call call_for(const SendRequest& request) noexcept {
  if (request.opcode == Opcode::write) {
    return Call::write;
  }
  return request.opcode == Opcode::read ? Call::read : Call::atomic;
}

Cause fatal_flaw_of(const SendRequest& request, const ProtectionDomain& domain) noexcept {
  switch (verbs::find_memory_flaw(request, domain)) {
    case verbs::MemoryFlaw::gone:
      return Cause::memory_gone;
    case verbs::MemoryFlaw::unregistered:
      return Cause::memory_unregistered;
    case verbs::MemoryFlaw::of_other_domain:
      return Cause::memory_of_other_domain;
    case verbs::MemoryFlaw::not_writable:
      return Cause::memory_not_writable;
    case verbs::MemoryFlaw::none:
      break;
  }
  const bool is_misaligned =
      request.opcode > Opcode::read && request.remote.address % sizeof(std::uint64_t) != 0;
  return is_misaligned ? Cause::misaligned_word : Cause::as_code;
}

Cause flaw_of(const SendRequest& request, const ProtectionDomain& domain) noexcept {
  if (request.immediate) {
    return Cause::has_immediate;
  }
  if (request.opcode == Opcode::send) {
    return Cause::cannot_be_fetched;
  }
  if (request.opcode > Opcode::fetch_add) {
    return Cause::bad_opcode;
  }
  std::uint64_t length = 0;
  for (const Slice& slice : request.local.slices()) {
    length += slice.size();
  }
  const bool is_atomic = request.opcode > Opcode::read;
  if ((is_atomic ? sizeof(std::uint64_t) : length) > request.remote.length) {
    return Cause::exceeds_remote_buffer;
  }
  if (request.opcode != Opcode::write && has(request.flags, SendFlags::inlined)) {
    return Cause::inline_with_response;
  }
  const Cause fatal = fatal_flaw_of(request, domain);
  return fatal == Cause::as_code && is_atomic ? Cause::bad_result_word : fatal;
}

Cause cause_of(const Error& error) noexcept {
  // Each transport has its own code for that, but all name the operation alike.
  if (error.operation().starts_with("serve")) {
    return Cause::peer_request_refused;
  }
  const std::error_code code = error.code();
  if (code == CompletionStatus::remote_access_error || code == CompletionStatus::remote_invalid_request) {
    return Cause::request_refused;
  }
  if (code == CompletionStatus::local_protection_error) {
    return Cause::bad_local_memory;
  }
  return is_reset(error) ? Cause::as_code : Cause::other_failure;
}

}  // namespace messages

void detail::throw_explained(Errc code, Explanation explanation) {
  const auto bits = static_cast<unsigned>(explanation);
  const messages::Words words = messages::words_for(static_cast<messages::Cause>(bits & 0xffU));
  throw Error(code, messages::name_of(static_cast<messages::Call>(bits >> 8U)), words.cause, words.remedy);
}

}  // namespace verbena
