#include "rpc/connection.hpp"

#include <utility>

#include "base/errors.hpp"

namespace verbena::rpc {

void Connection::transfer(const SendRequest& request, Done done) {
  {
    const std::scoped_lock lock(transfers_mutex_);
    unposted_.push_back({request, std::move(done)});
  }
  post_transfers();
}

void Connection::post_transfers() {
  for (std::unique_lock lock(transfers_mutex_); !unposted_.empty();) {
    posted_.emplace_back();  // It may throw, so it comes before the device has the memory.
    const Result result = end_ ? Result(*end_) : try_post(unposted_.front().request);
    if (result) {
      posted_.back() = std::move(unposted_.front().done);
      unposted_.pop_front();
      continue;
    }
    posted_.pop_back();
    if (result == Errc::queue_full) {
      return;
    }
    const Done done = std::move(unposted_.front().done);
    unposted_.pop_front();
    lock.unlock();
    done(result);
    lock.lock();
  }
}

void Connection::on_writable() { post_transfers(); }

void Connection::on_request_done(std::uint64_t /*id*/, std::uint64_t /*old_value*/) {
  std::unique_lock lock(transfers_mutex_);
  const Done done = std::move(posted_.front());
  posted_.pop_front();
  lock.unlock();
  done({});
}

void Connection::on_disconnected() {
  const std::optional<Error> cause = error();
  const Errc code = cause ? base::errc_of(*cause, Errc::connection_reset) : Errc::disconnected;
  std::unique_lock lock(transfers_mutex_);
  end_ = code;
  const std::deque<Done> flushed = std::exchange(posted_, {});
  lock.unlock();
  for (const Done& done : flushed) {
    done(code);
  }
  post_transfers();
}

void Connection::reject_peer(std::string_view expected) {
  close_with_error(
      Error(Errc::protocol_error, "receive a message", fmt::format("it is no {} of this version", expected)));
}

}  // namespace verbena::rpc
