#include "rpc/client_channel.hpp"

#include <chrono>
#include <mutex>
#include <utility>

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace verbena::rpc {

ClientChannel::ClientChannel(Owner& owner, const MessageOptions& options)
    : MessageChannel(options),
      owner_(owner),
      core_(static_cast<detail::ChannelCore&>(*detail::EndpointCore::of(*this).protocol())) {}

void ClientChannel::on_connected() {
  std::unique_lock held(core_.lock());
  const Errc code = core_.start();
  held.unlock();
  if (code == Errc::none) {
    confirms_delivery_ = capabilities().confirms_delivery;
    owner_.on_connected(std::static_pointer_cast<ClientChannel>(shared_from_this()));
  } else {
    owner_.on_connect_failed(Error(code, "connect to " + remote_address().to_string(),
                                   code == Errc::protocol_error ? "it is no RPC server" : ""));
  }
}

Result ClientChannel::try_post(const SendRequest& request, std::uint64_t& number) noexcept {
  const base::Held held(core_.lock());
  const Errc code = core_.try_post(request);
  if (code == Errc::none) {
    number = requests_posted_++;
  }
  return core_.explain(code, messages::call_for(request), &request);
}

bool ClientChannel::is_open() noexcept {
  const base::Held held(core_.lock());
  return is_connected() && !core_.sender().is_closed() && !core_.sender().ring().is_stopped();
}

inline bool ClientChannel::take_progress() noexcept {
  const bool is_writable = core_.sender().take_writable();
  if (requests_done_ == requests_posted_) [[likely]] {
    return is_writable;
  }
  const std::uint64_t done = requests_posted_ - core_.sender().requests_under_way();
  return std::exchange(requests_done_, done) != done || is_writable;
}

// The service also handles completions while nobody waits. So the look at what they have brought, and the
// start of the wait, come under one hold of the core's lock.
bool ClientChannel::wait(Lock& lock, Deadline until, Message& first) noexcept {
  std::unique_lock held(core_.lock());
  if (take_progress() || core_.receiver().has_message()) [[unlikely]] {
    return true;
  }
  lock.unlock();
  const Errc code = core_.wait(until, WaitMode::spin_then_sleep, &first);
  held.unlock();
  lock.lock();
  if (requests_done_ != requests_posted_) [[unlikely]] {
    held.lock();
    take_progress();
  }
  return code == Errc::none || code == Errc::timed_out;
}

// Every call has failed by now, so nothing has to be delivered. The goodbye only tells a server that is
// running that this end is an orderly one.
bool ClientChannel::hang_up(const std::optional<Error>& fault) noexcept {
  constexpr std::chrono::milliseconds patience{250};
  detail::EndpointCore& endpoint = detail::EndpointCore::of(*this);
  fault ? endpoint.abort(*fault) : endpoint.start_close();
  base::poll_with_backoff(Clock::now() + patience, [this] { return core_.has_finished(); });
  core_.start_lingering();
  core_.give_up();
  return close() != Errc::peer_stalled;
}

}  // namespace verbena::rpc
