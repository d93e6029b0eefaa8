#pragma once

#include <string_view>

#include "verbena/endpoints/endpoint.hpp"
#include "verbena/rpc/result.hpp"

// The words for a read or write that has failed, on either side. Each names the request and the peer.

namespace verbena::rpc {

RpcTransferResult failed_transfer(const SendRequest& request, const Endpoint& endpoint, Errc code,
                                  std::string_view cause, std::string_view remedy = {}) noexcept;
/// The channel would not post it, and said why in `refusal`.
RpcTransferResult unposted_transfer(const SendRequest& request, const Endpoint& endpoint,
                                    Result refusal) noexcept;
/// The connection ended first, because of `cause`.
RpcTransferResult flushed_transfer(const SendRequest& request, const Endpoint& endpoint,
                                   const Error& cause) noexcept;

/// "Access::remote_read" or "Access::remote_write", whichever `request` needs of the peer's buffer.
std::string_view name_of_needed_right(const SendRequest& request) noexcept;

}  // namespace verbena::rpc
