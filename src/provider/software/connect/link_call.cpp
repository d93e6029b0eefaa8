#include "provider/software/connect/link_call.hpp"

#include <bit>

#include "base/bytes.hpp"
#include "provider/software/session/names.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software {
namespace {

/// "vqp", and the version.
constexpr std::uint32_t call_mark = 0x76717000 | shm::layout_version;

auto pack_call(const LinkCall& call) noexcept {
  const auto* const host = reinterpret_cast<const std::byte*>(call.caller.host.address.data());
  return base::pack(call_mark, base::load<std::uint64_t>(host),
                    base::load<std::uint64_t>(host + sizeof(std::uint64_t)), call.caller.number, call.callee,
                    call.path.first_sent_psn, call.path.first_expected_psn, call.path.mtu,
                    call.path.responder_resources, call.link, call.previous);
}

}  // namespace

PrivateData LinkCall::encode() const { return pack_call(*this); }

std::optional<LinkCall> LinkCall::decode(const PrivateData& data) noexcept {
  LinkCall call;
  if (data.size() != sizeof pack_call(call) || base::load<std::uint32_t>(data.bytes().data()) != call_mark) {
    return std::nullopt;
  }
  const std::span<const std::byte> fields = data.bytes().subspan(sizeof call_mark);
  std::memcpy(call.caller.host.address.data(), fields.data(), sizeof(Gid));
  base::unpack(fields.subspan(sizeof(Gid)), call.caller.number, call.callee, call.path.first_sent_psn,
               call.path.first_expected_psn, call.path.mtu, call.path.responder_resources, call.link,
               call.previous);
  return call;
}

PrivateData LinkAnswer::encode() const {
  return base::pack(path.first_expected_psn, path.mtu, path.responder_resources);
}

LinkAnswer LinkAnswer::decode(const PrivateData& data) noexcept {
  PathTerms path;
  if (data.size() == sizeof path.first_expected_psn + sizeof path.mtu + sizeof path.responder_resources) {
    base::unpack(data.bytes(), path.first_expected_psn, path.mtu, path.responder_resources);
  }
  return {path};
}

PrivateData LinkRefusal::encode() const { return base::pack(static_cast<std::uint8_t>(cause), expected_psn); }

LinkRefusal LinkRefusal::decode(const PrivateData& data) noexcept {
  LinkRefusal refusal;
  if (std::uint8_t cause = 0; data.size() == sizeof cause + sizeof refusal.expected_psn) {
    base::unpack(data.bytes(), cause, refusal.expected_psn);
    refusal.cause = Cause{cause};
  }
  return refusal;
}

std::string LinkRefusal::explain(std::uint32_t first_psn) const {
  switch (cause) {
    case Cause::no_queue_pair:
      return "it does not exist, or has been destroyed";
    case Cause::not_ready:
    case Cause::crossed:
      return "it is not in RTR with this one as its peer";
    case Cause::wrong_psn:
      return fmt::format("its rq_psn is {:#x}, and this one's sq_psn is {:#x}", expected_psn, first_psn);
    case Cause::is_linked:
      return "another queue pair with this one's address and number is linked to it";
    default:
      return std::string(names::release_mismatch);
  }
}

}  // namespace verbena::software
