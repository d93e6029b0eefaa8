#include "verbena/rpc/client.hpp"

#include "base/errors.hpp"
#include "rpc/client_core.hpp"

namespace verbena {
namespace {

RpcClientOptions checked_client_options(const RpcClientOptions& options) {
  constexpr std::string_view operation = "create an RPC client";
  constexpr std::uint32_t most_calls = 1U << 16U;
  if (options.max_calls == 0 || options.max_calls > most_calls) {
    base::fail(Errc::invalid_argument, operation, "max_calls is {} (1 to {})", options.max_calls, most_calls);
  }
  constexpr std::chrono::hours longest_pause{24};
  if (const RpcBackoff backoff = options.reconnect.value_or(RpcBackoff());
      backoff.first.count() <= 0 || backoff.longest < backoff.first || backoff.longest > longest_pause) {
    throw Error(Errc::invalid_argument, operation, "the backoff needs 0 < first <= longest <= 24 hours");
  }
  return options;
}

Buffer* checked_loan(Buffer& buffer) {
  constexpr std::string_view operation = "lend a buffer with a remote call";
  if (!buffer || buffer.bytes().size() != buffer.size()) {
    throw Error(Errc::invalid_argument, operation, "it is an empty handle, or has been lent or deregistered",
                "allocate another if a result has not given it back");
  }
  if (!has(buffer.access(), Access::remote_read) && !has(buffer.access(), Access::remote_write)) {
    throw Error(Errc::invalid_argument, operation, "the server could neither read nor write it",
                "allocate it with Access::remote_read, or with Access::local_write | Access::remote_write");
  }
  return &buffer;
}

RpcClient::Callback&& checked_callback(RpcClient::Callback& callback) {
  if (!callback) {
    throw Error(Errc::invalid_argument, "start a remote call", "the callback is empty");
  }
  return std::move(callback);
}

}  // namespace

bool RpcTicket::cancel() const noexcept {
  const std::shared_ptr<detail::RpcClientCore> core = core_.lock();
  return core && core->cancel(id_);
}

RpcClient::RpcClient(const Address& address, Timeout timeout, const RpcClientOptions& options)
    : core_(base::make_owned<detail::RpcClientCore>(address, checked_client_options(options))) {
  core_->open(timeout.deadline());
}

RpcClient::~RpcClient() { close(); }

RpcResult RpcClient::call(std::uint32_t method, RpcBytes request, Timeout timeout) {
  return core_->call({.method = method, .bytes = request.bytes(), .timeout = timeout});
}

RpcResult RpcClient::call(std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout) {
  return core_->call(
      {.method = method, .bytes = request.bytes(), .loan = checked_loan(buffer), .timeout = timeout});
}

RpcTicket RpcClient::start_call(std::uint32_t method, RpcBytes request, Timeout timeout, Callback callback) {
  return core_->start_call({.method = method, .bytes = request.bytes(), .timeout = timeout},
                           checked_callback(callback));
}

RpcTicket RpcClient::start_call(std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout,
                                Callback callback) {
  return core_->start_call(
      {.method = method, .bytes = request.bytes(), .loan = checked_loan(buffer), .timeout = timeout},
      checked_callback(callback));
}

Buffer RpcClient::allocate(std::size_t size, const AllocateOptions& options) {
  return core_->group().allocate(size, options);
}

RpcTransferResult RpcClient::read(SliceList target, const RemoteBuffer& source, Timeout timeout) {
  return core_->transfer(verbena::read(std::move(target), source), timeout.deadline());
}

RpcTransferResult RpcClient::write(SliceList source, const RemoteBuffer& target, Timeout timeout) {
  return core_->transfer(verbena::write(std::move(source), target), timeout.deadline());
}

std::shared_ptr<const Endpoint> RpcClient::endpoint() const { return core_->endpoint(); }

void RpcClient::reconnect(Timeout timeout) { core_->reconnect(timeout.deadline()); }

void RpcClient::close() noexcept { core_->close(); }

}  // namespace verbena
