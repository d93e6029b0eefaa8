// What an instrument sees of a device, and what it can do to a request. Two devices stand in one process.

#include <mutex>

#include "base/immortal.hpp"
#include "provider/software/device.hpp"
#include "unit/queue_pair/lone_end.hpp"

namespace verbena::test {
namespace {

using software::Engine;

/// Notes what happens as words, and gives each request the verdict that is set.
class Instrument final : public software::Observer, public software::Gate {
 public:
  void observe(const software::Happening& happening) noexcept override {
    constexpr std::array words{"called",   "posted",    "receive posted", "sent",
                               "finished", "completed", "changed",        "raised"};
    const std::scoped_lock lock(mutex_);
    if (happening.index() < words.size()) {
      seen_.emplace_back(words.at(happening.index()));
    }
    if (const auto* change = std::get_if<software::happening::StateChanged>(&happening);
        change != nullptr && change->failure != nullptr) {
      cause_ = change->failure->cause;
    }
  }
  Verdict admit(const Engine& /*engine*/, const software::Request& /*request*/,
                std::uint32_t /*position*/) noexcept override {
    const std::scoped_lock lock(mutex_);
    return Clock::now() < verdict_.held_until ? verdict_ : Verdict{.failure = verdict_.failure};
  }
  int admit(const char* /*call*/) noexcept override { return 0; }

  void set(Verdict verdict) {
    const std::scoped_lock lock(mutex_);
    verdict_ = verdict;
  }
  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(seen_, {});
  }
  std::optional<software::Failure::Cause> cause() {
    const std::scoped_lock lock(mutex_);
    return cause_;
  }

  software::Seams seams{.observers = {this}, .gate = this};

 private:
  std::mutex mutex_;
  std::vector<std::string> seen_;
  std::optional<software::Failure::Cause> cause_;
  Verdict verdict_;
};

class Seams : public ::testing::Test {
 protected:
  // A device lasts as long as its process, and so must its instruments.
  static Instrument& make_instrument() { return base::immortal<std::list<Instrument>>().emplace_back(); }

  void SetUp() override {
    join(sender, receiver);
    ASSERT_TRUE(eventually([&] { return !sender.core->needs_link(); }));
    of_sender.take();
    of_receiver.take();
  }

  Instrument& of_sender = make_instrument();
  Instrument& of_receiver = make_instrument();
  LoneEnd sender{software::Device::create({.name = "first"}, of_sender.seams)};
  LoneEnd receiver{software::Device::create({.name = "second"}, of_receiver.seams)};
};

TEST_F(Seams, EachDevicesObserverSeesItsOwnHalfOfAMessage) {
  using Words = std::vector<std::string>;
  for (std::uint64_t round = 0; round < 300; ++round) {  // Enough for the shortcuts, if they were open.
    receiver.receive_word(0);
    sender.send_word(round);
    ASSERT_EQ(next_completion(receiver.receives), succeeded(0));
    ASSERT_EQ(next_completion(sender.sends), succeeded(round));
    ASSERT_EQ(of_sender.take(), (Words{"posted", "sent", "finished", "completed"}));
    ASSERT_EQ(of_receiver.take(), (Words{"receive posted", "completed"}));
  }
}

TEST_F(Seams, AHeldRequestGoesByItselfWhenItsTimeComes) {
  const Deadline release = Clock::now() + 50ms;
  of_sender.set({.held_until = release});
  receiver.receive_word(0);
  sender.send_word(1);
  EXPECT_EQ(next_completion(receiver.receives, WaitMode::sleep), succeeded(0));
  EXPECT_GE(Clock::now(), release);
}

TEST_F(Seams, AFailedRequestDoesNotLeave) {
  of_sender.set({.failure = CompletionStatus::retry_exceeded});
  receiver.receive_word(0);
  sender.send_word(1);
  EXPECT_EQ(next_completion(sender.sends), failed(1, CompletionStatus::retry_exceeded));
  EXPECT_TRUE(stays_empty(receiver.receives));
  EXPECT_EQ(of_sender.cause(), software::Failure::Cause::own_request);
}

TEST_F(Seams, ARefusalHasATypedCause) {
  const RemoteBuffer place = receiver.memory.remote();
  ASSERT_OK(sender.queue.post_send(
      write(sender.word(0), {.address = place.address, .key = place.key + 1, .length = 8}).with_id(2)));
  EXPECT_EQ(next_completion(sender.sends), failed(2, CompletionStatus::remote_access_error));
  EXPECT_TRUE(eventually([&] { return of_receiver.cause() == software::Failure::Cause::refused_access; }));
}

}  // namespace
}  // namespace verbena::test
