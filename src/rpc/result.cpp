#include "verbena/rpc/result.hpp"

#include <string>

#include "base/errors.hpp"
#include "rpc/reply_store.hpp"

namespace verbena {
namespace {

struct StatusInfo {
  std::string_view name;
  Errc code;
  std::string_view description;
};

constexpr std::array status_table = std::to_array<StatusInfo>({
    {"replied", Errc::none, "the handler replied"},
    {"failed", Errc::rejected, "the server failed the call"},
    {"unknown_method", Errc::unsupported, "the server has no handler for the method"},
    {"timed_out", Errc::timed_out, "the deadline came before the reply"},
    {"cancelled", Errc::interrupted, "it was cancelled"},
    {"disconnected", Errc::disconnected, "the connection has ended"},
    {"too_large", Errc::message_too_large, "the request is longer than the server's max_message_size"},
    {"overloaded", Errc::queue_full, "the client has no place or no memory for it"},
});

}  // namespace

std::string_view to_string(RpcStatus status) noexcept {
  const auto index = static_cast<std::size_t>(status);
  return index < status_table.size() ? status_table[index].name : "unknown";
}

// Out of line, so that `RpcResult()` does not clear the room for a small reply.
RpcResult::RpcResult() noexcept = default;

RpcResult::RpcResult(RpcStatus status, bool may_have_run, RpcBytes bytes, Buffer buffer)
    : buffer_(std::move(buffer)), status_(status), may_have_run_(may_have_run) {
  detail::RpcReplyStore().set_bytes(*this, bytes.bytes());
}

void RpcResult::throw_if_failed() const {
  if (status_ == RpcStatus::replied) {
    return;
  }
  const StatusInfo& info = status_table.at(static_cast<std::size_t>(status_));
  const std::string operation = method_ ? fmt::format("call method {}", *method_) : "make a remote call";
  if (status_ == RpcStatus::failed && !text().empty()) {
    base::fail(info.code, operation, "{}: {}", info.description, text());
  }
  throw Error(info.code, operation, text().empty() ? info.description : text());
}

Errc RpcTransferResult::code() const noexcept {
  return error_ ? base::errc_of(*error_, Errc::connection_reset) : Errc::none;
}

}  // namespace verbena
