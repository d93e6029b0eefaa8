#include "conformance/allocation/allocation_counter.hpp"
#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class EndpointDataPath : public EndpointTest {
 protected:
  /// The first rounds may still grow the device's queues and buffers.
  static void expect_no_allocation(const std::function<void()>& round) {
    const auto rounds = [&] {
      for (int count = 0; count < 100; ++count) {
        round();
      }
    };
    rounds();
    EXPECT_EQ(allocations_in(rounds), 0U);
  }
};
VERBENA_ON_EVERY_TARGET(EndpointDataPath);

TEST_P(EndpointDataPath, PostingPollingAndWaitingAllocateNothing) {
  for (const bool threadless : {false, true}) {
    EndpointGroup group({.threadless = threadless});
    const Buffer inbox = group.allocate(8);
    const auto ends = connect_ends(group);
    expect_no_allocation([&] {
      ends.server->post_receive(receive_word(inbox, 0)).throw_if_failed();
      send_word(*ends.client, 1);
      next_receive(*ends.server);
      WorkCompletion completion = ends.client->wait_for_completion(patience).throw_if_failed();
      EXPECT_EQ(ends.client->poll({&completion, 1}).throw_if_failed(), 0U);
      EXPECT_TRUE(ends.client->wait_for_completion(0s).code() == Errc::timed_out);
    });
  }
}

TEST_P(EndpointDataPath, DeliveringToAnActiveEndpointAllocatesNothing) {
  ActiveEndpointGroup<EchoEndpoint> servers({.group = {.threadless = true}});
  EndpointGroup clients;
  const auto listener = listen(servers);
  const auto client = clients.create_endpoint();
  client->start_connect(listener->local_address(), patience, on_target());
  const auto server = listener->accept(patience);
  ASSERT_TRUE(client->finish_connect(patience));
  const Buffer inbox = clients.allocate(8);
  const Deadline deadline = Clock::now() + patience;
  expect_no_allocation([&] {
    client->post_receive(receive_word(inbox, 0)).throw_if_failed();
    send_word(*client, 1);
    for (WorkCompletion completion; !completion.is_receive(); servers.progress()) {
      ASSERT_TRUE(client->poll({&completion, 1}) && Clock::now() < deadline);
    }
  });
}

}  // namespace
}  // namespace verbena::test
