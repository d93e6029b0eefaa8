// On shm a peer works on allocated memory by itself. Its owner may still reuse or free it at the first moment
// that verbs allow.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <memory>

#include "faults/puppet.hpp"
#include "support/arenas.hpp"
#include "verbena/messages/message_channel.hpp"
#include "verbena/rpc/client.hpp"
#include "verbena/rpc/server.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t handed_size = 256 * kib;

// Makes the process stop itself when it first touches a page in the middle of `memory`.
void lay_trap_in(std::span<std::byte> memory) {
  static const auto page = static_cast<std::size_t>(::getpagesize());
  static void* trap = &memory[memory.size() / 2];
  std::size_t room = memory.size() / 2;
  ASSERT_NE(std::align(page, page, trap, room), nullptr);
  struct sigaction action{};
  action.sa_handler = [](int) {
    ::mprotect(trap, page, PROT_READ | PROT_WRITE);
    ::raise(SIGSTOP);
  };
  ASSERT_EQ(::sigaction(SIGSEGV, &action, nullptr), 0);
  ASSERT_EQ(::mprotect(trap, page, PROT_NONE), 0);
}

VERBENA_PEER(stop_in_mid_write) {
  Side side = Side::dial(Target::parse(arguments.at(0)), port_from_line(arguments.at(1)),
                         {.placement = Placement::ordinary});
  const MemoryRegion source = side.pattern(handed_size, 1);
  const SendRequest request = write(source, remote_from_line(hear_parent())).signaled();
  side.run(request);
  ASSERT_TRUE(eventually([] { return mapped_arenas() > 0; }));
  lay_trap_in(source.bytes());
  side.post(request);
  tell_parent(std::string(to_string(side.next_send().status())));
  hear_parent();
}

VERBENA_PEER(stop_in_mid_channel_write) {
  EndpointGroup<MessageChannel> group({.transports = Transport::shm});
  const auto channel = group.create_endpoint();
  channel->connect(arguments.at(0), patience);
  std::vector<std::byte> memory(handed_size);
  const Buffer source = group.register_memory(memory, {.access = Access::remote_read});
  tell_parent(to_line(channel->remote(source)));
  const RemoteBuffer place = remote_from_line(hear_parent());
  const std::size_t own_arenas = mapped_arenas();
  ASSERT_OK(channel->write(source, place, patience));
  ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  lay_trap_in(memory);
  static_cast<void>(channel->write(source, place, patience));
}

// It writes to each buffer that it is lent, and replies with the key of its own memory. It stops in the
// second write, which it makes on its main thread, since the library's threads take no signal.
VERBENA_PEER(stop_in_mid_rpc_write) {
  std::vector<std::byte> memory(handed_size);
  const Buffer source = Buffer::wrap(memory, {.access = Access::remote_read});
  const auto fill = [&](RpcCall& call) {
    call.write(source, call.buffer(), [&](RpcCall& same, const RpcTransferResult& /*outcome*/) {
      same.reply(same.endpoint().remote(source).encode());
    });
  };
  std::promise<RpcCall> held;
  RpcServer server({.group = {.group = {.transports = Transport::shm}}});
  server.handle(0, fill);
  server.handle(1, [&](RpcCall& call) { held.set_value(std::move(call)); });
  tell_parent(server.listen(Target::parse(arguments.at(0)).address()).to_string());
  hear_parent();
  const std::size_t own_arenas = mapped_arenas();
  tell_parent("counted");
  std::future<RpcCall> second = held.get_future();
  ASSERT_EQ(second.wait_for(patience), std::future_status::ready);
  RpcCall call = second.get();
  ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  lay_trap_in(memory);
  fill(call);
}

bool stops(const ChildProcess& child) {
  return eventually([&] {
    siginfo_t info{};
    return ::waitid(P_PID, static_cast<id_t>(child.pid()), &info, WSTOPPED | WNOHANG) == 0 &&
           info.si_pid != 0;
  });
}

class HandingBack : public SoftwareTest {
 protected:
  void SetUp() override {
    SoftwareTest::SetUp();
    if (!target().uses(Transport::shm)) {
      GTEST_SKIP() << "only on shm does a peer touch this side's memory";
    }
  }

  // Returns a client of `server` that has stopped in the middle of a write to `place`.
  ChildProcess stopped_writer() {
    const Listener listener(target());
    ChildProcess writer =
        ChildProcess::peer("stop_in_mid_write", {target().to_string(), std::to_string(listener.port())});
    server = listener.accept();
    place = server.memory(handed_size);
    writer.write_line(to_line(place.remote()));
    EXPECT_TRUE(stops(writer));
    return writer;
  }

  // Frees `place`, lets the writer go on, and returns how its write ended.
  std::string free_and_resume(ChildProcess& writer) {
    place.deregister();
    const MemoryRegion next = server.pattern(handed_size, 2);
    writer.signal(SIGCONT);
    std::string status = writer.read_line();
    EXPECT_TRUE(has_pattern(next.bytes(), 2));
    EXPECT_EQ(writer.wait(), 0);
    return status;
  }

  MemoryRegion place;
};
VERBENA_ON_EVERY_TARGET(HandingBack);

TEST_P(HandingBack, ASourceThatIsReusedOnceItsSendIsFlushedIsNotFetched) {
  connect({.queue = {.receive_completions = CompletionQueue(Device::software(), {.capacity = 1})}});
  const MemoryRegion source = client.pattern(handed_size, 1);
  const MemoryRegion inbox = server.memory(handed_size);
  const auto deliver = [&] {
    server.post(receive(inbox));
    client.run(send(source));
    EXPECT_EQ(server.next_receive(), succeeded(0));
  };
  const std::size_t own_arenas = mapped_arenas();
  deliver();
  ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  deliver();

  // An overflow fails the sender alone, while its message waits for a receive.
  client.post(send(source).with_id(1).signaled());
  client.post({receive(), receive()});
  server.post({send({}), send({})});
  ASSERT_EQ(client.next_send(), flushed(1));
  fill_pattern(source.bytes(), 2);

  server.post(receive(inbox));
  drain(server.sends);
  server.id.close();
  EXPECT_TRUE(!server.next_receive().is_success() || has_pattern(inbox.bytes(), 1));
}

// Its target may have seen what it was waiting for.
TEST_P(HandingBack, AWriteThatHasBegunSucceedsThoughItsTargetIsFreedAndSpoilsNothing) {
  ChildProcess writer = stopped_writer();
  EXPECT_EQ(free_and_resume(writer), to_string(CompletionStatus::success));
}

TEST_P(HandingBack, CloseReportsAWriterInMidCopyAlsoAfterAFailure) {
  for (const bool after_failure : {false, true}) {
    ChildProcess writer = stopped_writer();
    if (after_failure) {
      server.post(send(Slice::raw(place.address(), 8, ~place.local_key())));
      EXPECT_TRUE(server.fails());
    }
    EXPECT_EQ(server.id.close(), Errc::peer_stalled);
    free_and_resume(writer);
  }
}

TEST_P(HandingBack, AChannelsTimeoutReportsAWriterInMidCopy) {
  EndpointGroup<MessageChannel> group({.transports = Transport::shm});
  const auto listener = group.create_server_endpoint();
  listener->bind(target().address());
  ChildProcess writer =
      ChildProcess::peer("stop_in_mid_channel_write", {listener->local_address().to_string()},
                         {.environment = {"VERBENA_CROSS_MEMORY=off"}});  // So that the read waits for it.
  const auto channel = listener->accept(patience);
  const Buffer buffer = group.allocate(handed_size, {.access = Access::local_write | Access::remote_write});
  const RemoteBuffer at_writer = remote_from_line(writer.read_line());
  writer.write_line(to_line(channel->remote(buffer)));
  ASSERT_TRUE(stops(writer));

  EXPECT_EQ(channel->read(buffer, at_writer, a_moment), Errc::peer_stalled);
  writer.signal(SIGCONT);
  EXPECT_EQ(writer.wait(), 0);
}

TEST_P(HandingBack, AnRpcClientsReadReportsAServerInMidCopyAndKeepsWhatWasLent) {
  ChildProcess writer = ChildProcess::peer("stop_in_mid_rpc_write", {target().to_string()},
                                           {.environment = {"VERBENA_CROSS_MEMORY=off"}});
  std::promise<RpcResult> ended;
  RpcClient rpc(writer.read_line(), patience, {.connect = {.connection = {.transports = Transport::shm}}});
  ASSERT_EQ(rpc.call(2, {}, patience).status(), RpcStatus::unknown_method);  // The server has set up.
  writer.write_line("count");
  ASSERT_EQ(writer.read_line(), "counted");
  const AllocateOptions writable{.access = Access::local_write | Access::remote_write};
  const RpcResult first = rpc.call(0, {}, rpc.allocate(handed_size, writable), patience);
  const RemoteBuffer at_writer = RemoteBuffer::decode(first.bytes());
  ASSERT_OK(rpc.start_call(1, {}, Buffer(first.buffer()), patience,
                           [&](RpcResult result) { ended.set_value(std::move(result)); }));
  ASSERT_TRUE(stops(writer));

  EXPECT_ERROR(rpc.read(rpc.allocate(handed_size), at_writer, a_moment).throw_if_failed(), Errc::peer_stalled,
               "stopped in the middle of a copy");
  rpc.close();  // It waits for the callback.
  const RpcResult second = ended.get_future().get();
  EXPECT_EQ(second.status(), RpcStatus::disconnected);
  EXPECT_FALSE(second.buffer());
  writer.signal(SIGCONT);
  EXPECT_EQ(writer.wait(), 0);
}

}  // namespace
}  // namespace verbena::test
