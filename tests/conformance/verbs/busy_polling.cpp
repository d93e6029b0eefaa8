// Connections whose ends both poll without a pause. The software device then takes its shortcuts.

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <random>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class BusyPolling : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      REQUIRE_SOFTWARE_DEVICE();
    }
  }

  // Traffic and then a poll hand each end to this thread.
  void take_over() const {
    hand_over(client, server);
    EXPECT_TRUE(drain(client.sends).empty() && drain(server.receives).empty());
  }

  static WorkCompletion spin_for(const CompletionQueue& queue) {
    return next_completion(queue, WaitMode::spin);
  }

  // A good message, and right behind it one whose receive is `faulty`.
  void expect_second_receive_to_fail(std::size_t size, const ReceiveRequest& faulty,
                                     CompletionStatus status) {
    const MemoryRegion inbox = server.memory(size);
    const MemoryRegion message = client.pattern(size, 1);
    take_over();
    server.post({receive(inbox).with_id(1), faulty.with_id(2), receive(inbox).with_id(3)});
    client.post({send(message), send(message), send(message)});
    EXPECT_EQ(spin_for(server.receives), succeeded(1));
    EXPECT_EQ(spin_for(server.receives), failed(2, status));
    EXPECT_EQ(spin_for(server.receives), flushed(3));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  }
};
VERBENA_ON_EVERY_TARGET(BusyPolling);

// Messages in batches, each with its own kind, size, place and pattern.
class MixedStream {
 public:
  static constexpr std::size_t batch = 24;

  MixedStream(Side& from, Side& to)
      : from_(from), to_(to), sources_(from.memory(batch * stride)), targets_(to.memory(batch * stride)) {}

  void send_batch() {
    std::vector<SendRequest> chain;
    const std::size_t largest = std::array<std::size_t, 4>{32, 32, 3000, 40'000}.at(dice_() % 4);
    const bool uniform = dice_() % 2 == 0;
    for (Message& message : messages_) {
      message = {.number = ++sent_,
                 .kind = uniform && !chain.empty() ? messages_[0].kind : dice_() % 3,
                 .offset = (chain.size() * stride) + (dice_() % 2 * 16),
                 .size = dice_() % (largest + 1)};
      chain.push_back(prepare(message));
    }
    chain.back().flags |= SendFlags::signaled;
    const std::size_t at_once = dice_() % 2 == 0 ? 1 : batch;
    for (std::size_t first = 0; first < batch; first += at_once) {
      from_.post(std::span(chain).subspan(first, at_once));
    }
  }

  void check_batch() {
    std::vector<WorkCompletion> arrivals(1 + (dice_() % batch));
    for (std::size_t next = 0; next < batch;) {
      const std::uint32_t count = to_.receives.wait(arrivals, patience, WaitMode::spin).throw_if_failed();
      for (const WorkCompletion& arrival : std::span(arrivals).first(count)) {
        check(messages_.at(next++), arrival);
      }
    }
    EXPECT_EQ(next_completion(from_.sends, WaitMode::spin), succeeded(sent_));
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t stride = 40 * kib;
  static constexpr std::uint64_t plain_send = 0;
  static constexpr std::uint64_t immediate_write = 2;

  struct Message {
    std::uint32_t number = 0;
    std::uint64_t kind = 0;
    std::size_t offset =
        0;  // At the target. Some are 16 bytes into a page, as large blocks from malloc() are.
    std::size_t size = 0;
  };

  SendRequest prepare(const Message& message) {
    const std::size_t start = message.offset / stride * stride;
    fill_pattern(sources_.bytes().subspan(start, message.size), message.number);
    const Slice source = sources_.slice(start, message.size);
    to_.post(receive(targets_.slice(message.offset, message.size)).with_id(message.number));
    SendRequest request = message.kind == immediate_write
                              ? write(source, targets_.remote().slice(message.offset, message.size))
                              : send(source);
    if (message.kind != plain_send) {
      request.immediate = message.number;
    }
    bytes_ += message.size;
    return (message.size <= 64 && dice_() % 2 == 0 ? request.inlined() : request).with_id(message.number);
  }

  void check(const Message& message, const WorkCompletion& arrival) const {
    EXPECT_EQ(arrival, succeeded(message.number));
    EXPECT_EQ(arrival.opcode(),
              message.kind == immediate_write ? Opcode::receive_write_immediate : Opcode::receive);
    EXPECT_EQ(arrival.length(), message.size);
    EXPECT_EQ(arrival.immediate(), message.kind == plain_send ? std::nullopt : std::optional(message.number));
    EXPECT_EQ(arrival.queue_pair_number(), to_.queue.number());
    EXPECT_TRUE(has_pattern(targets_.bytes().subspan(message.offset, message.size), message.number));
  }

  Side& from_;
  Side& to_;
  MemoryRegion sources_;
  MemoryRegion targets_;
  std::mt19937_64 dice_{random_seed()};
  std::array<Message, batch> messages_{};
  std::uint32_t sent_ = 0;
  std::uint64_t bytes_ = 0;
};

TEST_P(BusyPolling, MessagesOfEveryKindAndSizeArriveInOrderAndAreCounted) {
  for (const Placement placement : placements) {
    connect(placement);
    MixedStream stream(client, server);
    const std::size_t batches = 50 + scaled(100);  // More than one lap of every ring.
    for (std::size_t count = 0; count < batches && !HasFailure(); ++count) {
      stream.send_batch();
      stream.check_batch();
    }
    EXPECT_EQ(client.queue.counters().sends_posted, batches * MixedStream::batch);
    EXPECT_EQ(client.queue.counters().bytes_sent, stream.bytes());
    EXPECT_EQ(server.queue.counters().bytes_received, stream.bytes());
    EXPECT_EQ(client.queue.free_send_slots(), client.queue.limits().sends);
    EXPECT_EQ(server.queue.counters().receives_outstanding, 0U);
  }
}

// The receiver catches up after each burst, and gives ring space back in the middle of the next.
TEST_P(BusyPolling, AOneWayStreamThatItsReceiverKeepsUpWithArrivesWholeOnEveryLap) {
  connect();
  constexpr std::size_t burst = 11;
  constexpr std::size_t stride = 700;
  const MemoryRegion sources = client.memory(burst * stride);
  const MemoryRegion targets = server.memory(2 * burst * stride);
  const auto target_of = [&](std::size_t number) {
    return targets.slice(number % (2 * burst) * stride, stride);
  };
  const auto size_of = [](std::size_t number) {
    return number / 500 % 2 == 0 ? 8 : 1 + (number * 37 % stride);
  };
  take_over();
  server.post(receive(target_of(0)).with_id(0));  // One more than there are messages, throughout.
  for (std::size_t first = 0; first < 300 * burst; first += burst) {
    ASSERT_TRUE(drain(server.receives).empty());  // Takes the connection over again.
    for (std::size_t number = first; number < first + burst; ++number) {
      const std::size_t offset = (number - first) * stride;
      fill_pattern(sources.bytes().subspan(offset, size_of(number)), number);
      server.post(receive(target_of(number + 1)).with_id(number + 1));
      client.post(send(sources.slice(offset, size_of(number))));
    }
    std::array<WorkCompletion, 3> arrivals;
    for (std::size_t number = first; number < first + burst;) {
      const std::uint32_t count = server.receives.wait(arrivals, patience, WaitMode::spin).throw_if_failed();
      for (const WorkCompletion& arrival : std::span(arrivals).first(count)) {
        ASSERT_EQ(arrival, succeeded(number));
        ASSERT_TRUE(
            has_pattern(targets.bytes().subspan(number % (2 * burst) * stride, size_of(number)), number));
        ++number;
      }
    }
    if (first % (20 * burst) == 0) {
      client.run(write({}, {}));  // Frees the send queue's slots.
    }
  }
}

// Short dialogues, whose requests are signaled and polled for at random.
class Dialogues {
 public:
  Dialogues(Side& asker, Side& answerer)
      : asker_(asker),
        answerer_(answerer),
        source_(asker.memory(longest)),
        target_(answerer.memory(longest)) {}

  void run_one() {
    const std::size_t messages = 1 + (dice_() % 3);
    for (std::size_t count = 0; count < messages; ++count) {
      answerer_.post(receive(target_));
      const Slice source = source_.slice(0, dice_() % longest);
      dice_() % 4 == 0 ? ask(write(source, target_.remote()).with_immediate(0), Opcode::write, source.size())
                       : ask(send(source), Opcode::send, source.size());
    }
    for (std::size_t count = 0; count < messages; ++count) {
      next_completion(answerer_.receives, WaitMode::spin).throw_if_failed();
    }
    if (dice_() % 2 == 0) {
      take_sends();
    }
    asker_.post(receive(source_));
    answerer_.post(send(target_).signaled());
    for (const std::uint64_t before = answers_; answers_ == before;) {
      take_from(asker_.receives);
    }
    next_completion(answerer_.sends, WaitMode::spin).throw_if_failed();
    take_sends();
  }

 private:
  static constexpr std::size_t longest = 48;

  struct Due {
    std::uint64_t id;
    Opcode opcode;
    std::size_t length;
  };

  void ask(const SendRequest& request, Opcode opcode, std::size_t length) {
    const bool is_signaled = ++posted_ % 8 == 0 || dice_() % 2 == 0;
    asker_.post((is_signaled ? request.signaled() : request).with_id(posted_));
    if (is_signaled) {
      due_.push_back({.id = posted_, .opcode = opcode, .length = length});
    }
  }

  void take_sends() {
    for (const std::size_t to_leave = dice_() % 3; due_.size() > to_leave;) {
      take_from(asker_.sends);
    }
  }

  void take_from(const CompletionQueue& queue) {
    std::vector<WorkCompletion> taken(1 + (dice_() % 2));
    taken.resize(queue.wait(taken, patience, WaitMode::spin).throw_if_failed());
    for (const WorkCompletion& completion : taken) {
      completion.is_receive() ? static_cast<void>(++answers_) : check(completion);
    }
    EXPECT_EQ(asker_.queue.free_send_slots(), asker_.queue.limits().sends - (posted_ - reported_));
  }

  void check(const WorkCompletion& completion) {
    ASSERT_FALSE(due_.empty());
    EXPECT_EQ(completion, succeeded(due_.front().id));
    EXPECT_EQ(completion.opcode(), due_.front().opcode);
    EXPECT_EQ(completion.length(), due_.front().length);
    EXPECT_EQ(completion.queue_pair_number(), asker_.queue.number());
    reported_ = due_.front().id;
    due_.pop_front();
  }

  Side& asker_;
  Side& answerer_;
  MemoryRegion source_;
  MemoryRegion target_;
  std::mt19937_64 dice_{random_seed()};
  std::deque<Due> due_;
  std::uint64_t posted_ = 0;
  std::uint64_t reported_ = 0;
  std::uint64_t answers_ = 0;
};

TEST_P(BusyPolling, EachSignaledRequestIsReportedOnceAndInOrderAndFreesTheSlotsUpToItsOwn) {
  const CompletionQueue for_both(Device::software(), {.capacity = 1024});
  for (const CompletionQueue& queue : {CompletionQueue(), for_both}) {
    connect({.queue = {.send_completions = queue, .receive_completions = queue}});
    Dialogues dialogues(client, server);
    for (int count = 0; count < 1000 && !HasFailure(); ++count) {
      dialogues.run_one();
    }
  }
}

TEST_P(BusyPolling, ASendThatHasNoReceiveIsNotReportedWithTheOneBeforeIt) {
  if (!target().uses(Transport::shm)) {
    GTEST_SKIP() << "only over shm does a send wait in the ring for its receive";
  }
  connect();
  const MemoryRegion message = client.memory(8);
  const MemoryRegion inbox = server.memory(8);
  for (std::uint64_t id = 0; id < 20; ++id) {
    take_over();
    server.post(receive(inbox));
    client.post({send(message), send(message).with_id(id).signaled()});
    EXPECT_EQ(spin_for(server.receives), succeeded(0));
    EXPECT_TRUE(drain(server.receives).empty() && drain(client.sends).empty());
    server.post(receive(inbox));
    EXPECT_EQ(spin_for(server.receives), succeeded(0));
    EXPECT_EQ(spin_for(client.sends), succeeded(id));
  }
}

TEST_P(BusyPolling, AFullReceiveQueueRefusesOneMore) {
  connect({}, {.queue = {.sizes = {.receives = 4}}});
  const MemoryRegion inbox = server.memory(8);
  take_over();
  const std::uint64_t before = server.queue.counters().receives_posted;
  const std::uint32_t slots = server.queue.limits().receives;
  for (std::uint32_t id = 0; id < slots; ++id) {
    server.post(receive(inbox).with_id(id));
  }
  EXPECT_EQ(server.queue.post_receive(receive(inbox)).code(), Errc::queue_full);
  EXPECT_EQ(server.queue.counters().receives_posted - before, slots);
  client.post(send({}));
  EXPECT_EQ(spin_for(server.receives), succeeded(0));
}

// A consumer that keeps up dirties the bytes that it has taken. These transfers are longer than the rings,
// and this thread polls one end while the background thread runs the other, so those bytes are soon used
// again.
TEST_P(BusyPolling, TransfersOfSeveralLapsArriveWhole) {
  connect(Placement::ordinary);
  constexpr std::size_t longest = 3 * mib;
  const MemoryRegion here = client.memory(2 * longest);
  const MemoryRegion there = server.memory(longest);
  std::mt19937_64 dice(random_seed());
  for (std::uint64_t round = 1; round <= 6; ++round) {
    const std::size_t offset = dice() % 64;
    const std::size_t size = longest - offset - (dice() % mib);
    const RemoteBuffer place = there.remote().slice(offset, size);
    fill_pattern(here.bytes().first(size), round);
    client.post(
        {write(here.slice(0, size), place), read(here.slice(longest + offset, size), place).signaled()});
    EXPECT_EQ(spin_for(client.sends), succeeded(0));
    ASSERT_TRUE(has_pattern(here.bytes().subspan(longest + offset, size), round));
  }
}

TEST_P(BusyPolling, AShortReceiveFailsAndChangesNothingBeyondIt) {
  for (const std::size_t size : {8U, 200U}) {
    connect();
    const MemoryRegion inbox = server.memory(size);
    expect_second_receive_to_fail(size, receive(inbox.slice(0, size - 1)),
                                  CompletionStatus::local_length_error);
    EXPECT_TRUE(is_zero(inbox.bytes().last(1)));
  }
}

TEST_P(BusyPolling, AReceiveStillNeedsLocalWrite) {
  for (const std::size_t size : {8U, 200U}) {
    connect();
    const MemoryRegion inbox = server.memory(size, Access::remote_read);
    expect_second_receive_to_fail(size, receive(inbox), CompletionStatus::local_protection_error);
    EXPECT_TRUE(is_zero(inbox.bytes()));
  }
}

TEST_P(BusyPolling, AWriteWithImmediatePastItsRegionIsDeniedBehindAGoodOne) {
  for (const std::size_t size : {8U, 200U}) {
    connect(Placement::ordinary);
    const MemoryRegion target = server.memory(2 * size);
    const MemoryRegion message = client.pattern(size, 1);
    RemoteBuffer beyond = target.remote();
    beyond.address += size + 1;
    take_over();
    server.post({receive().with_id(1), receive().with_id(2)});
    client.post(
        {write(message, target.remote()).with_immediate(1), write(message, beyond).with_immediate(2)});
    EXPECT_EQ(spin_for(server.receives), succeeded(1));
    EXPECT_FALSE(spin_for(server.receives).is_success());
    EXPECT_TRUE(is_zero(target.bytes().last(size)));
  }
}

// One poller's completions may come through the queue while another's go past it.
TEST_P(BusyPolling, SeveralPollersShareAStreamWithoutLossOrRepeatsAndEachSeesItsOrder) {
  connect();
  constexpr std::size_t batch = 64;
  const std::size_t total = batch * scaled(300);
  const Deadline deadline = Clock::now() + patience;
  std::atomic<std::size_t> taken = 0;
  const auto poll_until_done = [&](std::size_t room) {
    std::vector<std::uint64_t> ids;
    std::vector<WorkCompletion> arrivals(room);
    while (taken < total && Clock::now() < deadline) {
      const std::uint32_t count = server.receives.poll(arrivals).throw_if_failed();
      std::ranges::transform(std::span(arrivals).first(count), std::back_inserter(ids), &WorkCompletion::id);
      taken += count;
      std::this_thread::yield();
    }
    return ids;
  };
  std::array pollers{std::async(std::launch::async, poll_until_done, 1),
                     std::async(std::launch::async, poll_until_done, 7)};

  const MemoryRegion inbox = server.memory(8);
  const MemoryRegion message = client.memory(8);
  for (std::uint64_t id = 0; id < total && Clock::now() < deadline;) {
    if (id - taken > batch) {
      std::this_thread::yield();
      continue;
    }
    server.post(receive(inbox).with_id(id));
    if (++id % batch == 0) {
      client.run(send(message));
    } else {
      client.post(send(message));
    }
  }

  std::vector<std::uint64_t> all;
  for (auto& poller : pollers) {
    const std::vector<std::uint64_t> ids = poller.get();
    EXPECT_TRUE(std::ranges::is_sorted(ids));
    all.insert(all.end(), ids.begin(), ids.end());
  }
  std::ranges::sort(all);
  EXPECT_EQ(all.size(), total);
  EXPECT_EQ(std::ranges::adjacent_find(all), all.end());
  EXPECT_EQ(server.queue.counters().receives_outstanding, 0U);
}

}  // namespace
}  // namespace verbena::test
