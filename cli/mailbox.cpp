#include "mailbox.hpp"

#include <algorithm>
#include <thread>

namespace verbena::cli {
namespace {

constexpr std::size_t max_silent_clients = 16;
constexpr std::chrono::milliseconds silent_client_interval{5};

enum class Hearing { silent, understood, dismissed };

Hearing hear(Mailbox& client, const std::function<void(Mailbox&)>& understand) {
  try {
    if (!client.has_mail(Clock::duration::zero())) {
      return Hearing::silent;
    }
    understand(client);
    return Hearing::understood;
  } catch (const std::exception&) {
    return Hearing::dismissed;
  }
}

}  // namespace

void Mailbox::on_set_up() {
  slots_ = allocate(2 * message_size * depth_);
  for (std::uint64_t slot = 0; slot < depth_; ++slot) {
    post_slot(slot);
  }
}

void Mailbox::post_slot(std::uint64_t slot) {
  post_receive(verbena::receive(slots_.slice(slot * message_size, message_size)).with_id(slot))
      .throw_if_failed();
}

bool Mailbox::take_completion(Timeout timeout) {
  const CompletionResult result = wait_for_completion(timeout);
  if (result.code() == Errc::timed_out) {
    return false;
  }
  if (!result) {
    end_ = result.code();
  } else if (result.completion().is_receive()) {
    arrived_.push_back(result.completion());
  } else {
    --outstanding_;
  }
  return true;
}

void Mailbox::wait_until_outstanding(std::uint32_t most) {
  while (!end_ && outstanding_ > most) {
    if (!take_completion(patience_)) {
      throw_silent();
    }
  }
}

void Mailbox::post(const SendRequest& request) {
  wait_until_outstanding(depth_ - 1);
  if (!end_) {
    post_send(request.signaled()).throw_if_failed();
    ++outstanding_;
  }
}

void Mailbox::send(std::span<const std::byte> message) {
  wait_until_outstanding(depth_ - 1);  // Completions come in order, so the oldest slot is now free.
  const std::size_t offset = (depth_ + sent_++ % depth_) * message_size;
  const Slice slot = slots_.slice(offset, message_size).slice(0, message.size());
  std::ranges::copy(message, slots_.data() + offset);
  post(verbena::send(slot));
}

void Mailbox::drain() {
  wait_until_outstanding(0);
  if (outstanding_ > 0) {
    throw_ended(end_);
  }
}

bool Mailbox::has_mail(Timeout timeout) {
  while (arrived_.empty()) {
    if (end_) {
      throw_ended(end_);
    }
    if (!take_completion(timeout)) {
      return false;
    }
  }
  return true;
}

std::vector<std::byte> Mailbox::receive_last() {
  if (!has_mail(patience_)) {
    throw_silent();
  }
  const WorkCompletion arrival = arrived_.front();
  arrived_.pop_front();
  // A write with immediate reports a length too, though it put nothing in the slot.
  const std::size_t length = arrival.opcode() == Opcode::receive ? arrival.length() : 0;
  const auto message = slots_.bytes().subspan(arrival.id() * message_size, length);
  return {message.begin(), message.end()};
}

std::vector<std::byte> Mailbox::receive() {
  if (!has_mail(patience_)) {
    throw_silent();
  }
  const std::uint64_t slot = arrived_.front().id();
  std::vector<std::byte> message = receive_last();
  post_slot(slot);
  return message;
}

void Mailbox::throw_ended(std::error_code symptom) {
  const std::string operation = "talk to " + remote_address().to_string();
  // A flush has no cause of its own, and can show before the event that brings one.
  const bool ended = symptom == CompletionStatus::flushed && wait_for_disconnect(std::chrono::seconds(1));
  if (const auto cause = error()) {
    throw Error(*cause);
  }
  if (ended || symptom == Errc::disconnected || symptom == Errc::closed) {
    throw Error(Errc::disconnected, operation, "the peer disconnected before the end");
  }
  throw Error(symptom, operation);
}

void Mailbox::throw_silent() const {
  throw Error(Errc::timed_out, "talk to " + remote_address().to_string(), "the peer has stopped answering");
}

void connect_with_greeting(Endpoint& endpoint, const Address& address, Deadline deadline,
                           const ConnectOptions& options) {
  try {
    endpoint.connect(address, deadline, options);
  } catch (const Error& error) {
    const PrivateData reason = endpoint.peer_private_data();
    if (error.code() != Errc::rejected || reason.text().empty()) {
      throw;
    }
    throw Error(Errc::rejected, error.operation(), "rejected: " + std::string(reason.text()));
  }
}

void reject_with_reason(ConnectRequest& request, std::string_view reason) {
  request.reject(reason.substr(0, max_reject_private_data));
}

std::shared_ptr<Mailbox> accept_first_to_speak(ServerEndpoint<Mailbox>& server, Timeout timeout,
                                               const std::function<void(Mailbox&)>& understand) {
  const Deadline deadline = timeout.deadline();
  std::deque<std::shared_ptr<Mailbox>> silent;
  while (Clock::now() < deadline) {
    if (auto client = silent.empty() ? server.accept(deadline) : server.try_accept()) {
      silent.push_back(std::move(client));
    } else {
      std::this_thread::sleep_for(silent_client_interval);
    }
    for (auto client = silent.begin(); client != silent.end();) {
      const Hearing hearing = hear(**client, understand);
      if (hearing == Hearing::understood) {
        return *client;
      }
      client = hearing == Hearing::dismissed ? silent.erase(client) : client + 1;
    }
    if (silent.size() > max_silent_clients) {
      silent.pop_front();
    }
  }
  throw Error(Errc::timed_out, "wait for the client", "it has not come back");
}

}  // namespace verbena::cli
