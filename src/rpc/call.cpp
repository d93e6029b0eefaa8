#include <algorithm>
#include <exception>
#include <utility>

#include "rpc/session.hpp"
#include "verbena/rpc/server.hpp"

namespace verbena {

RpcCall::RpcCall(RpcCall&& other) noexcept { take_over(other); }

RpcCall& RpcCall::operator=(RpcCall&& other) noexcept {
  if (this != &other) {
    drop();
    take_over(other);
  }
  return *this;
}

RpcCall::~RpcCall() { drop(); }

// While a call is where its handler got it, the group keeps the session. So a handler that answers at once
// counts no reference, which would cost a locked instruction between the request and its reply.
void RpcCall::take_over(RpcCall& other) noexcept {
  session_ = std::exchange(other.session_, nullptr);
  owner_ = session_ == nullptr || other.owner_ ? std::move(other.owner_) : session_->weak_from_this().lock();
  request_ = std::move(other.request_);
  id_ = other.id_;
  method_ = other.method_;
  header_size_ = other.header_size_;
  was_answered_ = std::exchange(other.was_answered_, false);
}

void RpcCall::drop() noexcept {
  if (session_ == nullptr) [[likely]] {
    return;
  }
  if (std::uncaught_exceptions() == 0) {
    answer(RpcStatus::failed, "the handler dropped the call without an answer");
    return;
  }
  // An exception has no text until it is caught. So the call goes back to where that will be.
  const detail::HandledCall& handled = detail::handled_call;
  if (handled.session == session_ && handled.id == id_ && !*handled.home) {
    handled.home->take_over(*this);
  } else {
    answer(RpcStatus::failed,
           "an exception destroyed the call outside its handler; RpcCall::run() would pass on its text");
  }
}

detail::RpcSession& RpcCall::session(const char* operation) const {
  if (session_ == nullptr) [[unlikely]] {
    throw Error(Errc::invalid_state, operation,
                was_answered_ ? "it has been answered already" : "it is empty, or has been moved away");
  }
  return *session_;
}

std::span<const std::byte> RpcCall::bytes() const noexcept {
  return request_ ? request_.bytes().subspan(header_size_) : std::span<std::byte>();
}

RemoteBuffer RpcCall::buffer() const {
  constexpr const char* operation = "get the buffer of a remote call";
  static_cast<void>(session(operation));
  const std::optional<rpc::Header> header = rpc::Header::decode(request_.bytes());
  if (!header || header->kind != rpc::Kind::request_with_loan) {
    throw Error(Errc::invalid_argument, operation, "the client lent none");
  }
  return header->loan.buffer;
}

const Endpoint& RpcCall::endpoint() const { return session("get the endpoint of a remote call"); }

Errc RpcCall::reply(RpcBytes reply) {
  if (reply.bytes().size() > session("reply to a remote call").longest_body()) [[unlikely]] {
    answer(RpcStatus::failed, "the reply is longer than the client's max_message_size");
    return Errc::message_too_large;
  }
  return answer(RpcStatus::replied, reply);
}

Errc RpcCall::fail(std::string_view reason) {
  static_cast<void>(session("fail a remote call"));
  return answer(RpcStatus::failed, reason);
}

Errc RpcCall::answer(RpcStatus status, RpcBytes body) noexcept {
  detail::RpcSession* const session = std::exchange(session_, nullptr);
  if (session == nullptr) {
    return Errc::invalid_state;
  }
  const rpc::Kind refusal = status == RpcStatus::failed ? rpc::Kind::failure : rpc::Kind::unknown_method;
  const Errc code = session->answer(
      {.kind = status == RpcStatus::replied ? rpc::Kind::reply : refusal, .method = method_, .id = id_},
      body.bytes().first(std::min(body.bytes().size(), session->longest_body())), request_);
  was_answered_ = true;
  request_.release();
  owner_.reset();
  return code;
}

void RpcCall::run(const std::function<void(RpcCall& call)>& handler) {
  detail::RpcSession& own = session("run a handler for a remote call");
  RpcCall call = std::move(*this);
  const std::shared_ptr<const Endpoint> owner = call.owner_;
  own.run(call, handler);
}

void RpcCall::read(SliceList target, const RemoteBuffer& source, Continuation then) {
  transfer(verbena::read(std::move(target), source), std::move(then));
}

void RpcCall::write(SliceList source, const RemoteBuffer& target, Continuation then) {
  transfer(verbena::write(std::move(source), target), std::move(then));
}

void RpcCall::transfer(SendRequest request, Continuation then) {
  detail::RpcSession& own = session("read or write for a remote call");
  const std::shared_ptr<const Endpoint> owner = own.shared_from_this();
  own.transfer(std::move(request), std::move(*this), std::move(then));
}

}  // namespace verbena
