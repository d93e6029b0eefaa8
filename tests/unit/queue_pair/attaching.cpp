// A queue pair stands on its own: links come and go, and no Connection is involved.

#include "unit/queue_pair/lone_end.hpp"

namespace verbena::test {
namespace {

void expect_transfer(const LoneEnd& from, const LoneEnd& to, std::size_t index, std::uint64_t value) {
  EXPECT_EQ(next_completion(to.receives), succeeded(index));
  EXPECT_EQ(load_word(to.memory, 8 * index), value);
  EXPECT_EQ(next_completion(from.sends), succeeded(value));
}

TEST(Attaching, WorkThatWasPostedWithoutALinkRunsOnceThereIsOne) {
  const LoneEnd one;
  const LoneEnd other;
  other.receive_word(0);
  one.send_word(41);
  EXPECT_TRUE(stays_empty(one.sends));
  join(one, other);
  expect_transfer(one, other, 0, 41);
}

TEST(Attaching, AQueuePairGoesOnWithAnotherPeer) {
  const LoneEnd hub;
  for (std::size_t index = 0; index < 3; ++index) {
    hub.receive_word(index);
  }
  for (std::size_t index = 0; index < 3; ++index) {
    const LoneEnd peer;
    join(hub, peer);
    peer.send_word(10 + index);
    expect_transfer(peer, hub, index, 10 + index);
    peer.receive_word(0);
    hub.send_word(20 + index);
    expect_transfer(hub, peer, 0, 20 + index);
    hub.core->detach();
    EXPECT_TRUE(peer.loses_link());
    EXPECT_EQ(hub.queue.state(), QueuePairState::ready);
    EXPECT_EQ(peer.queue.state(), QueuePairState::ready);
  }
}

TEST(Attaching, WhatALostLinkMeansIsTheAttachersChoice) {
  for (const auto on_loss : {LoneEnd::OnLoss::flush, LoneEnd::OnLoss::stay_ready}) {
    const LoneEnd survivor;
    survivor.receive_word(0);
    join(survivor, LoneEnd(), on_loss);
    ASSERT_TRUE(survivor.loses_link());
    if (on_loss == LoneEnd::OnLoss::flush) {
      EXPECT_EQ(next_completion(survivor.receives), flushed(0));
    } else {
      EXPECT_TRUE(stays_empty(survivor.receives));
    }
  }
}

TEST(Attaching, ARequestInFlightDoesNotSurviveItsLink) {
  const LoneEnd one;
  const LoneEnd other;
  join(one, other);
  one.send_word(1);  // It waits for a receive.
  one.core->detach();
  EXPECT_EQ(next_completion(one.sends), failed(1, CompletionStatus::retry_exceeded));
}

TEST(Attaching, AnUnsignaledRequestThatWasLostFailsTheNextLink) {
  const LoneEnd one;
  const LoneEnd first;
  const LoneEnd second;
  join(one, first);
  ASSERT_OK(one.queue.post_send(send(one.word(0)).with_id(7)));
  one.core->detach();
  join(one, second);
  EXPECT_EQ(next_completion(one.sends), failed(7, CompletionStatus::retry_exceeded));
}

void lose_a_link_that_the_peer_never_took(const LoneEnd& end) {
  auto [client, server] = make_line();
  end.attach(std::move(client), LoneEnd::OnLoss::stay_ready);
  server = {};
  EXPECT_TRUE(end.loses_link());
}

TEST(Attaching, ARequestWaitsForTheNextLinkIfThePeerHasLeftThisOne) {
  const LoneEnd one;
  const LoneEnd other;
  other.receive_word(0);
  one.send_word(41);
  lose_a_link_that_the_peer_never_took(one);
  join(one, other);
  expect_transfer(one, other, 0, 41);
}

TEST(Attaching, LinksThatTakeNothingDoNotPutOffTheLinkTimeout) {
  const LoneEnd one;
  one.core->start(
      {.capabilities = software::shm::capabilities, .link_timeout = std::chrono::milliseconds(200)});
  one.send_word(1);
  const Deadline deadline = Timeout(patience).deadline();
  while (one.queue.state() == QueuePairState::ready && Clock::now() < deadline) {
    lose_a_link_that_the_peer_never_took(one);
  }
  ASSERT_EQ(one.queue.state(), QueuePairState::error);
  EXPECT_EQ(next_completion(one.sends), failed(1, CompletionStatus::retry_exceeded));
}

TEST(Attaching, AQueuePairCanBeItsOwnPeer) {
  const LoneEnd self;
  self.attach_to_itself();
  self.receive_word(0);
  self.send_word(5);
  expect_transfer(self, self, 0, 5);

  const RemoteBuffer own = self.memory.remote();
  ASSERT_OK(self.queue.post_send(read(self.word(1), own.slice(0, 8)).with_id(1).signaled()));
  EXPECT_EQ(next_completion(self.sends, WaitMode::sleep), succeeded(1));
  EXPECT_EQ(load_word(self.memory, 8), 5U);

  ASSERT_OK(self.queue.post_send(
      write(self.word(1), {.address = own.address, .key = own.key + 1, .length = 8}).with_id(2)));
  EXPECT_EQ(next_completion(self.sends), failed(2, CompletionStatus::remote_access_error));
}

TEST(Attaching, ASecondLinkAndOneAfterCloseAreRefused) {
  const LoneEnd one;
  one.attach_to_itself();
  EXPECT_ERROR(one.attach_to_itself(), Errc::invalid_state, "attach");
  EXPECT_EQ(one.close(), Errc::none);
  EXPECT_ERROR(one.attach_to_itself(), Errc::closed, "attach");
}

// A segment keeps its first pages if its link said little, and those hold 64 frames.
TEST(UsedSegments, BringTheNextLinkNothingOfTheLast) {
  std::uint64_t word = 0;
  for (const int count : {3, 1, 63, 2, 64, 65, 200, 70, 1}) {
    const LoneEnd one;
    const LoneEnd other;
    join(one, other);
    for (int sent = 0; sent < count; ++sent) {
      for (const auto& [from, to] : {std::pair(&one, &other), std::pair(&other, &one)}) {
        to->receive_word(0);
        ASSERT_TRUE(drain(to->receives).empty());
        from->send_word(++word);
        ASSERT_EQ(next_completion(to->receives), succeeded(0));
        ASSERT_EQ(load_word(to->memory), word);
        ASSERT_EQ(next_completion(from->sends), succeeded(word));
      }
    }
    EXPECT_EQ(one.close(), Errc::none);
    EXPECT_EQ(other.close(), Errc::none);
  }
}

}  // namespace
}  // namespace verbena::test
