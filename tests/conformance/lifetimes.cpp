// Slices, requests and domains that outlive a buffer, and buffers that outlive a domain.

#include <atomic>
#include <functional>
#include <thread>

#include "support/arenas.hpp"
#include "support/verbs/verbs_test.hpp"
#include "verbena/verbs/buffer.hpp"

namespace verbena::test {
namespace {

class Lifetimes : public VerbsTest {
 protected:
  /// Memory that the library allocated, and the way to lose it.
  struct Doomed {
    Slice slice;
    std::function<void()> lose;
  };

  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      connect();
    }
  }

  // Runs `body` on a new pair for each way that the client can lose memory. Another buffer then takes its
  // place.
  void with_every_loss(const std::function<void(const Doomed&)>& body) {
    for (int way = 0; way < 5; ++way) {
      SCOPED_TRACE(way);
      connect();
      const ProtectionDomain home = way == 1 ? ProtectionDomain(client.domain.device()) : client.domain;
      Buffer buffer = way < 4 ? Buffer::allocate(home, 8) : Buffer();
      MemoryRegion region = way < 4 ? MemoryRegion() : home.allocate(8);
      const auto lose = [&] {
        if (way == 2) {
          buffer.deregister();
        } else if (way == 3) {
          buffer.region_in(home).deregister();
        } else {
          buffer = {};
          region = {};
        }
        successor_ = Buffer::allocate(home, 8);
        successor_.region_in(client.domain);
      };
      body({buffer ? buffer.slice() : region.slice(), lose});
    }
  }

  static Report unprotected() { return failed(1, CompletionStatus::local_protection_error); }
  SendRequest write_from(const SliceList& source) {
    return write(source, server.memory(16).remote()).with_id(1).signaled();
  }

  Buffer successor_;
};
VERBENA_ON_EVERY_TARGET(Lifetimes);

TEST_P(Lifetimes, AStoredRequestFailsOnceItsMemoryIsGone) {
  for (const SendFlags flags : {SendFlags::none, SendFlags::inlined}) {
    with_every_loss([&](const Doomed& memory) {
      const SendRequest request = write_from(memory.slice.slice(2, 4)).with_flags(flags);
      client.run(request);
      memory.lose();
      client.post(request);
      EXPECT_EQ(client.next_send(), unprotected());
    });
  }
}

TEST_P(Lifetimes, APreparedRequestFailsOnceItsMemoryIsGone) {
  for (const SendFlags flags : {SendFlags::none, SendFlags::inlined}) {
    with_every_loss([&](const Doomed& memory) {
      std::vector<PostSendMethod> methods(1);
      methods[0] = client.queue.prepare_post_send(write_from(memory.slice));
      methods.reserve(100);  // Which moves it.
      memory.lose();
      methods[0].work_request(0).set_flags(flags | SendFlags::signaled);
      ASSERT_OK(methods[0].execute());
      EXPECT_EQ(client.next_send(), unprotected());
      EXPECT_EQ(methods[0].work_request(0).flags(), flags | SendFlags::signaled);
    });
  }
}

TEST_P(Lifetimes, ARequestThatIsPreparedTooLateFails) {
  with_every_loss([&](const Doomed& memory) {
    memory.lose();
    ASSERT_OK(client.queue.prepare_post_send(write_from(memory.slice).inlined()).execute());
    EXPECT_EQ(client.next_send(), unprotected());
  });
}

TEST_P(Lifetimes, AnEditorsSliceFailsOnceItsMemoryIsGone) {
  for (const bool set_first : {true, false}) {
    with_every_loss([&](const Doomed& memory) {
      PostSendMethod method = client.queue.prepare_post_send(write_from(client.memory(8)).inlined());
      const std::function<void()> set = [&] { method.work_request(0).sge(0).set(memory.slice); };
      (set_first ? set : memory.lose)();
      (set_first ? memory.lose : set)();
      ASSERT_OK(method.execute());
      EXPECT_EQ(client.next_send(), unprotected());
    });
  }
}

TEST_P(Lifetimes, AnEditorMayGoThroughManyBuffers) {
  const MemoryRegion place = server.memory(8);
  PostSendMethod method =
      client.queue.prepare_post_send(write(client.memory(8), place.remote()).with_id(1).inlined().signaled());
  std::vector<Buffer> buffers;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    fill_pattern(buffers.emplace_back(Buffer::allocate(client.domain, 8)).bytes(), seed);
    method.work_request(0).sge(0).set(buffers.back().slice());
    ASSERT_OK(method.execute());
    ASSERT_EQ(client.next_send(), succeeded(1));
    hand_over(client, server);
    ASSERT_TRUE(has_pattern(place.bytes(), seed));
  }
  buffers.pop_back();
  ASSERT_OK(method.execute());
  EXPECT_EQ(client.next_send(), unprotected());
}

TEST_P(Lifetimes, WhatAChainNoLongerUsesMayGo) {
  with_every_loss([&](const Doomed& memory) {
    const MemoryRegion other = client.memory(8);
    const SendRequest lost = write_from(memory.slice).inlined();
    PostSendMethod method =
        client.queue.prepare_post_send({lost, lost, lost, write_from({other.slice(), memory.slice})});
    memory.lose();
    method.work_request(1).sge(0).set(other.slice());
    method.work_request(2).sge(0).set_address(other.address());
    method.work_request(2).sge(0).set_local_key(other.local_key());
    method.work_request(3).set_element_count(1);
    ASSERT_OK(method.execute(1, 3));
    for (int count = 0; count < 3; ++count) {
      EXPECT_EQ(client.next_send(), succeeded(1));
    }
    ASSERT_OK(method.execute(0, 1));
    EXPECT_EQ(client.next_send(), unprotected());
  });
}

TEST_P(Lifetimes, AReceiveFailsOnceItsMemoryIsGone) {
  for (const bool prepared : {false, true}) {
    with_every_loss([&](const Doomed& memory) {
      const ReceiveRequest request = receive(memory.slice).with_id(1);
      PostReceiveMethod method = client.queue.prepare_post_receive(request);
      memory.lose();
      ASSERT_OK(prepared ? method.execute() : client.queue.post_receive(request));
      server.post(send(server.pattern(8, 1)));
      EXPECT_EQ(client.next_receive(), unprotected());
      EXPECT_TRUE(is_zero(successor_.bytes()));
    });
  }
}

TEST_P(Lifetimes, AReceiveOfASharedQueueFailsOnceItsMemoryIsGone) {
  REQUIRE_SOFTWARE_DEVICE();  // The kernel's drivers differ in whether they report it.
  const ProtectionDomain domain = server.domain;
  const SharedReceiveQueue shared(domain);
  for (const bool prepared : {false, true}) {
    connect({}, {.domain = domain, .queue = {.shared_receives = shared}});
    Buffer buffer = Buffer::allocate(domain, 8);
    const ReceiveRequest request = receive(buffer).with_id(1);
    PostReceiveMethod method = shared.prepare_post_receive(request);
    buffer = {};
    buffer = Buffer::allocate(domain, 8);
    ASSERT_OK(prepared ? method.execute() : shared.post_receive(request));
    client.post(send(client.pattern(8, 1)));
    EXPECT_EQ(server.next_receive(), unprotected());
    EXPECT_TRUE(is_zero(buffer.bytes()));
  }
}

TEST_P(Lifetimes, TheCallersOwnMemoryGoesInlineWithoutItsRegistration) {
  std::vector<std::byte> own = make_pattern(8, 1);
  const MemoryRegion place = server.memory(16);
  const Slice of_buffer = Buffer::wrap(own).slice();
  const Slice of_region = client.domain.register_memory(own).slice();
  client.run(write({of_buffer, of_region}, place.remote()).inlined());
  hand_over(client, server);
  EXPECT_TRUE(has_pattern(place.bytes().first(8), 1));
  EXPECT_TRUE(has_pattern(place.bytes().last(8), 1));
  client.post(write_from(of_buffer));
  EXPECT_EQ(client.next_send(), unprotected());
}

TEST_P(Lifetimes, MemoryThatIsGoneIsNotDescribedToAPeer) {
  const Slice slice = Buffer::allocate(server.domain, 8, {.access = Access::all}).slice();
  successor_ = Buffer::allocate(server.domain, 8, {.access = Access::all});
  EXPECT_ERROR(server.domain.remote(slice), Errc::closed, "deregistered");
}

TEST_P(Lifetimes, ABufferDoesNotKeepTheDomainsThatItWasUsedIn) {
  REQUIRE_SOFTWARE_DEVICE();  // Whose domains show as arenas.
  std::vector<std::byte> own(8);
  const std::array buffers{Buffer::allocate(client.domain, 8, {.access = Access::all}),
                           Buffer::wrap(own, {.access = Access::all})};
  const std::size_t arenas = mapped_arenas();
  const std::size_t descriptors = descriptor_count();
  for (int round = 0; round < 20; ++round) {
    const ProtectionDomain domain(client.domain.device());
    static_cast<void>(domain.allocate(8));
    for (const Buffer& buffer : buffers) {
      EXPECT_EQ(domain.remote(buffer.slice()).key, buffer.region_in(domain).remote_key());
    }
  }
  EXPECT_LE(mapped_arenas(), arenas);
  EXPECT_LE(descriptor_count(), descriptors);
  for (int round = 0; round < 3; ++round) {
    connect();
    client.run(write_from({buffers[0].slice(), buffers[1].slice()}));
  }
}

TEST_P(Lifetimes, ABuffersRegionKeepsItsDomain) {
  const Buffer buffer = Buffer::allocate(client.domain, 8);
  const MemoryRegion region = buffer.region_in(ProtectionDomain(client.domain.device()));
  const ProtectionDomain domain = region.protection_domain();
  EXPECT_TRUE(region.is_registered());
  EXPECT_EQ(buffer.region_in(domain), region);
}

TEST_P(Lifetimes, BuffersAndDomainsMayGoAtTheSameTime) {
  for (std::size_t round = 0; round < scaled(300); ++round) {
    Buffer buffer = Buffer::allocate(client.domain, 8, {.access = Access::all});
    const Slice slice = buffer.slice();
    ProtectionDomain domain(client.domain.device());
    buffer.region_in(domain);
    std::atomic<bool> started = false;
    std::thread other([&] {
      started = true;
      started.notify_one();
      buffer = {};
    });
    started.wait(false);
    try {
      static_cast<void>(ProtectionDomain(client.domain.device()).remote(slice));
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::closed);
    }
    domain = {};
    other.join();
    EXPECT_ERROR(client.domain.remote(slice), Errc::closed);
  }
}

TEST(DefaultCompletion, IsNoSuccess) {
  const WorkCompletion completion;
  EXPECT_FALSE(completion.is_success());
  EXPECT_ERROR(completion.throw_if_failed(), CompletionStatus::general_error);
}

}  // namespace
}  // namespace verbena::test
