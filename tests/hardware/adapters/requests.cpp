// What drivers make of requests and completions.

#include "hardware/adapters/adapter_test.hpp"

namespace verbena::test {
namespace {

class Requests : public AdapterTest {};
VERBENA_ON_EVERY_TARGET(Requests);

TEST_P(Requests, APollLeavesFreedMemoryAlone) {
  REQUIRE_HABIT(scatter_to_completion);
  connect();
  const MemoryRegion source = client.pattern(8, 1);
  const MemoryRegion inbox = server.domain.allocate(mib);
  server.post(receive(inbox).with_id(1));
  client.run(send(source));
  ASSERT_TRUE(eventually([&] { return has_pattern(inbox.bytes().first(8), 1); }));
  inbox.deregister();
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

TEST_P(Requests, AnEmptyOneDoesNotBorrowTheElementOfTheNext) {
  REQUIRE_HABIT(first_element);
  connect();
  const MemoryRegion spared = server.memory(8);
  const MemoryRegion written = server.memory(8);
  client.post({write({}, spared.remote()), write(client.pattern(8, 1), written.remote())});
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(written.bytes(), 1));
  EXPECT_EQ(load_word(spared), 0U);
}

TEST_P(Requests, APreparedOneMovesNothingWhileItsCountIsZero) {
  REQUIRE_HABIT(first_element);
  connect();
  const MemoryRegion place = server.memory(8);
  PostSendMethod method = client.queue.prepare_post_send(write(client.pattern(8, 1), place.remote()));
  hand_over(client, server);  // After which a post takes its shortest path.
  method.work_request(0).set_element_count(0);
  EXPECT_EQ(method.work_request(0).sge(0).length(), 8U);
  ASSERT_OK(method.execute());
  hand_over(client, server);
  EXPECT_EQ(load_word(place), 0U);

  method.work_request(0).set_element_count(1);
  ASSERT_OK(method.execute());
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(place.bytes(), 1));
}

TEST_P(Requests, APreparedEmptyWriteHasAnElementToLookAt) {
  REQUIRE_HABIT(no_null_elements);
  connect();
  ASSERT_OK(client.queue.prepare_post_send(write({}, server.memory(8).remote()).signaled()).execute());
  EXPECT_EQ(client.next_send(), succeeded(0));
}

TEST_P(Requests, AnEmptyReadIsReported) {
  REQUIRE_HABIT(hidden_read);
  connect();
  hand_over(client, server);
  EXPECT_OK(client.id.close());  // On iWARP this confirms with such a read.
}

TEST_P(Requests, ASharedReceiveLosesItsEmptyElements) {
  REQUIRE_HABIT(huge_empty_element);
  REQUIRE_IWARP(false);
  const SharedReceiveQueue pool = connect_with_shared_receives();
  const MemoryRegion inbox = server.memory(8);
  ASSERT_OK(pool.post_receive(
      {receive({inbox.slice(0, 0), inbox.slice(0, 8)}).with_id(1), receive(inbox.slice(0, 0)).with_id(2)}));
  client.run(send(client.pattern(8, 1)));
  client.run(send({}));
  EXPECT_EQ(server.next_receive(), succeeded(1));
  EXPECT_EQ(server.next_receive(), succeeded(2));
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
}

TEST_P(Requests, OneAboveThePortsLimitIsRefused) {
  REQUIRE_HABIT(message_limit);
  connect();
  const MemoryRegion source = client.memory(8);
  const SendRequest request = send(Slice::raw(source.address(), (1024 * mib) + 1, source.local_key()));
  ASSERT_EQ(client.queue.post_send(request).code(), Errc::message_too_large);
  EXPECT_ERROR(client.queue.prepare_post_send(request), Errc::message_too_large, "1073741824");
  hand_over(client, server);
}

TEST_P(Requests, OnlyTheReceiverSeesImmediateData) {
  REQUIRE_HABIT(sender_immediate);
  connect();
  REQUIRE_CAPABILITY(immediate_data);
  server.post(receive());
  EXPECT_EQ(client.run(send({}).with_immediate(7)).immediate(), std::nullopt);
  EXPECT_EQ(server.next_receive().immediate(), 7U);
}

TEST_P(Requests, AFencedWriteWaitsForTheReadBeforeItThoughNobodyPolls) {
  REQUIRE_HABIT(unfenced_writes);
  connect();
  const MemoryRegion original = server.pattern(4 * kib, 1);
  const MemoryRegion copy = server.memory(4 * kib);
  const MemoryRegion flag = server.memory(8);
  const MemoryRegion between = client.memory(4 * kib);
  const MemoryRegion word = client.pattern(8, 2);
  PostSendMethod write_copy = client.queue.prepare_post_send(write(between, copy.remote()).fenced());
  hand_over(client, server);  // After which a post takes its shortest path.

  client.post(read(between, original.remote()));
  ASSERT_OK(write_copy.execute());
  client.post(write({word.slice(0, 3), word.slice(3, 5)}, flag.remote()).inlined().signaled().with_id(7));
  fill_pattern(word.bytes(), 3);  // Inline data is free once it is posted.
  ASSERT_TRUE(eventually([&] { return load_word(flag) != 0; }));
  EXPECT_EQ(client.next_send(), succeeded(7));
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  EXPECT_TRUE(has_pattern(flag.bytes(), 2));
}

TEST_P(Requests, WhatAFenceHoldsBackIsFlushedInOrder) {
  REQUIRE_HABIT(unfenced_writes);
  connect();
  const MemoryRegion place = server.memory(8);
  const MemoryRegion word = client.pattern(8, 1);
  RemoteBuffer stale = place.remote();
  ++stale.key;
  client.post({read(word, stale).with_id(1), write(word, place.remote()).fenced().with_id(2),
               write(word, place.remote()).with_id(3)});
  const WorkCompletion failure = client.next_send();
  EXPECT_EQ(failure.id(), 1U);
  EXPECT_EQ(failure.status(), CompletionStatus::remote_access_error);
  EXPECT_EQ(client.next_send(), flushed(2));
  EXPECT_EQ(client.next_send(), flushed(3));
  EXPECT_EQ(load_word(place), 0U);
}

TEST_P(Requests, EveryInlineElementIsSent) {
  REQUIRE_HABIT(one_inline_element);
  connect();
  const MemoryRegion source = client.pattern(24, 1);
  const std::array places{server.memory(24), server.memory(24)};
  const SliceList pieces{source.slice(0, 5), source.slice(5, 19)};
  server.post(receive(places[0]));
  client.post(send(pieces).inlined());
  ASSERT_OK(client.queue.prepare_post_send(write(pieces, places[1].remote()).inlined()).execute());
  EXPECT_EQ(server.next_receive().length(), 24U);
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(places[0].bytes(), 1));
  EXPECT_TRUE(has_pattern(places[1].bytes(), 1));
}

/// A read whose local key is bad, which every driver reports.
void expect_failed_read(const Side& side, const RemoteBuffer& source, const CompletionQueue& completions) {
  static std::uint64_t sink = 0;
  side.post(
      read(Slice::raw(reinterpret_cast<std::uintptr_t>(&sink), sizeof sink, 0x7fff00), source).signaled());
  const WorkCompletion failure = next_completion(completions);
  EXPECT_NE(failure.status(), CompletionStatus::flushed);
  EXPECT_FALSE(failure.is_success());
  EXPECT_EQ(failure.opcode(), Opcode::read);
}

TEST_P(Requests, AFailureIsNotTakenForAReceiveWithTheSameId) {
  REQUIRE_IWARP(false);
  connect();
  const CompletionQueue both(server.domain.device());
  connect({}, {.queue = {.send_completions = both, .receive_completions = both}});
  server.post(receive());
  expect_failed_read(server, client.memory(8).remote(), both);
  const WorkCompletion rest = next_completion(both);
  EXPECT_EQ(rest, flushed(0));
  EXPECT_TRUE(rest.is_receive());
}

TEST_P(Requests, AFailedSharedReceiveIsNotTakenForASendWithTheSameId) {
  REQUIRE_IWARP(false);
  const SharedReceiveQueue pool = connect_with_shared_receives(true);
  ASSERT_OK(pool.post_receive(receive(server.memory(1))));
  const MemoryRegion place = client.memory(8);
  server.post(write(server.pattern(8, 1), place.remote()));  // Unsignaled, so it stays on record.
  ASSERT_TRUE(eventually([&] { return has_pattern(place.bytes(), 1); }));
  client.post(send(place));
  const WorkCompletion failure = next_completion(server.queue.receive_completion_queue());
  EXPECT_FALSE(failure.is_success());
  EXPECT_TRUE(failure.is_receive());
  EXPECT_EQ(failure.id(), 0U);
}

}  // namespace
}  // namespace verbena::test
