#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "peer.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::cli {

/// An endpoint that exchanges short messages. The exchange itself must keep the number of unread ones within
/// `depth`, since not every device lets a send wait. For one thread.
///
/// When the connection ends, sending does nothing, and what had arrived can still be received. So a peer's
/// last words are never hidden by the disconnect that follows them.
class Mailbox : public Endpoint {
 public:
  static constexpr std::size_t message_size = 256;

  explicit Mailbox(std::uint32_t depth = 4) : depth_(depth) {}

  /// Limits each wait for the peer. At first there is no limit.
  void set_patience(Timeout patience) { patience_ = patience; }

  void send(std::span<const std::byte> message);
  /// Posts a one-sided request, in order with the messages.
  void post(const SendRequest& request);
  /// Waits until all that was sent and posted has completed. Throws if the connection ends first.
  void drain();

  /// Whether a message has arrived, or does within `timeout`. Throws once no more can.
  [[nodiscard]] bool has_mail(Timeout timeout);
  /// Takes the next message. Throws if none comes.
  [[nodiscard]] std::vector<std::byte> receive();
  /// receive() that posts no receive in its place, for a caller that is about to take over the queues.
  [[nodiscard]] std::vector<std::byte> receive_last();

  /// Throws why the connection ended. `symptom` is a failed completion's status, or the code of a failed
  /// wait.
  [[noreturn]] void throw_ended(std::error_code symptom);
  /// Throws Errc::timed_out.
  [[noreturn]] void throw_silent() const;

 protected:
  void on_set_up() override;

 private:
  void post_slot(std::uint64_t slot);
  bool take_completion(Timeout timeout);
  void wait_until_outstanding(std::uint32_t most);

  std::uint32_t depth_;
  Timeout patience_ = forever;
  Buffer slots_;  // `depth_` for receives, and then as many for sends.
  std::deque<WorkCompletion> arrived_;
  std::uint64_t sent_ = 0;
  std::uint32_t outstanding_ = 0;
  std::error_code end_;
};

/// Connects. If the listener rejects the request with a reason, the error gives it.
void connect_with_greeting(Endpoint& endpoint, const Address& address, Deadline deadline,
                           const ConnectOptions& options);

/// A new endpoint of `group`, connected by the rules of retry_while_refused().
template <typename E>
std::shared_ptr<E> connect_patiently(EndpointGroup<E>& group, const Address& address,
                                     const ConnectOptions& options) {
  std::shared_ptr<E> endpoint;
  retry_while_refused(address, [&](Deadline deadline) {
    endpoint = group.create_endpoint();
    connect_with_greeting(*endpoint, address, deadline, options);
  });
  return endpoint;
}

/// Turns `request` down with as much of `reason` as fits.
void reject_with_reason(ConnectRequest& request, std::string_view reason);

/// Accepts connections until one sends a first message that `understand` takes without throwing, and returns
/// that one. Those that are silent, end or send nonsense hold up nobody. Throws Errc::timed_out.
std::shared_ptr<Mailbox> accept_first_to_speak(ServerEndpoint<Mailbox>& server, Timeout timeout,
                                               const std::function<void(Mailbox&)>& understand);

}  // namespace verbena::cli
