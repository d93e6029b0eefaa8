// The workload of endpoints. Each step is a send. The client also writes each step's bytes to the server's
// memory, and reads them back.

#include <algorithm>
#include <deque>
#include <memory>

#include "verbena/endpoints/endpoint_group.hpp"
#include "workloads/workload.hpp"

namespace verbena::test {
namespace {

/// Follows every request of one endpoint to its end.
class Requests {
 public:
  explicit Requests(EndpointGroupBase& group)
      : outbox_(group.allocate(all_steps * longest_step)),
        inbox_(group.allocate(all_steps * longest_step)),
        scratch_(group.allocate(all_steps * longest_step, {.access = Access::all})) {}

  /// Posts a receive for each step that is to come, and offers the scratch memory.
  void set_up(Endpoint& endpoint, std::size_t steps) {
    for (std::size_t step = 0; step < steps; ++step) {
      endpoint.post_receive(receive(part(inbox_, step)).with_id(step)).throw_if_failed();
      receives_.push_back(step);
    }
    endpoint.set_private_data(endpoint.remote(scratch_).encode());
  }

  Account as_client(Endpoint& endpoint) {
    const PrivateData offer = endpoint.peer_private_data();
    const RemoteBuffer far = RemoteBuffer::decode(offer.bytes());
    for (std::size_t step = 0; step < all_steps && !account_.has_failed; ++step) {
      const RemoteBuffer place = far.slice(step * longest_step, size_of_step(step));
      post(endpoint, write(filled(step), place).with_id(step));
      post(endpoint, read(part(scratch_, step), place).with_id(step));
      post(endpoint, send(part(outbox_, step)).with_id(step));
      while (step < echoed_steps && account_.received <= step && take_one(endpoint)) {
      }
    }
    while (!sends_.empty() && take_one(endpoint)) {
    }
    return close(endpoint);
  }

  Account as_server(Endpoint& endpoint) {
    while (take_one(endpoint)) {
      if (const std::size_t step = account_.attempted;
          step < std::min(account_.received, echoed_steps) && !account_.has_failed) {
        post(endpoint, send(filled(step)).with_id(step));
      }
    }
    return close(endpoint);
  }

 private:
  static Slice part(const Buffer& buffer, std::size_t step) {
    return buffer.slice(step * longest_step, size_of_step(step));
  }
  static std::span<std::byte> bytes_of(const Buffer& buffer, std::size_t step) {
    return buffer.bytes().subspan(step * longest_step, size_of_step(step));
  }
  [[nodiscard]] Slice filled(std::size_t step) const {
    std::ranges::copy(bytes_of_step(step), bytes_of(outbox_, step).begin());
    return part(outbox_, step);
  }

  void post(const Endpoint& endpoint, const SendRequest& request) {
    if (account_.has_failed || !endpoint.post_send(request.signaled())) {
      account_.has_failed = true;
      return;
    }
    sends_.push_back(request);
    account_.accepted = account_.attempted += request.opcode == Opcode::send ? 1 : 0;
  }

  /// Returns false once the connection has ended, and no completion is left.
  bool take_one(const Endpoint& endpoint) {
    const CompletionResult result = endpoint.wait_for_completion(patience);
    if (!result.has_completion()) {
      EXPECT_TRUE(result.code() != Errc::timed_out || endpoint.error()) << "a wait ran out";
      return false;
    }
    result.completion().is_receive() ? note_receive(result.completion()) : note_send(result.completion());
    return true;
  }

  void note_receive(const WorkCompletion& completion) {
    ASSERT_FALSE(receives_.empty());
    const std::size_t step = receives_.front();
    receives_.pop_front();
    ASSERT_EQ(completion.id(), step);
    if (completion.is_success()) {
      EXPECT_EQ(account_.received++, step) << "a success after a failure";
      EXPECT_EQ(completion.length(), size_of_step(step));
      EXPECT_TRUE(same_bytes(bytes_of(inbox_, step), bytes_of_step(step)));
    }
    account_.has_failed |= !completion.is_success();
  }

  void note_send(const WorkCompletion& completion) {
    ASSERT_FALSE(sends_.empty());
    const SendRequest request = sends_.front();
    sends_.pop_front();
    ASSERT_EQ(completion.id(), request.id);
    if (!completion.is_success()) {
      account_.has_failed = true;
    } else if (request.opcode == Opcode::send) {
      EXPECT_EQ(account_.confirmed++, request.id) << "a success after a failure";
    } else if (request.opcode == Opcode::read) {
      EXPECT_TRUE(same_bytes(bytes_of(scratch_, request.id), bytes_of_step(request.id)));
    }
  }

  Account close(Endpoint& endpoint) {
    account_.has_failed |= !endpoint.close();
    while (take_one(endpoint)) {
    }
    EXPECT_EQ(sends_.size(), 0U) << "requests were never reported";
    EXPECT_EQ(receives_.size(), 0U) << "receives were never reported";
    return account_;
  }

  Buffer outbox_;
  Buffer inbox_;
  Buffer scratch_;
  std::deque<SendRequest> sends_;
  std::deque<std::size_t> receives_;
  Account account_;
};

std::optional<Account> serve_requests(const Target& target, const Stage& stage) {
  EndpointGroup group({.transports = target.server});
  const auto requests = std::make_shared<Requests>(group);
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address(),
                 {.set_up = [requests](Endpoint& endpoint) { requests->set_up(endpoint, all_steps); }});
  stage.open(listener->local_address().port());
  const auto endpoint = stage.await_client([&] { return listener->try_accept(); });
  return endpoint ? std::optional(requests->as_server(*endpoint)) : std::nullopt;
}

Account make_requests(const Target& target, std::uint16_t port) {
  EndpointGroup group({.transports = target.client});
  const auto requests = std::make_shared<Requests>(group);
  const auto endpoint = group.create_endpoint();
  endpoint->connect(target.address(port), patience,
                    {.set_up = [requests](Endpoint& own) { requests->set_up(own, echoed_steps); }});
  return requests->as_client(*endpoint);
}

}  // namespace

const Workload endpoint_workload{.serve = serve_requests, .use = make_requests};

}  // namespace verbena::test
