#include "sockets/listener.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/logging.hpp"

namespace verbena::sockets {
namespace {

constexpr std::string_view accepting = "accept a connection";

}  // namespace

std::span<const SocketOptionId> Listener::supported_options() const noexcept { return server_options(); }

Progress Listener::progress() const noexcept { return backlog_ == 0 ? Progress::fresh : Progress::committed; }

Interest Listener::readiness() const noexcept {
  return is_open() && (!established_.empty() || failure_ || loss_) ? Interest::accept : Interest::none;
}

void Listener::bind(const Address& address, std::uint32_t backlog) {
  const std::vector<SocketAddress> candidates = resolve_local(address);
  const std::string operation = "bind to " + address.to_string();
  const Lock lock(mutex_);
  require_open(operation);
  if (backlog_ != 0) {
    throw Error(Errc::invalid_state, operation, "the socket is already bound");
  }
  open_id(candidates);
  try {
    id_.listen(backlog);
  } catch (...) {
    close_id();
    local_.reset();
    throw;
  }
  backlog_ = std::max(backlog, 1U);
}

std::shared_ptr<Stream> Listener::accept(Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  const bool blocking = is_blocking();
  Lock lock(mutex_);
  while (true) {
    require_open(accepting);
    if (backlog_ == 0) {
      throw Error(Errc::invalid_state, accepting, "the socket is not listening", "call bind() first");
    }
    if (!established_.empty()) {
      std::shared_ptr<Stream> stream = std::move(established_.front());
      established_.pop_front();
      return stream;
    }
    if (failure_) {
      throw Error(*std::exchange(failure_, std::nullopt));
    }
    if (loss_) {
      throw Error(*loss_);
    }
    if (!blocking) {
      return nullptr;
    }
    if (!sleep_until(lock, deadline)) {
      throw Error(Errc::timed_out, accepting, "no client came in time");
    }
  }
}

void Listener::on_connection_event(const ConnectionEvent& event) {
  const Lock lock(mutex_);
  if (!is_open()) {
    return;
  }
  if (event.type == EventType::device_removed && event.error) {
    loss_ = base::restate(*event.error, accepting);
  } else if (event.type != EventType::connect_request) {
    return;
  } else if (answered_ + established_.size() >= backlog_) {
    base::log(LogLevel::warning, "rejected a client of {}: the backlog of {} is full",
              local_.value().to_string(), backlog_);
  } else {
    answer(event);
  }
  announce();
}

/// A request that is dropped or closed unanswered is rejected.
void Listener::answer(const ConnectionEvent& request) {
  std::shared_ptr<Stream> stream;
  try {
    stream = base::make_owned<Stream>(family_, transports_, options_);
    stream->answer(request,
                   [self = shared<Listener>()](const std::shared_ptr<Stream>& answered, bool established) {
                     self->on_outcome(answered, established);
                   });
    ++answered_;
  } catch (...) {
    const Error error = base::current_error(accepting);
    base::log(LogLevel::warning, "rejected a client: {}", error.what());
    if (stream) {
      stream->reset();
    }
    // What a client does wrong is not the application's problem.
    if (error.code() == Errc::limit_reached) {
      failure_ = base::restate(error, accepting);
    }
  }
}

void Listener::on_outcome(const std::shared_ptr<Stream>& stream, bool established) {
  Lock lock(mutex_);
  --answered_;
  if (established && is_open()) {
    try {
      established_.push_back(stream);
      ++arrivals_;
      announce();
      return;
    } catch (const std::bad_alloc&) {
      failure_ = base::out_of_memory_error();
      announce();
    }
  }
  lock.unlock();
  stream->reset();
}

Result Listener::close() noexcept {
  Lock lock(mutex_);
  mark_closed();
  close_id();
  while (!established_.empty()) {
    const std::shared_ptr<Stream> stream = std::move(established_.front());
    established_.pop_front();
    lock.unlock();
    stream->reset();
    lock.lock();
  }
  return {};
}

}  // namespace verbena::sockets
