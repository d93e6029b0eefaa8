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

TEST_P(Diagnosing, ATimeoutDoesNotBlameASendThatFoundItsReceiveInTheEnd) {
  const auto ends = connect_ends(group);
  ASSERT_OK(ends.client->post_send(send({}).signaled()));
  ASSERT_TRUE(!target().is_software() ||
              eventually([&] { return ends.client->counters().receiver_not_ready != 0; }));
  ASSERT_OK(ends.server->post_receive({receive(), receive()}));
  ends.client->wait_for_completion(patience).throw_if_failed();
  ASSERT_OK(ends.client->post_receive(receive()));
  ASSERT_OK(ends.client->post_send(send({})));
  EXPECT_ERROR(wait_a_moment(*ends.client), Errc::timed_out, "and no message came");
}

TEST_P(Diagnosing, CountersShowWhatASideServedAndHowLongARequestHasWaited) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter tells neither";
  }
  const auto ends = connect_ends(group);
  std::uint64_t word = 0;
  const Buffer offered =
      group.register_memory(std::as_bytes(std::span(&word, 1)), {.access = Access::remote_read});
  ASSERT_OK(ends.client->post_send(read(inbox, ends.server->remote(offered)).signaled()));
  ends.client->wait_for_completion(patience).throw_if_failed();
  EXPECT_EQ(ends.server->counters().requests_served, 1U);

  ASSERT_OK(ends.client->post_send(send({}).signaled()));
  EXPECT_TRUE(eventually([&] { return ends.client->counters().oldest_request_age >= a_moment; }));
  ASSERT_OK(ends.server->post_receive(receive()));
  ends.client->wait_for_completion(patience).throw_if_failed();
  EXPECT_EQ(ends.client->counters().oldest_request_age.count(), 0);
}

TEST_P(Diagnosing, AGroupListsItsEndpointsAndEachPrintsAsALine) {
  const auto ends = connect_ends(group);
  const auto unused = group.create_endpoint();
  EXPECT_EQ(group.endpoints(), std::vector({ends.client, ends.server, unused}));
  EXPECT_EQ(to_string(*unused), "created");
  EXPECT_TRUE(to_string(*ends.client)
                  .starts_with(ends.client->remote_address().to_string() + ' ' +
                               std::string(to_string(ends.client->transport())) + " connected sends=0 "))
      << *ends.client;

  ends.client->close_with_error(Error(Errc::protocol_error, "parse a request"));
  EXPECT_NE(to_string(*ends.client).find("error: "), std::string::npos) << *ends.client;
  EXPECT_EQ(std::ranges::count(group.endpoints(), ends.client), 0);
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
