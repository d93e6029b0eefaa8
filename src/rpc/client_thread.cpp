// A client's own thread, and the life of its connections.

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "base/thread.hpp"
#include "base/tuning.hpp"
#include "rpc/client_core.hpp"

namespace verbena::detail {
namespace {

Error client_was_closed() noexcept {
  return base::error_from([] { return Error(Errc::closed, "make remote calls", "the client was closed"); });
}

}  // namespace

RpcClientCore::RpcClientCore(Address address, RpcClientOptions options)
    : address_(std::move(address)), options_(std::move(options)), group_([this] {
        rpc::ClientChannel::Owner& owner = *this;
        return std::make_shared<rpc::ClientChannel>(owner, options_.messages);
      }) {}

RpcClientCore::~RpcClientCore() {
  // A callback has destroyed the client, so the last reference was the thread's own.
  if (thread_.joinable()) {
    thread_.detach();
  }
}

void RpcClientCore::open(Deadline deadline) {
  std::unique_lock held(lock_);
  dial_timeout_ = std::max(deadline, Clock::now()) - Clock::now();
  thread_ = base::start_thread("verbena-rpc", [self = shared_from_this()] { self->run(); });
  if (const std::optional<Error> failure = await_link(deadline)) {
    held.unlock();
    close();
    throw Error(*failure);
  }
}

void RpcClientCore::reconnect(Deadline deadline) {
  constexpr std::string_view operation = "reconnect an RPC client";
  if (stamp_.is_inherited()) {
    throw Error(Errc::closed, operation, "it was inherited through fork()");
  }
  if (is_own_thread()) {
    throw Error(Errc::invalid_state, operation, "a callback would wait for its own thread",
                "do it on another thread");
  }
  const base::Held held(lock_);
  if (const std::optional<Error> failure = await_link(deadline)) {
    throw Error(*failure);
  }
}

std::optional<Error> RpcClientCore::await_link(Deadline deadline) {
  const std::uint64_t links_before = links_made_;
  const auto has_link = [&] {
    return links_made_ != links_before || (link_ == Link::up && channel_->is_open());
  };
  rpc::Waiter waiter;
  waiter.follows_progress = true;
  // A connection that is ending has to be gone first.
  await(waiter, deadline, [&] { return has_link() || link_ == Link::awaited || link_ == Link::gone; });
  dial_failure_.reset();
  if (!is_closed_ && !has_link()) {
    pause_ = {};
    if (link_ == Link::gone || next_dial_ != Deadline::max()) {  // Otherwise an attempt may be under way.
      link_ = Link::awaited;
      attend_by(next_dial_ = Deadline());
    }
    await(waiter, deadline, [&] { return has_link() || link_ == Link::gone; });
  }
  if (is_closed_) {
    return client_was_closed();
  }
  if (has_link()) {
    return std::nullopt;
  }
  return dial_failure_.value_or(Error(Errc::timed_out, "connect to " + address_.to_string()));
}

void RpcClientCore::close() noexcept {
  if (stamp_.is_inherited()) {
    return;
  }
  {
    const base::Held held(lock_);
    is_closed_ = true;
    end_link();
  }
  if (!is_own_thread()) {
    const base::CancellationGuard no_cancel;
    const std::scoped_lock joining(join_mutex_);
    if (thread_.joinable()) {
      thread_.join();
      thread_id_ = std::thread::id();
    }
  }
}

std::shared_ptr<const Endpoint> RpcClientCore::endpoint() {
  if (stamp_.is_inherited()) {
    throw Error(Errc::closed, "use an RPC client", "it was inherited through fork()");
  }
  const base::Held held(lock_);
  return channel_;
}

// Each step may let go of the lock, so only a round that has taken none may wait.
void RpcClientCore::run() noexcept {
  thread_id_ = std::this_thread::get_id();
  lock_.lock();
  while (!is_closed_ || link_ != Link::gone || callbacks_ != 0) {
    if (link_ == Link::ending && driver_ == nullptr) {
      hang_up();
    } else if (link_ == Link::awaited && is_closed_) {
      plan_next_link(client_was_closed());
    } else if (const Deadline now = Clock::now(); next_duty_ <= now) {
      // Calls may time out in every round, and that must not keep the answers to the others from being read.
      if (is_thread_to_drive()) {
        drive(own_waiter_, Deadline());
        pass_on();
      }
      attend(now);
    } else if (const bool has_callbacks = calls_.count(Stage::settled) != 0; is_thread_to_drive()) {
      drive(own_waiter_, has_callbacks ? Deadline() : next_duty_);
      pass_on();
    } else if (!has_callbacks) {
      own_waiter_.park(lock_, next_duty_, WaitMode::sleep);
    }
    run_callbacks();
  }
  lock_.unlock();
  group_.close();
}

bool RpcClientCore::is_thread_to_drive() noexcept {
  return can_drive() && blocked_ == nullptr &&
         (expects_answers_ || callbacks_ != 0 || !overdue_loans_.empty() || !channel_->is_connected());
}

// A server keeps a late answer until the client takes it. The thread drives for those only after a pause,
// since the next blocking call would otherwise get its reply through that thread.
void RpcClientCore::plan_for_late_answers() noexcept {
  constexpr std::chrono::milliseconds pause{50};
  attend_by(Clock::now() + pause);
}

// The time is only ever brought forward here. So a stream of calls with equal timeouts wakes nobody, and the
// table is searched once for each timeout that passes.
void RpcClientCore::attend_by(Deadline time) noexcept {
  if (time < next_duty_) {
    next_duty_ = time;
    wake(own_waiter_);
  }
}

void RpcClientCore::attend(Deadline now) noexcept {
  expects_answers_ = expects_answers_ || abandoned_ != 0;
  if (next_trim_ <= now) {
    replies_.trim();
    next_trim_ = replies_.holds_memory() ? now + base::tuning::idle_before_trimming : Deadline::max();
  }
  const bool dials = next_dial_ <= now;
  next_dial_ = dials ? Deadline::max() : next_dial_;
  next_duty_ = std::min(next_dial_, next_trim_);
  for (const Stage stage : {Stage::sent, Stage::unsent}) {
    calls_.for_each(stage, [&](Call& call) {
      if (call.waiter == nullptr) {
        call.deadline <= now ? give_up(call, RpcStatus::timed_out) : attend_by(call.deadline);
      }
    });
  }
  if (dials) {
    dial();
  }
}

// What a callback settles waits for the next round, so that one that retries at once starves nothing.
void RpcClientCore::run_callbacks() noexcept {
  for (std::size_t left = calls_.count(Stage::settled); left > 0; --left) {
    Call& call = *calls_.first(Stage::settled);
    RpcClient::Callback callback = std::exchange(call.callback, nullptr);
    RpcResult result = std::move(call.own_result);
    calls_.move(call, Stage::free);  // So the callback can start another call.
    --callbacks_;
    lock_.unlock();
    try {
      callback(std::move(result));
    } catch (...) {
      base::log(LogLevel::warning, "{}", base::current_error("run the callback of a remote call").what());
    }
    callback = nullptr;
    lock_.lock();
  }
}

void RpcClientCore::dial() noexcept {
  lock_.unlock();
  try {
    attempt_ = group_.create_endpoint();
    attempt_->start_connect(address_, dial_timeout_, options_.connect);
  } catch (...) {
    on_connect_failed(base::current_error("connect an RPC client"));
  }
  lock_.lock();
}

void RpcClientCore::hang_up() noexcept {
  rpc::ClientChannel& channel = *channel_;
  const std::optional<Error> fault = std::exchange(fault_, std::nullopt);
  const bool is_closed = is_closed_;
  lock_.unlock();
  const Error cause = base::error_from([&] {
    if (const std::optional<Error> error = fault ? fault : channel.error()) {
      return *error;
    }
    return is_closed ? client_was_closed()
                     : Error(Errc::disconnected, "make remote calls", "the server closed it");
  });
  const bool is_memory_free = channel.hang_up(fault);
  lock_.lock();

  channel.end = last_failure_ = cause;
  channel.is_memory_free = is_memory_free;
  overdue_loans_.clear();
  abandoned_ = 0;
  calls_.for_each(Stage::sent, [&](Call& call) {
    if (!is_memory_free) {
      call.loan = {};
    }
    give_up(call, RpcStatus::disconnected);
  });
  plan_next_link(cause);
}

void RpcClientCore::plan_next_link(const Error& cause) noexcept {
  last_failure_ = cause;
  if (const std::optional<RpcBackoff>& backoff = options_.reconnect; backoff && !is_closed_) {
    link_ = Link::awaited;
    pause_ = std::clamp<Clock::duration>(2 * pause_, backoff->first, backoff->longest);
    std::uniform_int_distribution<Clock::rep> ticks(pause_.count() / 2, pause_.count());
    attend_by(next_dial_ = Clock::now() + Clock::duration(ticks(jitter_)));
  } else {
    link_ = Link::gone;
    next_dial_ = Deadline::max();
    calls_.for_each(Stage::unsent, [this](Call& call) { give_up(call, RpcStatus::disconnected); });
    wake(own_waiter_);
  }
  announce_progress();
}

void RpcClientCore::on_connected(std::shared_ptr<rpc::ClientChannel> channel) {
  const base::Held held(lock_);
  if (link_ == Link::awaited && !is_closed_) {
    channel_.swap(channel);
    link_ = Link::up;
    ++links_made_;
    send_unsent();
    announce_progress();
    pass_on();
  }
}

void RpcClientCore::on_connect_failed(const Error& error) {
  const base::Held held(lock_);
  if (link_ == Link::awaited && !is_closed_) {
    dial_failure_ = error;
    plan_next_link(error);
  }
}

// The driver ends the link, once it has taken the last answers.
void RpcClientCore::on_disconnected() {
  const base::Held held(lock_);
  pass_on();
}

}  // namespace verbena::detail
