#include "rpc/session.hpp"

#include <algorithm>
#include <exception>

#include "base/errors.hpp"
#include "endpoints/endpoint_core.hpp"
#include "rpc/transfer_errors.hpp"

namespace verbena::detail {

RpcSession::RpcSession(const RpcServerOptions& options, std::shared_ptr<const RpcHandlers> handlers)
    : ActiveMessageChannel(options.messages),
      handlers_(std::move(handlers)),
      reporter_(options.group.group.on_error) {}

void RpcSession::on_connected() {
  longest_body_ = std::max<std::size_t>(max_send_size(), rpc::Header::least_size) - rpc::Header::least_size;
}

void RpcSession::on_message(Message message) {
  if (is_closed() || is_winding_down_.load(std::memory_order_relaxed)) [[unlikely]] {
    return;
  }
  const std::optional<rpc::Header> header = rpc::Header::decode(message.bytes());
  if (!header || !header->is_request()) [[unlikely]] {
    close_with_error(
        Error(Errc::protocol_error, "receive a message", "it is no RPC request of this version"));
    return;
  }
  RpcCall call;
  call.session_ = this;
  call.request_ = std::move(message);
  call.id_ = header->id;
  call.method_ = header->method;
  call.header_size_ = static_cast<std::uint8_t>(header->size());
  if (const auto found = handlers_->methods.find(header->method); found != handlers_->methods.end())
      [[likely]] {
    run(call, found->second);
  } else {
    call.answer(RpcStatus::unknown_method,
                fmt::format("the server has no handler for method {}", header->method));
  }
}

void RpcSession::take_exception(RpcCall& call) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    call.answer(RpcStatus::failed, error.what());
  } catch (...) {
    call.answer(RpcStatus::failed, "the handler threw something that is no std::exception");
  }
  reporter_.report(base::current_error("handle a remote call"));
}

Errc RpcSession::answer(const rpc::Header& header, std::span<const std::byte> body, Message& request) noexcept
    try {
  if (is_closed()) [[unlikely]] {  // So it also is in a forked child, which must take no lock.
    return Errc::disconnected;
  }
  const base::Held held(answers_lock_);
  if (unsent_.empty()) [[likely]] {
    rpc::Header::Bytes room;
    const Errc code = try_send({header.encode(room), body}).code();
    if (code != Errc::queue_full) [[likely]] {
      return check_sent(code);
    }
  }
  // No room will come, and on_disconnected() may have emptied the queue already.
  if (is_saying_goodbye_ || !is_connected()) {
    return Errc::disconnected;
  }
  if (spare_.empty()) {
    spare_.emplace_back();
  }
  header.encode(body, spare_.front().answer);
  spare_.front().request = std::move(request);
  unsent_.splice(unsent_.end(), spare_, spare_.begin());
  return Errc::none;
} catch (const std::bad_alloc&) {
  return check_sent(Errc::limit_reached);
}

inline Errc RpcSession::check_sent(Errc code) noexcept {
  if (code == Errc::limit_reached || code == Errc::message_too_large) [[unlikely]] {
    abandon_requests();  // Nothing else would tell the client that no answer comes.
  }
  return code;
}

void RpcSession::send_unsent() noexcept {
  const base::Held held(answers_lock_);
  while (!unsent_.empty() && check_sent(try_send(unsent_.front().answer).code()) == Errc::none) {
    rpc::trim(unsent_.front().answer);
    unsent_.front().request.release();
    spare_.splice(spare_.begin(), unsent_, unsent_.begin());
  }
}

void RpcSession::on_writable() {
  send_unsent();
  post_transfers();
}

void RpcSession::transfer(SendRequest request, RpcCall call, RpcCall::Continuation then) {
  std::list<Transfer> fresh;
  fresh.push_back({.request = std::move(request), .call = std::move(call), .then = std::move(then)});
  Transfer& transfer = fresh.front();
  // The client's device would refuse it too, but that would end the connection.
  const rpc::Loan loan = rpc::Header::decode(transfer.call.request_.bytes()).value_or(rpc::Header()).loan;
  const Access needed = transfer.request.opcode == Opcode::read ? Access::remote_read : Access::remote_write;
  if (loan.buffer.length != 0 && loan.buffer.key == transfer.request.remote.key &&
      !has(loan.access, needed)) {
    return resume(transfer, rpc::failed_transfer(transfer.request, *this, Errc::permission_denied,
                                                 fmt::format("the buffer that the client lent lacks {}",
                                                             rpc::name_of_needed_right(transfer.request))));
  }
  {
    const std::scoped_lock lock(transfers_mutex_);
    unposted_.splice(unposted_.end(), fresh);
  }
  post_transfers();
}

void RpcSession::post_transfers() {
  for (std::unique_lock lock(transfers_mutex_); !unposted_.empty();) {
    const std::optional<Error> end = end_;
    const Result result = end ? Result(Errc::disconnected) : try_post(unposted_.front().request);
    if (result == Errc::queue_full) {
      return;
    }
    std::list<Transfer> refused;
    std::list<Transfer>& next = result ? posted_ : refused;
    next.splice(next.end(), unposted_, unposted_.begin());
    if (!result) {
      lock.unlock();
      const SendRequest& request = refused.front().request;
      resume(refused.front(), end ? rpc::flushed_transfer(request, *this, *end)
                                  : rpc::unposted_transfer(request, *this, result));
      refused.clear();
      lock.lock();
    }
  }
}

void RpcSession::on_request_done(std::uint64_t /*id*/, std::uint64_t /*old_value*/) {
  std::unique_lock lock(transfers_mutex_);
  Transfer transfer = std::move(posted_.front());
  posted_.pop_front();
  lock.unlock();
  resume(transfer, {});
}

void RpcSession::resume(Transfer& transfer, const RpcTransferResult& outcome) noexcept {
  RpcCall call = std::move(transfer.call);
  run(call, [&](RpcCall& same) { transfer.then(same, outcome); });
}

void RpcSession::on_disconnected() {
  {
    const base::Held held(answers_lock_);
    unsent_.clear();
  }
  // A handler may own calls, and so this session.
  const std::shared_ptr<const RpcHandlers> handlers = std::exchange(handlers_, nullptr);
  const Error cause = base::error_from([this] {
    return error().value_or(Error(Errc::disconnected, "serve remote calls", "one side closed it"));
  });
  std::unique_lock lock(transfers_mutex_);
  end_ = cause;
  unposted_.splice(unposted_.begin(), posted_);
  lock.unlock();
  post_transfers();
  if (handlers->on_disconnected) {
    handlers->on_disconnected(*this);
  }
}

bool RpcSession::wind_down() noexcept {
  is_winding_down_ = true;
  EndpointCore& endpoint = EndpointCore::of(*this);
  endpoint.feed_protocol();  // The caller may be a handler, on the thread that would bring the completions.
  send_unsent();
  {
    const base::Held held(answers_lock_);
    if (!unsent_.empty() && is_connected()) {
      return false;
    }
    is_saying_goodbye_ = true;
  }
  endpoint.start_close();
  return endpoint.protocol()->has_finished();
}

void RpcSession::give_up() noexcept {
  EndpointCore& endpoint = EndpointCore::of(*this);
  endpoint.start_close();
  endpoint.protocol()->give_up();
}

}  // namespace verbena::detail
