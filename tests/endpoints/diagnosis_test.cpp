// What an endpoint says when a wait brings nothing good.

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Diagnosing : public EndpointTest {
 protected:
  static void wait_a_moment(const Endpoint& endpoint) {
    endpoint.wait_for_completion(a_moment).throw_if_failed();
  }

  EndpointGroup<> group;
  Buffer inbox = group.allocate(8);
};
VERBENA_ON_EVERY_TARGET(Diagnosing);

TEST_P(Diagnosing, ATimeoutTellsWhatWasOutstanding) {
  const auto ends = connect_ends(group, {.set_up = receive_words(inbox, 1)});
  EXPECT_ERROR(wait_a_moment(*ends.client), Errc::timed_out, "nothing posted");
  EXPECT_ERROR(wait_a_moment(*ends.server), Errc::timed_out, "no message came");
  ASSERT_OK(ends.client->post_send(send({})));
  EXPECT_ERROR(wait_a_moment(*ends.client), Errc::timed_out, "signaled()");
}

TEST_P(Diagnosing, ATimeoutTellsOfAPeerWithNoReceive) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter does not count the sends that wait";
  }
  const auto ends = connect_ends(group);
  send_word(*ends.client, 1);
  ASSERT_TRUE(eventually([&] { return ends.client->counters().receiver_not_ready != 0; }));
  EXPECT_ERROR(wait_a_moment(*ends.client), Errc::timed_out, "no receive at the peer");
}

TEST_P(Diagnosing, AFlushTellsWhoEndedTheConnection) {
  const SetUpHandler set_up = receive_words(inbox, 1);
  const auto left = connect_ends(group, {.set_up = set_up}, {.set_up = set_up});
  left.client->disconnect();
  EXPECT_ERROR(next_receive(*left.client), CompletionStatus::flushed, "this side disconnected");
  EXPECT_ERROR(next_receive(*left.server), CompletionStatus::flushed, "the peer disconnected");

  const auto closed = connect_ends(group, {}, {.set_up = set_up});
  closed.client->close();
  EXPECT_ERROR(next_receive(*closed.client), CompletionStatus::flushed, "this side closed");
}

TEST_P(Diagnosing, TheFirstReasonForClosingIsKept) {
  const auto ends = connect_ends(group);
  ends.server->close_with_error(Error(Errc::protocol_error, "read a request", "it has no name"));
  ends.server->close_with_error(Error(Errc::timed_out, "something later"));
  EXPECT_TRUE(ends.server->is_closed());
  EXPECT_ERROR(throw ends.server->error().value(), Errc::protocol_error, "it has no name");
  EXPECT_TRUE(ends.client->wait_for_disconnect(patience));
}

TEST_P(Diagnosing, AHookMayWaitForACompletionButNotWithoutADeadline) {
  Gate done;
  const auto listener = listen(group);
  listener->accept_all([&](const std::shared_ptr<Endpoint>& endpoint) {
    EXPECT_EQ(endpoint->wait_for_completion(1ms).code(), Errc::timed_out);
    EXPECT_EQ(endpoint->wait_for_completion(forever).code(), Errc::invalid_state);
    done.open();
  });
  EndpointGroup clients;
  const auto client = dial(clients, listener->local_address());
  done.pass();
  group.close();
}

}  // namespace
}  // namespace verbena::test
