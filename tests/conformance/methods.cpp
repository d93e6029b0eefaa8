// Stateful methods: prepared once, edited in place, executed many times.

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

static_assert(StatefulMethod<PostSendMethod> && StatefulMethod<PostReceiveMethod> &&
              StatefulMethod<PollCqMethod> && StatefulMethod<RequestNotifyCqMethod> &&
              StatefulMethod<RegisterMemoryMethod> && StatefulMethod<DeregisterMemoryMethod>);

template <StatefulMethod Method>
void expect_freed(Method& method) {
  EXPECT_FALSE(method.is_valid());
  EXPECT_EQ(method.execute().code(), Errc::freed);
  EXPECT_FALSE(method.is_success());
}

template <StatefulMethod Method>
void expect_common_life(Method method) {
  EXPECT_TRUE(method.is_valid());
  EXPECT_FALSE(method.is_success());
  Method moved = std::move(method);
  expect_freed(method);  // NOLINT(bugprone-use-after-move): its state is specified.
  EXPECT_OK(moved.execute());
  EXPECT_TRUE(moved.is_success());
  moved.free();
  moved.free();
  expect_freed(moved);
  Method unprepared;
  expect_freed(unprepared);
}

class Methods : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      connect({.queue = {.sizes = {.sends = 16}}});
      local = client.pattern(4096, 1);
      remote = server.memory(4096);
    }
  }

  // Writes of one byte each, signaled, whose ids are their offsets.
  PostSendMethod prepare_byte_writes(std::size_t count) {
    std::vector<SendRequest> chain;
    chain.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
      chain.push_back(
          write(local.slice(index, 1), remote.remote().slice(index, 1)).with_id(index).signaled());
    }
    return client.queue.prepare_post_send(chain);
  }

  MemoryRegion local;
  MemoryRegion remote;
};
VERBENA_ON_EVERY_TARGET(Methods);

TEST_P(Methods, AllShareOneLifeCycle) {
  std::array<std::byte, 8> memory{};
  expect_common_life(prepare_byte_writes(1));
  expect_common_life(client.queue.prepare_post_receive(receive()));
  expect_common_life(client.receives.prepare_poll(1));
  expect_common_life(client.receives.prepare_request_notify());
  expect_common_life(client.domain.prepare_register_memory(memory));
  expect_common_life(client.domain.prepare_deregister_memory(client.memory(8)));
  EXPECT_EQ(client.next_send(), succeeded(0)) << "what was posted goes on after free()";
}

TEST_P(Methods, EditorsStartOutWithWhatWasPrepared) {
  PostSendMethod method = client.queue.prepare_post_send(
      write({local.slice(1, 2), local.slice(10, 20)}, remote.remote().slice(7, 22))
          .with_id(9)
          .signaled()
          .fenced());
  const StatefulWorkRequest request = method.work_request(0);
  EXPECT_EQ(method.size(), 1U);
  EXPECT_EQ(request.id(), 9U);
  EXPECT_EQ(request.flags(), SendFlags::signaled | SendFlags::fenced);
  EXPECT_EQ(request.element_count(), 2U);
  EXPECT_EQ(request.sge(1).address(), local.address() + 10);
  EXPECT_EQ(request.sge(1).length(), 20U);
  EXPECT_EQ(request.sge(1).local_key(), local.local_key());
  EXPECT_EQ(request.rdma().remote_address(), remote.address() + 7);
  EXPECT_EQ(request.rdma().remote_key(), remote.remote_key());
}

TEST_P(Methods, EditorsRefuseWhatWasNotPrepared) {
  PostSendMethod method = prepare_byte_writes(2);
  EXPECT_THROW(static_cast<void>(method.work_request(2)), std::out_of_range);
  EXPECT_THROW(static_cast<void>(method.work_request(0).sge(1)), std::out_of_range);
  EXPECT_THROW(method.work_request(0).set_element_count(2), std::out_of_range);
  EXPECT_ERROR(method.work_request(0).set_immediate(1), Errc::invalid_argument);
  EXPECT_ERROR(method.work_request(0).atomic(), Errc::invalid_argument);
  method.free();
  EXPECT_THROW(static_cast<void>(method.work_request(0)), std::out_of_range);
  EXPECT_ERROR(client.queue.prepare_post_send(std::vector<SendRequest>()), Errc::invalid_argument);
}

TEST_P(Methods, EachRunTakesTheEditsMadeBeforeItAndNoLaterOnes) {
  PostSendMethod method = prepare_byte_writes(1);
  const StatefulWorkRequest request = method.work_request(0);
  request.sge(0).set_length(512);
  request.rdma().set(remote.remote());
  const MemoryRegion scratch = client.memory(8);
  client.post(read(scratch, server.memory(8).remote()));
  request.set_flags(SendFlags::signaled | SendFlags::fenced);  // So that runs wait while the editing goes on.
  for (std::uint64_t block = 0; block < 8; ++block) {
    request.set_id(block);
    request.sge(0).set_address(local.address() + block * 512);
    request.rdma().set_remote_address(remote.address() + block * 512);
    ASSERT_OK(method.execute());
  }
  method.free();
  for (std::uint64_t block = 0; block < 8; ++block) {
    EXPECT_EQ(client.next_send(), succeeded(block));
  }
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(remote.bytes(), 1));
}

TEST_P(Methods, KeysCanBeChangedToOtherRegions) {
  PostSendMethod method = prepare_byte_writes(2);
  const MemoryRegion source = client.pattern(100, 2);
  const std::array places{server.memory(100), server.memory(100)};
  method.work_request(0).sge(0).set(source.slice());
  method.work_request(0).rdma().set(places[0].remote());
  const StatefulWorkRequest second = method.work_request(1);
  second.sge(0).set_address(source.address());
  second.sge(0).set_length(100);
  second.sge(0).set_local_key(source.local_key());
  second.rdma().set_remote_address(places[1].address());
  second.rdma().set_remote_key(places[1].remote_key());
  ASSERT_OK(method.execute());
  EXPECT_EQ(client.next_send(), succeeded(0));
  EXPECT_EQ(client.next_send(), succeeded(1));
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(places[0].bytes(), 2));
  EXPECT_TRUE(has_pattern(places[1].bytes(), 2));
  EXPECT_TRUE(is_zero(remote.bytes()));
}

TEST_P(Methods, FlagsAndElementCountsCanBeChanged) {
  PostSendMethod post = client.queue.prepare_post_send(send({local.slice(0, 10), local.slice(10, 20)}));
  PostReceiveMethod repost =
      server.queue.prepare_post_receive(receive({remote.slice(0, 15), remote.slice(15, 15)}));
  for (const auto& [count, length] : {std::pair(1U, 10U), {0U, 0U}, {2U, 30U}}) {
    repost.work_request(0).set_id(count);
    repost.work_request(0).set_element_count(count);
    post.work_request(0).set_id(count);
    post.work_request(0).set_element_count(count);
    post.work_request(0).set_flags(count == 2 ? SendFlags::signaled | SendFlags::inlined : SendFlags::none);
    ASSERT_OK(repost.execute());
    ASSERT_OK(post.execute());
    const WorkCompletion received = server.next_receive();
    EXPECT_EQ(received, succeeded(count));
    EXPECT_EQ(received.length(), length);
  }
  EXPECT_EQ(client.next_send(), succeeded(2));
  EXPECT_TRUE(has_pattern(remote.bytes().first(30), 1));
}

TEST_P(Methods, AnEditThatBreaksALimitIsRefusedWhenExecuted) {
  PostSendMethod method = prepare_byte_writes(2);
  method.work_request(1).set_flags(SendFlags::inlined);
  method.work_request(1).rdma().set(remote.remote());
  method.work_request(1).sge(0).set_length(client.queue.limits().inline_bytes + 1);
  const PostResult result = method.execute();
  EXPECT_EQ(result.code(), Errc::inline_too_large);
  EXPECT_EQ(result.accepted(), 1U);
}

TEST_P(Methods, NoEditorMakesAWriteOverrunItsRemoteBuffer) {
  const RemoteBuffer slot = remote.remote().slice(0, 16);
  const std::vector<std::function<void(const StatefulWorkRequest&)>> edits{
      [&](const auto& request) { request.sge(0).set_length(17); },
      [&](const auto& request) { request.sge(0).set(local.slice(0, 17)); },
      [&](const auto& request) { request.rdma().set(slot.slice(0, 15)); },
      [&](const auto& request) { request.rdma().set(slot.slice(0, 0)); },
      [&](const auto& request) { request.rdma().set_remote_address(slot.address + 1); },
      [&](const auto& request) {
        request.rdma().set_remote_address(slot.address + 100);
        request.sge(0).set_length(17);
        request.rdma().set_remote_address(slot.address);
      },
      [&](const auto& request) {
        request.rdma().set_remote_key(slot.key + 1);
        request.sge(0).set_length(17);
        request.rdma().set_remote_key(slot.key);
      },
      [&](const auto& request) {
        request.set_element_count(0);
        request.sge(0).set_length(17);
        request.set_element_count(1);
      }};
  hand_over(client, server);  // After which a post takes its shortest path.
  for (const auto& edit : edits) {
    for (const SendRequest& request : {write(local.slice(0, 16), slot), read(local.slice(0, 16), slot)}) {
      PostSendMethod method = client.queue.prepare_post_send(request);
      edit(method.work_request(0));
      EXPECT_EQ(method.execute().code(), Errc::invalid_argument) << "edit " << &edit - edits.data();
    }
  }
  hand_over(client, server);
  EXPECT_TRUE(is_zero(remote.bytes()));
}

TEST_P(Methods, AChainIsPostedUpToTheRequestThatOverruns) {
  const RemoteBuffer all = remote.remote();
  PostSendMethod method =
      client.queue.prepare_post_send({write(local.slice(0, 8), all.slice(0, 8)),
                                      write({local.slice(8, 4), local.slice(12, 4)}, all.slice(8, 8))});
  method.work_request(1).sge(1).set_length(5);
  const PostResult result = method.execute();
  EXPECT_EQ(result.code(), Errc::invalid_argument);
  EXPECT_EQ(result.accepted(), 1U);
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(remote.bytes().first(8), 1));
  EXPECT_TRUE(is_zero(remote.bytes().subspan(8)));

  method.work_request(1).rdma().set(all.slice(8, 9));
  ASSERT_OK(method.execute());
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(remote.bytes().first(17), 1));
}

TEST_P(Methods, AnEditedAtomicNeedsAWholeWord) {
  REQUIRE_CAPABILITY(atomics);
  PostSendMethod method = client.queue.prepare_post_send(fetch_add(local.slice(0, 8), remote.remote(), 1));
  method.work_request(0).rdma().set(remote.remote().slice(0, 4));
  EXPECT_EQ(method.execute().code(), Errc::invalid_argument);
}

TEST_P(Methods, AnElementCannotBeEditedPastTheLongestMessage) {
  PostSendMethod post = client.queue.prepare_post_send(send(local));
  PostReceiveMethod repost = server.queue.prepare_post_receive(receive(remote));
  hand_over(client, server);
  post.work_request(0).sge(0).set_length(client.queue.limits().message_size + 1);
  repost.work_request(0).sge(0).set_length(UINT32_MAX);
  EXPECT_EQ(post.execute().code(), Errc::message_too_large);
  EXPECT_EQ(repost.execute().code(), Errc::message_too_large);
}

TEST_P(Methods, AnEditedRequestGoesInlineOnlyWithinTheGrantedSize) {
  PostSendMethod method = client.queue.prepare_post_send(write(local.slice(0, 8), remote.remote()).inlined());
  hand_over(client, server);
  method.work_request(0).sge(0).set_length(client.queue.limits().inline_bytes + 1);
  EXPECT_EQ(method.execute().code(), Errc::inline_too_large);
}

TEST_P(Methods, TheImmediateCanBeChanged) {
  REQUIRE_CAPABILITY(immediate_data);
  PostSendMethod method = client.queue.prepare_post_send(send({}).with_immediate(0x0102'0304));
  EXPECT_EQ(method.work_request(0).immediate(), 0x0102'0304U);
  method.work_request(0).set_immediate(0x0a0b'0c0d);
  server.post(receive());
  ASSERT_OK(method.execute());
  EXPECT_EQ(server.next_receive().immediate(), 0x0a0b'0c0dU);
}

TEST_P(Methods, AtomicOperandsAndTargetsCanBeChanged) {
  REQUIRE_CAPABILITY(atomics);
  PostSendMethod method =
      client.queue.prepare_post_send({fetch_add(local.slice(0, 8), remote.remote(), 1),
                                      compare_swap(local.slice(8, 8), remote.remote(), 2, 3).signaled()});
  const StatefulAtomic add = method.work_request(0).atomic();
  const StatefulAtomic swap = method.work_request(1).atomic();
  EXPECT_EQ(std::tuple(add.addend(), swap.expected(), swap.desired()), std::tuple(1U, 2U, 3U));
  const MemoryRegion word = server.memory(8);
  method.work_request(0).rdma().set(word.remote());
  method.work_request(1).rdma().set(word.remote());
  add.set_addend(40);
  swap.set_expected(40);
  swap.set_desired(99);
  ASSERT_OK(method.execute());
  EXPECT_EQ(client.next_send(), succeeded(0));
  hand_over(client, server);
  EXPECT_EQ(load_word(local, 8), 40U);
  EXPECT_EQ(load_word(word), 99U);
}

TEST_P(Methods, PartOfAChainCanBePosted) {
  PostSendMethod method = prepare_byte_writes(5);
  EXPECT_EQ(method.execute(1, 2).accepted(), 2U);
  EXPECT_EQ(method.execute(4, 1).accepted(), 1U);
  EXPECT_OK(method.execute(5, 0));
  EXPECT_EQ(method.execute(4, 2).code(), Errc::invalid_argument);
  EXPECT_EQ(method.execute(1, ~std::size_t{0}).code(), Errc::invalid_argument);
  EXPECT_FALSE(method.is_success());
  EXPECT_EQ(method.execute().accepted(), 5U);
  for (const std::uint64_t id : {1U, 2U, 4U, 0U, 1U, 2U, 3U, 4U}) {
    EXPECT_EQ(client.next_send(), succeeded(id));
  }
}

TEST_P(Methods, TheRestOfARefusedChainCanFollow) {
  const std::size_t slots = client.queue.limits().sends;
  PostSendMethod method = prepare_byte_writes(slots + 5);
  const PostResult result = method.execute();
  EXPECT_EQ(result.code(), Errc::queue_full);
  ASSERT_EQ(result.accepted(), slots);
  EXPECT_FALSE(method.is_success());
  EXPECT_TRUE(method.is_valid());
  for (std::uint64_t id = 0; id < method.size(); ++id) {
    if (id == 5) {
      ASSERT_OK(method.execute(slots, 5));
    }
    ASSERT_EQ(client.next_send(), succeeded(id));
  }
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(remote.bytes().first(method.size()), 1));
}

TEST_P(Methods, CanBePreparedBeforeConnecting) {
  const Listener listener(target());
  Side early = Side::resolve(target(), target().address(listener.port()));
  PostSendMethod method = early.queue.prepare_post_send(send({}).signaled());
  EXPECT_EQ(method.execute().code(), Errc::not_connected);
  early.id.connect(patience);
  const Side accepted = listener.accept();
  accepted.post(receive());
  early.await(EventType::established);
  ASSERT_OK(method.execute());
  EXPECT_EQ(accepted.next_receive(), succeeded(0));
}

TEST_P(Methods, FailOnceTheirQueuePairIsClosedOrGone) {
  PostSendMethod post = prepare_byte_writes(1);
  PostReceiveMethod repost = client.queue.prepare_post_receive(receive().with_id(1));
  PollCqMethod poll = client.receives.prepare_poll(4);
  ASSERT_OK(repost.execute());
  client.id.close();
  EXPECT_ERROR(prepare_byte_writes(1), Errc::closed);
  client = {};
  EXPECT_FALSE(post.is_valid() || repost.is_valid());
  EXPECT_EQ(post.execute().code(), Errc::closed);
  EXPECT_EQ(repost.execute().code(), Errc::closed);
  ASSERT_EQ(poll.execute().count(), 1U);
  EXPECT_EQ(poll.completions()[0], flushed(1));
}

TEST_P(Methods, APollKeepsWhatItsLatestRunFound) {
  PollCqMethod poll = client.sends.prepare_poll(2);
  ASSERT_OK(prepare_byte_writes(5).execute());
  std::uint64_t next = 0;
  EXPECT_TRUE(eventually([&] {
    EXPECT_LE(poll.execute().throw_if_failed(), 2U);
    for (const WorkCompletion& completion : poll.completions()) {
      EXPECT_EQ(completion, succeeded(next++));
    }
    return next == 5;
  }));
  EXPECT_EQ(poll.execute().count(), 0U);
  EXPECT_TRUE(poll.is_success() && poll.completions().empty());
}

TEST_P(Methods, ANotificationRequestArmsOnEachRun) {
  RequestNotifyCqMethod arm = server.receives.prepare_request_notify(Notify::solicited);
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(arm.execute());
    server.post({receive(), receive()});
    client.post(send({}));
    EXPECT_FALSE(server.channel.get_event(a_moment));
    client.post(send({}).solicited());
    EXPECT_EQ(server.channel.get_event(patience), server.receives);
  }
  server.receives.close();
  EXPECT_FALSE(arm.is_valid());
  EXPECT_EQ(arm.execute().code(), Errc::closed);
}

TEST_P(Methods, MemoryCanBeRegisteredAndDeregisteredOverAndOver) {
  std::array<std::vector<std::byte>, 2> memories{std::vector<std::byte>(100), std::vector<std::byte>(200)};
  RegisterMemoryMethod enrol = server.domain.prepare_register_memory(memories[0], {.access = Access::all});
  DeregisterMemoryMethod withdraw = server.domain.prepare_deregister_memory(remote);
  for (std::vector<std::byte>& memory : memories) {
    enrol.set_memory(memory);
    ASSERT_OK(enrol.execute());
    const MemoryRegion region = enrol.memory_region();
    client.post(write(local.slice(0, memory.size()), region.remote()));
    hand_over(client, server);
    EXPECT_TRUE(has_pattern(memory, 1));
    withdraw.set_memory_region(region);
    EXPECT_OK(withdraw.execute());
    EXPECT_FALSE(region.is_registered());
    EXPECT_EQ(withdraw.execute().code(), Errc::invalid_state);
  }
  withdraw.set_memory_region(local);
  EXPECT_EQ(withdraw.execute().code(), Errc::invalid_argument);
  EXPECT_TRUE(local.is_registered());
}

}  // namespace
}  // namespace verbena::test
