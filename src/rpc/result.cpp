#include "verbena/rpc/result.hpp"

#include <algorithm>

#include "base/errors.hpp"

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

RpcResult::RpcResult(RpcStatus status, bool may_have_run, RpcBytes bytes)
    : status_(status), may_have_run_(may_have_run) {
  const std::span<const std::byte> source = bytes.bytes();
  if (source.size() > small_.size()) {
    large_.assign(source.begin(), source.end());
  } else {
    std::ranges::copy(source, small_.begin());
    small_size_ = static_cast<std::uint16_t>(source.size());
  }
}

void RpcResult::throw_if_failed() const {
  if (status_ != RpcStatus::replied) {
    const StatusInfo& info = status_table.at(static_cast<std::size_t>(status_));
    base::fail(info.code, "make a remote call", "{}{}{}", info.description, text().empty() ? "" : ": ",
               text());
  }
}

}  // namespace verbena
