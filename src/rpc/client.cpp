#include "verbena/rpc/client.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/errors.hpp"
#include "base/spinner.hpp"
#include "rpc/client_core.hpp"

namespace verbena {
namespace {

/// Hands one value to a waiting thread, on whose stack it lies.
template <typename Value>
class Handover {
 public:
  void give(Value value) {
    const std::scoped_lock lock(mutex_);
    value_ = std::move(value);
    is_given_.store(true, std::memory_order_release);
    given_.notify_one();
  }

  bool wait(Deadline deadline) {
    const auto is_given = [this] { return is_given_.load(std::memory_order_acquire); };
    return base::Spinner(deadline).wait(WaitMode::spin_then_sleep, is_given, [&](Deadline until) {
      std::unique_lock lock(mutex_);
      return given_.wait_until(lock, until, is_given);
    });
  }

  Value take() {
    const base::CancellationGuard no_cancel;
    wait(Deadline::max());
    const std::scoped_lock lock(mutex_);  // The giver may not have left yet.
    return std::move(value_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable given_;
  std::atomic<bool> is_given_ = false;
  Value value_;
};

Result transfer_and_wait(detail::RpcClientCore& core, const SendRequest& request, Deadline deadline) {
  if (core.is_inherited()) {
    return Errc::closed;
  }
  if (core.is_own_thread()) {
    return Errc::invalid_state;
  }
  const std::shared_ptr<rpc::Connection> connection = core.connection();
  if (!connection->is_connected()) {
    return Errc::not_connected;
  }
  const base::CancellationGuard no_cancel;
  Handover<Result> outcome;
  connection->transfer(request, [&outcome](Result result) { outcome.give(result); });
  if (!outcome.wait(deadline)) {
    connection->abandon_requests();
  }
  return outcome.take();
}

RpcClientOptions checked_client_options(const RpcClientOptions& options) {
  constexpr std::string_view operation = "create an RPC client";
  if (options.max_calls == 0 || options.max_calls > rpc::CallTable::most_calls) {
    base::fail(Errc::invalid_argument, operation, "max_calls is {} (1 to {})", options.max_calls,
               rpc::CallTable::most_calls);
  }
  constexpr std::chrono::hours longest_pause{24};
  if (const RpcBackoff backoff = options.reconnect.value_or(RpcBackoff());
      backoff.first.count() <= 0 || backoff.longest < backoff.first || backoff.longest > longest_pause) {
    throw Error(Errc::invalid_argument, operation, "the backoff needs 0 < first <= longest <= 24 hours");
  }
  return options;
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
  if (core_->is_own_thread()) {
    throw Error(Errc::invalid_state, "make a remote call", "a callback would wait for its own thread",
                "use start_call()");
  }
  Handover<RpcResult> outcome;
  const RpcTicket ticket = core_->start(
      method, request, timeout.deadline(), [&outcome](RpcResult result) { outcome.give(std::move(result)); },
      true);
  if (!ticket) {
    return RpcResult(ticket == Errc::closed ? RpcStatus::disconnected : RpcStatus::timed_out);
  }
  return outcome.take();
}

RpcTicket RpcClient::start_call(std::uint32_t method, RpcBytes request, Timeout timeout, Callback callback) {
  if (!callback) {
    throw Error(Errc::invalid_argument, "start a remote call", "the callback is empty");
  }
  return core_->start(method, request, timeout.deadline(), std::move(callback), false);
}

Buffer RpcClient::allocate(std::size_t size, const AllocateOptions& options) {
  return core_->group().allocate(size, options);
}

Result RpcClient::read(SliceList target, const RemoteBuffer& source, Timeout timeout) {
  return transfer_and_wait(*core_, verbena::read(std::move(target), source), timeout.deadline());
}

Result RpcClient::write(SliceList source, const RemoteBuffer& target, Timeout timeout) {
  return transfer_and_wait(*core_, verbena::write(std::move(source), target), timeout.deadline());
}

std::shared_ptr<const Endpoint> RpcClient::endpoint() const { return core_->connection(); }

void RpcClient::close() noexcept { core_->close(); }

}  // namespace verbena
