// A client's calls, reads and writes, and the threads that wait for them.

#include "rpc/client_core.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "base/errors.hpp"
#include "base/tuning.hpp"
#include "rpc/transfer_errors.hpp"

namespace verbena::detail {
namespace {

// The coarse clock is at most a few ticks behind, and much quicker to read. So it settles nearly every case.
bool is_overdue(Deadline deadline) noexcept {
  constexpr std::chrono::milliseconds many_ticks{200};
  timespec coarse{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  const Deadline horizon(std::chrono::seconds(coarse.tv_sec) + std::chrono::nanoseconds(coarse.tv_nsec) +
                         many_ticks);
  return deadline < horizon && deadline <= Clock::now();
}

}  // namespace

RpcResult RpcClientCore::call(const Request& request) {
  RpcResult result;
  if (stamp_.is_inherited()) [[unlikely]] {
    result = RpcResult(RpcStatus::disconnected, false, "the client was inherited through fork()");
    return result;
  }
  if (is_own_thread()) [[unlikely]] {
    throw Error(Errc::invalid_state, "make a remote call", "a callback would wait for its own thread",
                "use start_call()");
  }
  rpc::Waiter waiter;
  const base::Held held(lock_);
  Call& call = prepare(request);
  call.waiter = &waiter;
  call.result = &result;
  launch(call, request);
  if (!await(waiter, call.deadline, [&] { return waiter.is_settled; })) {
    give_up(call, RpcStatus::timed_out);
    pass_on();
  } else if (abandoned_ != 0) [[unlikely]] {
    plan_for_late_answers();
  }
  return result;
}

RpcTicket RpcClientCore::start_call(const Request& request, RpcClient::Callback callback) {
  if (stamp_.is_inherited()) {
    return Errc::closed;
  }
  const base::Held held(lock_);
  if (is_closed_ || callbacks_ == options_.max_calls) {
    return is_closed_ ? Errc::closed : Errc::queue_full;
  }
  Call& call = prepare(request);
  call.waiter = nullptr;
  call.result = &call.own_result;
  call.callback = std::move(callback);
  ++callbacks_;
  launch(call, request);
  attend_by(call.deadline);
  pass_on();
  return {weak_from_this(), call.id};
}

bool RpcClientCore::cancel(std::uint64_t id) noexcept {
  if (stamp_.is_inherited()) {
    return false;
  }
  const base::Held held(lock_);
  Call* const call = calls_.find(id);
  if (call != nullptr) {
    give_up(*call, RpcStatus::cancelled);
  }
  return call != nullptr;
}

inline RpcClientCore::Call& RpcClientCore::prepare(const Request& request) {
  Call& call = calls_.prepare();
  if (request.loan != nullptr) {
    overdue_loans_.reserve(overdue_loans_.size() + calls_.places());  // Giving up must not need memory.
    call.loan = std::move(*request.loan);
  }
  call.method = request.method;
  call.request = request.bytes;
  return call;
}

// The clock is read once the request has left, while the server is at work.
inline void RpcClientCore::launch(Call& call, const Request& request) noexcept {
  expects_answers_ = call.waiter == nullptr;
  if (link_ == Link::gone || request.timeout.has_run_out()) [[unlikely]] {
    call.deadline = Deadline::max();
    return give_up(call, link_ == Link::gone ? RpcStatus::disconnected : RpcStatus::timed_out);
  }
  const bool has_left = link_ == Link::up && calls_.count(Stage::unsent) == 0 && try_send(call);
  call.deadline = request.timeout.deadline();
  if (has_left) [[likely]] {
    return;
  }
  calls_.move(call, Stage::unsent);
  try {
    if (call.waiter == nullptr) {
      call.own_request.assign(request.bytes.begin(), request.bytes.end());
      call.request = call.own_request;
    }
  } catch (const std::bad_alloc&) {
    give_up(call, RpcStatus::overloaded);
  }
}

bool RpcClientCore::try_send(Call& call) noexcept {
  rpc::Header header{.method = call.method, .id = call.id};
  Errc code = Errc::none;
  try {
    // Only now is it known which connection, and so which device, the key is for.
    if (call.loan) {
      header.kind = rpc::Kind::request_with_loan;
      header.loan = {.buffer = channel_->remote(call.loan), .access = call.loan.access()};
    }
  } catch (...) {
    code = Errc::limit_reached;
  }
  switch (code != Errc::none ? code : channel_->try_send(header, call.request)) {
    case Errc::none:
      calls_.move(call, Stage::sent);
      rpc::trim(call.own_request);
      return true;
    case Errc::message_too_large:
      give_up(call, RpcStatus::too_large);
      return true;
    case Errc::limit_reached:
      give_up(call, RpcStatus::overloaded);
      return true;
    default:
      return false;  // The driver will find room, or the end of the connection.
  }
}

void RpcClientCore::send_unsent() noexcept {
  while (link_ == Link::up && calls_.count(Stage::unsent) != 0) {
    Call& call = *calls_.first(Stage::unsent);
    if (is_overdue(call.deadline)) {
      give_up(call, RpcStatus::timed_out);
    } else if (!try_send(call)) {
      return;
    }
  }
}

inline void RpcClientCore::take_answer(std::span<const std::byte> message) noexcept {
  const std::optional<rpc::Header> header = rpc::Header::decode(message);
  if (!header || header->is_request()) [[unlikely]] {
    return end_link(base::error_from([] {
      return Error(Errc::protocol_error, "receive a message", "it is no RPC answer of this version");
    }));
  }
  pause_ = {};  // Only an answer ends the backoff: a server may accept connections, and then drop each.
  Call* const call = calls_.find(header->id);
  if (call == nullptr || call->stage != Stage::sent) [[unlikely]] {
    abandoned_ -= std::min(abandoned_, 1U);
    std::erase_if(overdue_loans_, [&](const OverdueLoan& loan) { return loan.id == header->id; });
    return;
  }
  const RpcStatus refusal =
      header->kind == rpc::Kind::failure ? RpcStatus::failed : RpcStatus::unknown_method;
  settle(*call, header->kind == rpc::Kind::reply ? RpcStatus::replied : refusal,
         header->kind != rpc::Kind::unknown_method, message.subspan(rpc::Header::least_size));
}

void RpcClientCore::settle(Call& call, RpcStatus status, bool may_have_run, RpcBytes bytes) noexcept {
  RpcResult& result = *call.result;
  try {
    replies_.set_bytes(result, bytes.bytes());
  } catch (const std::bad_alloc&) {
    status = RpcStatus::overloaded;
    replies_.set_bytes(result, RpcBytes("the client had no memory for the answer").bytes());
  }
  RpcReplyStore::set_outcome(result, call.method, status, may_have_run);
  if (call.loan) {
    RpcReplyStore::set_buffer(result, std::exchange(call.loan, {}));
  }
  if (replies_.holds_memory() && next_trim_ == Deadline::max()) [[unlikely]] {
    attend_by(next_trim_ = Clock::now() + base::tuning::idle_before_trimming);
  }
  if (call.waiter != nullptr) {
    call.waiter->is_settled = true;
  }
  calls_.move(call, call.waiter != nullptr ? Stage::free : Stage::settled);
  wake(call.waiter != nullptr ? *call.waiter : own_waiter_);
}

void RpcClientCore::give_up(Call& call, RpcStatus status) noexcept {
  const bool was_sent = call.stage == Stage::sent;
  if (was_sent && status != RpcStatus::disconnected) {
    ++abandoned_;
    if (call.loan) {
      overdue_loans_.push_back({.id = call.id, .buffer = std::exchange(call.loan, {})});
    }
  }
  if (abandoned_ != 0) {
    plan_for_late_answers();
  }
  std::string reason;
  try {
    reason = reason_for(call, status);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the status has to say it all.
  }
  rpc::trim(call.own_request);
  settle(call, status, was_sent, reason);
}

std::string RpcClientCore::reason_for(const Call& call, RpcStatus status) const {
  const std::string server = address_.to_string();
  const bool was_sent = call.stage == Stage::sent;
  switch (status) {
    case RpcStatus::cancelled:
      return fmt::format("it was cancelled {} it was sent to {}", was_sent ? "after" : "before", server);
    case RpcStatus::too_large:
      return fmt::format(
          "the request has {} bytes, and with its header exceeds the max_message_size of {}, "
          "which is {}",
          call.request.size(), server, channel_->max_send_size());
    case RpcStatus::overloaded:
      return "the client had no memory for the request, or could not register the buffer that it lends";
    case RpcStatus::disconnected:
      return fmt::format("the connection to {} ended {} the call was sent: {}", server,
                         was_sent ? "after" : "before", last_failure_->cause());
    default:
      break;
  }
  if (was_sent) {
    return fmt::format("the call was sent, but {} has not answered it in time", server);
  }
  if (call.stage == Stage::free) {
    return "timed out before the call was sent, since its deadline had passed already";
  }
  if (link_ == Link::awaited) {
    return fmt::format("timed out before the call was sent, since there is no connection to {}: {}", server,
                       last_failure_->cause());
  }
  if (link_ == Link::ending || !channel_->is_open()) {
    return fmt::format("timed out before the call was sent, since the connection to {} is ending", server);
  }
  return fmt::format(
      "timed out before the call was sent, since {} has no room until it has dealt with earlier "
      "calls",
      server);
}

void RpcClientCore::drive(rpc::Waiter& waiter, Deadline until) noexcept {
  rpc::ClientChannel& channel = *channel_;
  driver_ = &waiter;
  Message first;
  const bool is_alive = channel.wait(lock_, until, first);
  driver_ = nullptr;
  if (first) [[likely]] {  // It came alone. The next wait finds whatever has come since.
    take_answer(first.bytes());
    first.release();
  } else {
    while (const Message message = fault_ ? Message() : channel.take_message()) {
      take_answer(message.bytes());
    }
  }
  if (!is_alive || link_ != Link::up) [[unlikely]] {
    end_link();
  }
  send_unsent();
  announce_progress();
}

void RpcClientCore::pass_on() noexcept {
  if ((can_drive() && blocked_ != nullptr) || is_thread_to_drive()) {
    (blocked_ != nullptr ? *blocked_ : own_waiter_).wake();
  }
}

void RpcClientCore::wake(rpc::Waiter& waiter) noexcept {
  &waiter == driver_ ? channel_->interrupt() : waiter.wake();
}

void RpcClientCore::announce_progress() noexcept {
  for (rpc::Waiter* waiter = blocked_; waiter != nullptr; waiter = waiter->next) {
    if (waiter->follows_progress) {
      wake(*waiter);
    }
  }
}

void RpcClientCore::end_link(const std::optional<Error>& fault) noexcept {
  if (link_ == Link::up) {
    link_ = Link::ending;
    fault_ = fault;
  }
  wake(driver_ != nullptr ? *driver_ : own_waiter_);
}

RpcTransferResult RpcClientCore::transfer(const SendRequest& request, Deadline deadline) {
  if (stamp_.is_inherited()) {
    return RpcTransferResult(
        Error(Errc::closed, "read or write beside remote calls", "the client was inherited through fork()"));
  }
  std::shared_ptr<rpc::ClientChannel> channel;  // It may become the last reference, so it outlasts the lock.
  const base::Held held(lock_);
  channel = channel_;
  if (is_own_thread()) {
    return rpc::failed_transfer(request, *channel, Errc::invalid_state,
                                "a callback would wait for its own thread", "do it on another thread");
  }
  if (link_ != Link::up) {
    return rpc::failed_transfer(
        request, *channel, is_closed_ ? Errc::closed : Errc::not_connected,
        "there is no connection: " + (channel->end ? channel->end->cause() : "it has just ended"));
  }
  if (is_overdue(deadline)) {  // To start it would only be to end the connection.
    return rpc::failed_transfer(request, *channel, Errc::timed_out,
                                "timed out before it could start, since its deadline had passed already",
                                "allow it some time");
  }

  const SendRequest probe = verbena::read({}, {});
  const int needed = request.opcode == Opcode::write && !channel->confirms_delivery() ? 2 : 1;
  int started = 0;
  std::uint64_t latest = 0;
  Result posted = Errc::queue_full;
  const auto has_succeeded = [&] { return started == needed && channel->is_done(latest); };
  const auto is_over = [&] {
    while (started < needed && !channel->end && link_ == Link::up &&
           (posted = channel->try_post(started == 0 ? request : probe, latest))) {
      ++started;
    }
    return channel->end || (started != 0 ? has_succeeded() : posted != Errc::queue_full);
  };
  rpc::Waiter waiter;
  waiter.follows_progress = true;
  const bool is_in_time = await(waiter, deadline, is_over);
  if (started != 0) {
    return has_succeeded() ? RpcTransferResult() : take_memory_back(request, *channel);
  }
  if (!is_in_time) {
    return rpc::failed_transfer(request, *channel, Errc::timed_out,
                                "timed out before it could start, behind earlier requests");
  }
  return channel->end ? rpc::flushed_transfer(request, *channel, *channel->end)
                      : rpc::unposted_transfer(request, *channel, posted);
}

RpcTransferResult RpcClientCore::take_memory_back(const SendRequest& request,
                                                  const rpc::ClientChannel& channel) noexcept {
  const bool has_timed_out = !channel.end;
  if (has_timed_out) {
    end_link(base::error_from([] {
      return Error(Errc::timed_out, "wait for a request",
                   "a read or write timed out, and the client ended the connection to take its memory back");
    }));
    rpc::Waiter waiter;
    waiter.follows_progress = true;
    await(waiter, Deadline::max(), [&] { return channel.end.has_value(); });
  }
  if (!channel.is_memory_free) {
    return rpc::failed_transfer(request, channel, Errc::peer_stalled,
                                "the connection has ended, but the server is stopped in the middle of a copy",
                                "drop the local buffer, and allocate another");
  }
  return has_timed_out
             ? rpc::failed_transfer(
                   request, channel, Errc::timed_out,
                   "timed out while it was under way, so the connection was ended to take the memory back",
                   "allow more time")
             : rpc::flushed_transfer(request, channel, *channel.end);
}

}  // namespace verbena::detail
