// For each liberty of `--shuffle`, a wrong program that it exposes, and a correct twin.

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>

#include "shuffle/shuffle_test.hpp"

namespace verbena::test {
namespace {

/// Both ends of two connections. Each program is one round, and returns whether that went as it expects.
class Programs {
 public:
  Programs(const Target& target, bool is_wrong)
      : is_wrong_(is_wrong), first_(connect_pair(target)), second_(connect_pair(target)) {
    hand_over(client_, server_);
  }

  /// Takes the sender's word that a message has been delivered for a sign that its completion is there.
  bool late_completion(std::uint64_t /*round*/) {
    server_.post(receive());
    client_.run(send({}));
    return has_completed(server_.receives);
  }

  /// Takes a reply for a sign that the request has completed.
  bool reply_first(std::uint64_t /*round*/) {
    client_.post(receive());
    server_.post(receive());
    client_.post(send({}).signaled());
    server_.next_receive().throw_if_failed();
    server_.post(send({}).signaled());
    client_.next_receive().throw_if_failed();
    const bool has = has_completed(client_.sends);
    server_.next_send().throw_if_failed();
    return has;
  }

  /// Uses a write's source again as soon as the post has returned.
  bool late_source(std::uint64_t round) {
    store_word(source_, round);
    client_.post(write(source_, target_.remote()).signaled());
    around_completion([&] { store_word(source_, 0); });
    return load_word(target_) == round;
  }

  /// Announces a write on another connection.
  bool late_write(std::uint64_t round) {
    store_word(source_, round);
    client_.post(write(source_, target_.remote()).signaled());
    bool has_landed = false;
    around_completion([&] {
      hand_over(second_.client, second_.server);
      has_landed = load_word(target_) == round;
    });
    return has_landed;
  }

  /// Reads a word and overwrites it, with no fence.
  bool write_passes_read(std::uint64_t round) {
    store_word(source_, round);
    client_.post({read(result_, target_.remote()), behind_read(write(source_, target_.remote())).signaled()});
    client_.next_send().throw_if_failed();
    return load_word(result_) == round - 1;
  }

  /// Reads a word and tells its owner that it may change it, with no fence.
  bool send_passes_read(std::uint64_t round) {
    if (round == 1) {
      server_.post(receive());  // With one to spare, the client knows of each in time.
    }
    server_.post(receive());
    client_.post(read(result_, target_.remote()));
    client_.post(behind_read(send({})).signaled());
    server_.next_receive().throw_if_failed();
    store_word(target_, round);
    client_.next_send().throw_if_failed();
    return load_word(result_) == round - 1;
  }

  /// Polls, arms and sleeps, and does not poll again in between.
  bool completion_in_gap(std::uint64_t /*round*/) {
    server_.post(receive());
    client_.run(send({}));
    while (drain(server_.receives).empty()) {
      server_.receives.request_notify().throw_if_failed();
      if (!is_wrong_ && !drain(server_.receives).empty()) {
        break;
      }
      // A completion that is there with no event would have been waited for in vain.
      if (!server_.channel.get_event(a_moment) && !drain(server_.receives).empty()) {
        return server_.channel.get_event(0s).has_value();
      }
    }
    return true;
  }

 private:
  /// The wrong twin polls once. Either way the completion has been taken afterwards.
  [[nodiscard]] bool has_completed(const CompletionQueue& queue) const {
    if (drain(queue).empty()) {
      next_completion(queue).throw_if_failed();
      return !is_wrong_;
    }
    return true;
  }
  /// The wrong twin takes `step` before the client's completion, and the other after it.
  template <typename Step>
  void around_completion(Step step) const {
    if (is_wrong_) {
      step();
    }
    client_.next_send().throw_if_failed();
    if (!is_wrong_) {
      step();
    }
  }
  [[nodiscard]] SendRequest behind_read(const SendRequest& request) const {
    return is_wrong_ ? request : request.fenced();
  }

  bool is_wrong_;
  Pair first_;
  Pair second_;
  Side& client_ = first_.client;
  Side& server_ = first_.server;
  MemoryRegion source_ = client_.memory(8);
  MemoryRegion result_ = client_.memory(8);
  MemoryRegion target_ = server_.memory(8);
};

std::map<std::string, bool (Programs::*)(std::uint64_t)> all_programs() {
  return {{"late_completion", &Programs::late_completion},
          {"reply_first", &Programs::reply_first},
          {"late_source", &Programs::late_source},
          {"late_write", &Programs::late_write},
          {"write_passes_read", &Programs::write_passes_read},
          {"send_passes_read", &Programs::send_passes_read},
          {"completion_in_gap", &Programs::completion_in_gap}};
}

/// Prints a character for each round: `.`, or `X` if it went wrong. It may be told to stop at so many of
/// those.
VERBENA_PEER(assuming) {
  const auto round = all_programs().at(arguments.at(1));
  Programs programs(Target::parse(arguments.at(0)), arguments.at(2) == "wrong");
  const std::size_t rounds = std::stoul(arguments.at(3));
  const long enough = std::stol(arguments.at(4));
  std::string marks;
  while (marks.size() < rounds && std::ranges::count(marks, 'X') < enough) {
    marks += (programs.*round)(marks.size() + 1) ? '.' : 'X';
  }
  tell_parent(marks);
}

class Liberties : public ShuffleTest {
 protected:
  enum class Unshuffled : std::uint8_t { passes, passes_on_shm, is_a_race };

  static void expect_to_expose(const std::string& program, Unshuffled unshuffled) {
    const std::string flawless = std::string(100, '.') + '\n';
    const std::uint64_t seed = random_seed();
    EXPECT_EQ(run("assuming", seed, {program, "right", "100", "1"}), flawless);
    if (under_thread_sanitizer()) {
      GTEST_SKIP() << "only the correct twin was run, since ThreadSanitizer finds the races of wrong ones";
    }
    // One could be a preemption's doing.
    EXPECT_EQ(std::ranges::count(run("assuming", seed, {program, "wrong", "5000", "3"}), 'X'), 3);
    if (unshuffled == Unshuffled::passes ||
        (unshuffled == Unshuffled::passes_on_shm && target().uses(Transport::shm))) {
      EXPECT_EQ(run("assuming", std::nullopt, {program, "wrong", "100", "1"}), flawless);
    }
  }
};
VERBENA_ON_EVERY_TARGET(Liberties);

TEST_P(Liberties, ACompletionComesLate) { expect_to_expose("late_completion", Unshuffled::passes); }

TEST_P(Liberties, AReplyComesBeforeItsRequestsCompletion) {
  expect_to_expose("reply_first", Unshuffled::passes);
}

TEST_P(Liberties, ASourceIsReadLate) { expect_to_expose("late_source", Unshuffled::passes_on_shm); }

TEST_P(Liberties, AWriteLandsAfterALaterMessageOfAnotherConnection) {
  expect_to_expose("late_write", Unshuffled::is_a_race);
}

TEST_P(Liberties, AWritePassesARead) { expect_to_expose("write_passes_read", Unshuffled::passes_on_shm); }

TEST_P(Liberties, ASendPassesARead) { expect_to_expose("send_passes_read", Unshuffled::passes_on_shm); }

TEST_P(Liberties, ACompletionComesBetweenPollingAndArming) {
  expect_to_expose("completion_in_gap", Unshuffled::passes);
}

TEST_P(Liberties, ACheckFindsNoErrorInTheCorrectTwins) {
  if (under_sanitizer()) {
    GTEST_SKIP() << "the command preloads libraries, and a sanitizer's must come first";
  }
  const std::string seed = std::to_string(random_seed());
  for (const auto& [program, round] : all_programs()) {
    const Outcome outcome = run_command({VERBENA_COMMAND, "run", "--check", "--shuffle", "--seed", seed, "--",
                                         std::filesystem::read_symlink("/proc/self/exe"), peer_flag,
                                         "assuming", target().to_string(), program, "right", "50", "1"});
    EXPECT_EQ(outcome.output, std::string(50, '.') + '\n') << program;
    EXPECT_NE(outcome.errors.find("verbena: 0 errors"), std::string::npos) << program << '\n'
                                                                           << outcome.errors;
    EXPECT_EQ(outcome.status, 0) << program;
  }
}

TEST_P(Liberties, TheSeedChoosesTheRequests) {
  if (!target().uses(Transport::shm)) {
    GTEST_SKIP() << "on tcp a write may pass a read by itself";
  }
  const auto marks_with = [](std::uint64_t seed) {
    return run("assuming", seed, {"write_passes_read", "wrong", "100", "100"});
  };
  const std::string first = marks_with(7);
  EXPECT_EQ(marks_with(7), first);
  EXPECT_NE(marks_with(8), first);
}

}  // namespace
}  // namespace verbena::test
