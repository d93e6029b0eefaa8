#include "rpc/client_core.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "base/thread.hpp"
#include "rpc/wire.hpp"

namespace verbena::detail {

class RpcClientCore::Channel final : public rpc::Connection {
 public:
  explicit Channel(RpcClientCore& client) : Connection(client.options_.messages), client_(client) {}

 private:
  void on_connected() override {
    client_.on_connected(std::static_pointer_cast<Connection>(shared_from_this()));
  }
  void on_connect_failed(const Error& error) override { client_.on_lost(error); }
  void on_message(Message message) override {
    if (!client_.on_answer(std::move(message))) {
      reject_peer("RPC answer");
    }
  }
  void on_writable() override {
    Connection::on_writable();
    const Lock lock(client_.mutex_);
    client_.send_unsent();
  }
  void on_disconnected() override {
    client_.on_lost(error().value_or(Error(Errc::disconnected, "call " + client_.address_.to_string())));
    Connection::on_disconnected();
  }

  RpcClientCore& client_;
};

RpcClientCore::RpcClientCore(Address address, RpcClientOptions options)
    : address_(std::move(address)),
      options_(std::move(options)),
      calls_(options_.max_calls),
      group_([this] { return std::make_shared<Channel>(*this); }, {.group = {.threadless = true}}) {}

void RpcClientCore::open(Deadline deadline) {
  Lock lock(mutex_);
  dial_timeout_ = std::max(deadline, Clock::now()) - Clock::now();
  next_dial_ = Deadline();
  attend_by(next_dial_);
  thread_ = base::start_thread("verbena-rpc", [self = shared_from_this()] { self->run(); });
  changed_.wait_until(lock, deadline,
                      [this] { return connection_ || (last_failure_ && !options_.reconnect); });
  if (!connection_) {
    const std::optional<Error> failure = last_failure_;
    lock.unlock();
    close();
    throw failure.value_or(Error(Errc::timed_out, "connect to " + address_.to_string()));
  }
}

void RpcClientCore::close() noexcept {
  if (is_inherited()) {
    return;
  }
  {
    const Lock lock(mutex_);
    is_closed_ = true;
    calls_.settle_all(Stage::sent, RpcStatus::disconnected);
    calls_.settle_all(Stage::unsent, RpcStatus::disconnected);
    attend_by(Deadline());
    changed_.notify_all();
  }
  if (!is_own_thread()) {
    const Lock lock(join_mutex_);
    if (thread_.joinable()) {
      thread_.join();
      thread_id_ = std::thread::id();
    }
  }
}

RpcClientCore::~RpcClientCore() {
  // A callback has destroyed the client, so the last reference was the thread's own.
  if (thread_.joinable()) {
    thread_.detach();
  }
}

std::shared_ptr<rpc::Connection> RpcClientCore::connection() {
  if (is_inherited()) {
    throw Error(Errc::closed, "use an RPC client", "it was inherited through fork()");
  }
  const Lock lock(mutex_);
  return connection_;
}

RpcTicket RpcClientCore::start(std::uint32_t method, RpcBytes request, Deadline deadline,
                               RpcClient::Callback callback, bool waits) {
  if (is_inherited()) {
    return Errc::closed;
  }
  Lock lock(mutex_);
  const auto can_go_on = [this] { return is_closed_ || !calls_.is_full(); };
  if (!(waits ? changed_.wait_until(lock, deadline, can_go_on) : can_go_on())) {
    return Errc::queue_full;
  }
  if (is_closed_) {
    return Errc::closed;
  }
  rpc::CallTable::Call& call = calls_.prepare();
  rpc::Header{.method = method, .id = call.id}.encode(request.bytes(), call.message);
  call.deadline = deadline;
  call.callback = std::move(callback);
  calls_.move(call, Stage::unsent);
  if (is_up_ || options_.reconnect) {
    attend_by(deadline);
    send_unsent();
  } else {
    calls_.settle(call, RpcStatus::disconnected);
    attend_by(Deadline());
  }
  return {weak_from_this(), call.id};
}

bool RpcClientCore::cancel(std::uint64_t id) noexcept {
  if (is_inherited()) {
    return false;
  }
  const Lock lock(mutex_);
  rpc::CallTable::Call* const call = calls_.find(id);
  if (call != nullptr) {
    calls_.settle(*call, RpcStatus::cancelled);
    attend_by(Deadline());
  }
  return call != nullptr;
}

void RpcClientCore::send_unsent() noexcept {
  while (rpc::CallTable::Call* const call = is_up_ ? calls_.first(Stage::unsent) : nullptr) {
    const Errc code =
        call->deadline <= Clock::now() ? Errc::timed_out : connection_->try_send(call->message).code();
    switch (code) {
      case Errc::none:
        calls_.move(*call, Stage::sent);
        continue;
      case Errc::timed_out:
        calls_.settle(*call, RpcStatus::timed_out);
        break;
      case Errc::message_too_large:
        calls_.settle(*call, RpcStatus::too_large);
        break;
      case Errc::limit_reached:
        calls_.settle(*call, RpcStatus::overloaded);
        break;
      default:
        return;  // on_writable() or on_disconnected() follows.
    }
    attend_by(Deadline());
  }
}

// The time is only ever brought forward here. So a stream of calls with equal timeouts rings no bell, and the
// table is searched once for each timeout that passes.
void RpcClientCore::attend_by(Deadline time) noexcept {
  if (time < next_duty_.load()) {
    next_duty_ = time;
    if (!is_own_thread()) {
      bell_.raise();
    }
  }
}

void RpcClientCore::run() noexcept {
  thread_id_ = std::this_thread::get_id();
  for (bool is_open = true; is_open;) {
    try {
      const bool was_busy = group_.progress() != 0;
      if (next_duty_.load() <= Clock::now()) {
        is_open = attend();
      } else if (!was_busy && group_.arm()) {
        sleep();
      }
    } catch (...) {
      base::log(LogLevel::warning, "{}", base::current_error("run an RPC client").what());
    }
  }
  group_.close();
}

void RpcClientCore::sleep() noexcept {
  std::array<pollfd, 2> watched{{{.fd = bell_.descriptor(), .events = POLLIN, .revents = 0},
                                 {.fd = group_.descriptor(), .events = POLLIN, .revents = 0}}};
  if (base::poll_until(watched, next_duty_) && watched[0].revents != 0) {
    bell_.clear();
  }
}

bool RpcClientCore::attend() {
  Lock lock(mutex_);
  const Deadline now = Clock::now();
  const bool is_last = is_closed_;
  const bool dials = !is_closed_ && next_dial_ <= now;
  next_dial_ = dials ? Deadline::max() : next_dial_;
  next_duty_ = std::min(calls_.expire(now), next_dial_);
  // What a callback settles waits for the next round, so that one that retries at once starves nothing.
  for (std::size_t left = calls_.settled_count(); left > 0; --left) {
    rpc::CallTable::Call& call = *calls_.first(Stage::settled);
    const bool tells_cause = call.status == RpcStatus::disconnected && last_failure_ && !is_closed_;
    end_call(lock, call, call.status, tells_cause ? last_failure_->what() : "");
    lock.lock();
  }
  lock.unlock();
  if (dials) {
    dial();
  }
  return !is_last;
}

void RpcClientCore::dial() {
  try {
    attempt_ = group_.create_endpoint();
    attempt_->start_connect(address_, dial_timeout_, options_.connect);
  } catch (...) {
    on_lost(base::current_error("connect to " + address_.to_string()));
  }
}

/// Frees the call's place, so that its callback can start another, and runs that without the lock.
void RpcClientCore::end_call(Lock& lock, rpc::CallTable::Call& call, RpcStatus status,
                             RpcBytes bytes) noexcept {
  const RpcClient::Callback callback = std::exchange(call.callback, nullptr);
  const bool may_have_run = call.was_sent && status != RpcStatus::unknown_method;
  calls_.move(call, Stage::free);
  changed_.notify_one();
  lock.unlock();
  RpcResult result(RpcStatus::overloaded, may_have_run);
  try {
    result = RpcResult(status, may_have_run, bytes);
  } catch (const std::bad_alloc&) {
    base::log(LogLevel::warning, "no memory for an answer of {} bytes", bytes.bytes().size());
  }
  try {
    callback(std::move(result));
  } catch (...) {
    base::log(LogLevel::warning, "{}", base::current_error("run the callback of a remote call").what());
  }
}

void RpcClientCore::on_connected(std::shared_ptr<rpc::Connection> connection) {
  const Lock lock(mutex_);
  connection_.swap(connection);
  is_up_ = true;
  send_unsent();
  changed_.notify_all();
}

void RpcClientCore::on_lost(const Error& cause) {
  const Lock lock(mutex_);
  is_up_ = false;
  last_failure_ = cause;
  calls_.settle_all(Stage::sent, RpcStatus::disconnected);
  if (const std::optional<RpcBackoff>& backoff = options_.reconnect) {
    pause_ = std::clamp<Clock::duration>(2 * pause_, backoff->first, backoff->longest);
    std::uniform_int_distribution<Clock::rep> ticks(pause_.count() / 2, pause_.count());
    next_dial_ = Clock::now() + Clock::duration(ticks(jitter_));
  } else {
    calls_.settle_all(Stage::unsent, RpcStatus::disconnected);
  }
  attend_by(Deadline());
  changed_.notify_all();
}

bool RpcClientCore::on_answer(Message message) {
  const std::optional<rpc::Header> header = rpc::Header::decode(message.bytes());
  if (!header || header->kind == rpc::Kind::request) {
    return false;
  }
  Lock lock(mutex_);
  pause_ = {};  // Only an answer ends the backoff: a server may accept connections, and then drop each.
  if (rpc::CallTable::Call* const call = calls_.find(header->id); call != nullptr && call->was_sent) {
    const RpcStatus refusal =
        header->kind == rpc::Kind::failure ? RpcStatus::failed : RpcStatus::unknown_method;
    end_call(lock, *call, header->kind == rpc::Kind::reply ? RpcStatus::replied : refusal,
             message.bytes().subspan(rpc::Header::size));
  }
  return true;
}

}  // namespace verbena::detail
