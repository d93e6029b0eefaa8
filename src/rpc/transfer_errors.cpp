#include "rpc/transfer_errors.hpp"

#include <cstdint>
#include <string>

#include "base/errors.hpp"
#include "messages/failures.hpp"

namespace verbena::rpc {
namespace {

std::string describe_transfer(const SendRequest& request, const Endpoint& endpoint) {
  std::uint64_t size = 0;
  for (const Slice& slice : request.local.slices()) {
    size += slice.size();
  }
  const bool is_read = request.opcode == Opcode::read;
  return fmt::format("{} {} bytes {} {}", is_read ? "read" : "write", size, is_read ? "from" : "to",
                     endpoint.remote_address().to_string());
}

template <typename Make>
RpcTransferResult transfer_failure(const Make& make) noexcept {
  try {
    return RpcTransferResult(make());
  } catch (...) {
    return RpcTransferResult(base::current_error("read or write beside remote calls"));
  }
}

}  // namespace

std::string_view name_of_needed_right(const SendRequest& request) noexcept {
  return request.opcode == Opcode::read ? "Access::remote_read" : "Access::remote_write";
}

RpcTransferResult failed_transfer(const SendRequest& request, const Endpoint& endpoint, Errc code,
                                  std::string_view cause, std::string_view remedy) noexcept {
  return transfer_failure([&] { return Error(code, describe_transfer(request, endpoint), cause, remedy); });
}

RpcTransferResult unposted_transfer(const SendRequest& request, const Endpoint& endpoint,
                                    Result refusal) noexcept {
  return transfer_failure([&] {
    try {
      refusal.throw_if_failed();
    } catch (const Error& error) {
      return base::restate(error, describe_transfer(request, endpoint));
    }
    return Error(refusal.code(), describe_transfer(request, endpoint));
  });
}

RpcTransferResult flushed_transfer(const SendRequest& request, const Endpoint& endpoint,
                                   const Error& cause) noexcept {
  return transfer_failure([&] {
    const std::string operation = describe_transfer(request, endpoint);
    switch (messages::cause_of(cause)) {
      case messages::Cause::request_refused:
        return Error(
            Errc::permission_denied, operation,
            "the peer refused this or an earlier request, which ended the connection",
            fmt::format("see that the key is for a buffer of this peer's, which still exists and has {}",
                        name_of_needed_right(request)));
      case messages::Cause::bad_local_memory:
        return Error(
            Errc::invalid_argument, operation,
            "the local memory of this or an earlier request was gone or had a wrong key, which ended the "
            "connection",
            "keep the local buffer until the request is over");
      default:
        // From a request, timed_out would say that its own time ran out.
        return Error(cause.code() == Errc::timed_out ? Errc::connection_reset : cause.code(), operation,
                     "the connection ended: " + cause.cause(), cause.remedy());
    }
  });
}

}  // namespace verbena::rpc
