// `verbena run --check`: each kind of finding, and the command around them.

#include <csignal>
#include <regex>

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

constexpr const char* clean_summary = "verbena: 0 errors and 0 notes in 1 process\n";

::testing::AssertionResult shows(const Outcome& outcome, const std::string& pattern) {
  return std::regex_search(outcome.errors, std::regex(pattern)) ? ::testing::AssertionSuccess()
                                                                : ::testing::AssertionFailure()
                                                                      << "no " << pattern << " in\n"
                                                                      << outcome.errors;
}

class Checking : public StockTest {
 protected:
  struct Outcomes {
    Outcome actor;
    Outcome peer;
  };

  void SetUp() override {
    StockTest::SetUp();
    if (!IsSkipped()) {
      std::filesystem::copy(MISTAKES, folder / "mistakes");
    }
  }

  /// `words` are the case and its twin. `actor` is what precedes them in the actor's line.
  [[nodiscard]] Outcomes play(const std::string& words,
                              const std::string& actor = "$V run --check=all ./mistakes",
                              bool crosses_network = false) const {
    const std::string network = crosses_network ? "export VERBENA_NETWORK=on; " : "";
    ChildProcess peer = start(network + "$V run --check=all ./mistakes " + words + " peer",
                              crosses_network ? *other_host : *host);
    return {.actor = start(network + actor + ' ' + words + " actor", *host).finish(2 * patience),
            .peer = peer.finish()};
  }
};

struct Mistake {
  std::string name;
  std::string kind;
  std::string shown;  // A pattern, besides the name of the case.
};

std::ostream& operator<<(std::ostream& out, const Mistake& mistake) { return out << mistake.name; }

std::vector<Mistake> all_mistakes() {
  return {
      {"reused_source", "source-changed",
       R"(error: a write's buffer changed.*\n.*request id 7: 64 of 4,096 bytes at 0x[^]*registered at +mistakes::End::add_region[^]*verbena: error, 3 times: a write's .*\nverbena: 1 error and 0 notes)"},
      {"reused_unsignaled_source", "source-changed", "1 of 64 bytes"},
      {"reused_source_before_answer", "source-changed", "a send's buffer changed.*\n.*1 of 64 bytes"},
      {"cleared_read_target", "target-changed", "1 of 64 bytes"},
      {"forward_read", "missing-fence", "32 bytes at"},
      {"forward_read_inline", "missing-fence", "8 bytes at"},
      {"shared_read_target", "overlapping-targets", "1 bytes at"},
      {"shared_receive_buffer", "overlapping-targets", "32 bytes at"},
      {"shared_buffer_polled_in_time", "overlapping-targets", "64 bytes at"},
      {"early_deregistration", "region-in-use", "deregistered at"},
      {"deregistered_receive", "region-in-use", "deregistered at +mistakes::deregistered_receive"},
      {"early_free", "memory-in-use", "released at"},
      {"early_unmapping", "memory-in-use", "released at"},
      {"early_remapping", "memory-in-use", "released at +mistakes::map_pages"},
      {"stale_cache", "stale-registration", "released at +mistakes::map_pages"},
      {"stale_remote_key", "stale-registration", "a request of its peer"},
      {"short_region", "refused-request", "covers only 63 bytes"},
      {"never_signaled", "nothing-signaled", "its 4 slots"},
      {"overrun", "queue-overrun", "it holds 1,"},
      {"shared_overrun", "queue-overrun", "it holds 1,"},
      {"too_many_reads", "too-many-reads", "3 are outstanding, .* max_dest_rd_atomic is 2"},
      {"forgotten_asynchronous_event", "unacknowledged-events", "ibv_destroy_qp waits for 1 event"},
      {"forgotten_manager_event", "unacknowledged-events", "rdma_destroy_id waits for 1 event"},
      {"forgotten_event", "unacknowledged-events", "ibv_destroy_cq waits for 1 event[^]*is killed"},
      {"long_inline_data", "invalid-post", "ibv_post_send: the inline data is longer"},
      {"receive_after_reset", "invalid-post", "ibv_post_recv: the queue pair is in RESET"},
      {"wrong_key", "failed-request", "the read ended in remote_access_error"},
      {"missing_right", "failed-request", "the read ended in local_protection_error.*local write"},
      {"absent_receive", "failed-request", "the send ended in receiver_not_ready"},
      {"short_receive", "failed-request", "the receive ended in local_length_error"},
      {"range_or_flush", "failed-request", "the write ended in local_protection_error[^]*1 error and"},
      {"leaked_region", "leak", "0 errors and 2 notes"},
      {"small_queue", "small-completion-queue", "it holds 7, .* 8 slots"},
      {"small_queue_for_shared", "small-completion-queue", "it holds 7, .* 8 slots"},
      {"late_receive", "late-receive", "0.64 ms"},
      {"sleep_before_polling", "missed-completion", "waits at +mistakes::await_event"},
      {"much_memory", "locked-memory", "36 KiB, and the limit is 32 KiB"},
      {"granted_inline", "unrequested-space", "max_inline_data of 17, and the program asked for 16"},
      {"granted_slot", "unrequested-space", "max_recv_wr of 1, and the program asked for 0"},
  };
}

class Mistakes : public Checking, public ::testing::WithParamInterface<std::tuple<Mistake, bool>> {};
INSTANTIATE_TEST_SUITE_P(, Mistakes,
                         ::testing::Combine(::testing::ValuesIn(all_mistakes()), ::testing::Bool()),
                         [](const auto& instance) {
                           return std::get<0>(instance.param).name +
                                  (std::get<1>(instance.param) ? "_tcp" : "_shm");
                         });

TEST_P(Mistakes, TheWrongTwinIsReportedAndTheRightOneIsNot) {
  const auto& [mistake, crosses_network] = GetParam();
  const std::string actor = "$V run -q --check=all ./mistakes";
  const Outcome wrong = play(mistake.name + " wrong", actor, crosses_network).actor;
  EXPECT_NE(wrong.status, 0);
  EXPECT_TRUE(shows(wrong, "\\[" + mistake.kind + "\\]\n"));
  EXPECT_TRUE(shows(wrong, mistake.shown));
  EXPECT_TRUE(shows(wrong, R"( at +\S+ \(\S*mistakes/\w+\..pp:\d+\))"));

  const Outcomes right = play(mistake.name + " right", actor, crosses_network);
  for (const Outcome& outcome : {right.actor, right.peer}) {
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.errors, clean_summary);
  }
}

TEST_F(Checking, ANoteFailsTheJobOnlyWithAll) {
  const Outcome outcome = play("leaked_region wrong", "$V run --check ./mistakes").actor;
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(shows(outcome, "verbena note: .*\n  a region\n  registered at +mistakes::leaked_region"));
}

TEST_F(Checking, AWaitWithNothingArmedIsReportedWhileItLasts) {
  const ChildProcess peer = start("$V run ./mistakes forgotten_arming wrong peer", *host);
  ChildProcess actor = start("$V run --check ./mistakes forgotten_arming wrong actor", *host);
  Outcome so_far;
  for (int line = 0; line != 5; ++line) {
    so_far.errors += actor.read_error_line() + '\n';
  }
  EXPECT_TRUE(shows(so_far, R"(^verbena error: [^]*waits at +mistakes::await_event[^]*\[nothing-armed\])"));
}

TEST_F(Checking, AWaitThatAnEventCanEndIsNoMistake) {
  for (const std::string name : {"forgotten_arming", "armed_by_another_thread", "armed_for_solicited"}) {
    for (const bool crosses_network : {false, true}) {
      EXPECT_EQ(play(name + " right", "$V run --check=all ./mistakes", crosses_network).actor.errors,
                clean_summary)
          << name;
    }
  }
}

TEST_F(Checking, AProcessThatFailsGetsNoNotesOnWhatItLeaves) {
  const Outcome outcome = play("exit_after_wrong_key wrong").actor;
  EXPECT_EQ(outcome.status, 3);
  EXPECT_TRUE(shows(outcome, "\nverbena: 1 error and 0 notes in 1 process\n$"));
}

TEST_F(Checking, TheErrorsComeAgainAfterTheNotes) {
  EXPECT_TRUE(shows(
      play("exit_after_wrong_key right").actor,
      R"(\[leak\]\nverbena: error: a request failed; posted at .*failures.cpp.*\nverbena: 1 error and)"));
}

TEST_F(Checking, ItCoversEveryProcessAndIgnoresWhatTheirParentMakesOfThem) {
  const std::string script = "./mistakes forward_read wrong peer & ./mistakes forward_read wrong actor; wait";
  const Outcome outcome =
      start("$V run --check sh -c '" + script + "; " + script + "; true'", *host).finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(shows(
      outcome, "error, 2 times: a write takes its data.*\nverbena: 1 error and 0 notes in 4 processes\n$"));
}

TEST_F(Checking, AJobThatOpensNoDeviceFails) {
  const Outcome outcome = start("$V run --check ibv_devices", *host).finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(shows(outcome, "\\[no-device\\]"));
  EXPECT_EQ(expect_to_run("$V run --check=all ibv_devinfo", *host).errors, clean_summary);
}

TEST_F(Checking, TheProgramsStatusAndSignalsAreTheCommands) {
  EXPECT_EQ(start("$V run --check sh -c 'exit 7'", *host).wait(), 7);
  EXPECT_EQ(start("$V run --check no-such-program", *host).wait(), 127);
  EXPECT_EQ(start("$V run --check sh -c 'kill -USR1 $$'", *host).wait(), 128 + SIGUSR1);
  EXPECT_EQ(start("$V run --check sh -c 'trap \"exit 9\" TERM; kill $PPID; sleep 60 >&- 2>&- & wait'", *host)
                .wait(),
            9);
  const std::string masks = " grep -E 'Sig(Blk|Ign)' /proc/self/status";
  EXPECT_EQ(start("$V run --check" + masks, *host).finish().output, start(masks, *host).finish().output);
  EXPECT_EQ(start("echo verbena-*", *host).finish().output, "verbena-*\n") << "its socket is left behind";
}

TEST_F(Checking, ASuppressionNamesAKindAndAFunctionFileOrModule) {
  const auto status_with = [&](const std::string& rule) {
    const std::string file = "printf '# Why.\\r\\n\\n %s \\r\\n' '" + rule + "' >known; ";
    return play("forward_read wrong", file + "$V run --check --suppressions known ./mistakes").actor.status;
  };
  for (const char* rule : {"missing-fence:*::forward_*", "missing-fence: mistakes::End::try_post",
                           "*:buffers.cpp", "missing-*:mistakes"}) {
    EXPECT_EQ(status_with(rule), 0) << rule;
  }
  EXPECT_EQ(status_with("missing-fence:mistakes::forward"), 1);
  EXPECT_EQ(status_with("leak:mistakes::forward_read"), 1);
}

TEST_F(Checking, TheFindingsGoIntoJson) {
  EXPECT_EQ(play("reused_source wrong", "$V run --check --json found.json ./mistakes").actor.status, 1);
  EXPECT_EQ(expect_to_run("jq -c '[.errors, .notes, .processes, (.findings[] | .kind, .severity, .count, "
                          "(.places[0] | .label, .stack[2].function, .stack[2].line > 0))]' found.json",
                          *host)
                .output,
            R"([1,0,1,"source-changed","error",3,"posted at","mistakes::reused_source",true])"
            "\n");
}

TEST_F(Checking, BadOptionsAreRefusedBeforeTheProgramRuns) {
  for (const auto& [options, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--check=some", "neither errors nor all"},
           {"--json found", "need --check"},
           {"--check --json missing/found", "missing/found"},
           {"--check --suppressions missing", "cannot read missing"},
           {"--check --suppressions <(echo; echo leek:main)", ":2: 'leek' is no kind"},
           {"--check --suppressions <(echo leak)", ":1: expected KIND:PATTERN"}}) {
    const Outcome outcome = start("$V run " + options + " echo ran", *host).finish();
    EXPECT_NE(outcome.status, 0);
    EXPECT_EQ(outcome.output, "");
    EXPECT_TRUE(shows(outcome, cause));
  }
  EXPECT_EQ(start("$V run --check --print-env", *host).wait(), 2);
}

TEST_F(Checking, AProcessThatCannotReachTheCommandSaysSo) {
  const Outcome outcome =
      start("$V run --check env VERBENA_SUPERVISOR=0:missing ibv_devinfo", *host).finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(shows(outcome, "this process is not checked"));
}

TEST_F(Checking, AddressSanitizerSeesTheDeviceAtEverySizeAndTheProgramTooEarly) {
  std::filesystem::copy(PROGRAMS_FOLDER "/mistakes", folder);
  expect_to_run("g++ -std=c++20 -g1 -fsanitize=address main.cpp accesses.cpp -libverbs", *host);
  for (const std::string name : {"freed_16", "freed_1000", "freed_16384"}) {
    for (const std::string actor : {"$V run ./a.out", "$V run --check ./a.out"}) {
      EXPECT_TRUE(shows(play(name + " wrong", actor).actor, "heap-use-after-free[^]*WRITE of size"));
      EXPECT_EQ(play(name + " right", actor).actor.status, 0);
    }
  }
  for (const std::string name : {"peek_at_receive", "peek_at_read"}) {
    EXPECT_TRUE(shows(play(name + " wrong", "$V run --check ./a.out").actor,
                      R"(use-after-poison[^]*#0 .*accesses.cpp:\d+)"));
    EXPECT_EQ(play(name + " right", "$V run --check ./a.out", true).actor.errors, clean_summary);
  }
}

TEST_F(Checking, ValgrindSeesThemTooAndWhatHasLandedIsInitialised) {
  const std::string actor = "$V run --check valgrind -q ./mistakes";
  EXPECT_TRUE(
      shows(play("peek_at_read wrong", actor).actor, R"(Invalid read of size 1\n.* at .*accesses.cpp:\d+)"));
  EXPECT_EQ(play("peek_at_read right", actor).actor.errors, clean_summary);
  EXPECT_TRUE(shows(play("freed_16 wrong", actor).actor, "Invalid write[^]*free'd"));
  EXPECT_TRUE(shows(play("use_what_peer_wrote wrong", actor).actor, "uninitialised value"));
  EXPECT_EQ(play("use_what_peer_wrote right", actor).actor.errors, clean_summary);
}

TEST_F(Checking, AProgramOnTheCppApiIsCheckedToo) {
  std::filesystem::copy(API_MISTAKES, folder / "api");
  for (const auto& [name, kind] :
       {std::pair<std::string, std::string>{"reused", "source-changed"}, {"unmapped", "memory-in-use"}}) {
    const Outcome wrong = start("$V run --check ./api wrong " + name, *host).finish();
    EXPECT_EQ(wrong.status, 1);
    EXPECT_TRUE(shows(wrong, R"(posted at +touch_source \(\S*api_mistakes.cpp:\d+\)[^]*\[)" + kind));
    EXPECT_EQ(expect_to_run("$V run --check=all ./api right " + name, *host).errors, clean_summary);
  }
}

TEST_F(Checking, ALeakIsToldFromWhatTheLibraryKeepsForSocketsAndChannels) {
  std::filesystem::copy(API_MISTAKES, folder / "api");
  // The region keeps its domain.
  EXPECT_TRUE(shows(start("$V run --check ./api wrong leaked", *host).finish(),
                    "a region\n  registered at +leak_beside_sockets[^]*0 errors and 2 notes"));
  EXPECT_EQ(expect_to_run("$V run --check=all ./api right leaked", *host).errors, clean_summary);
}

TEST_F(Checking, TheLibrarysOwnSocketsAndChannelsRaiseNoFalseAlarm) {
  for (const std::string test : {"stream-bw", "message-lat", "rpc-rate"}) {
    const Outcome outcome = expect_to_run(
        "$V run --check $V bench " + test + " --size 8 --size 256k --seconds 0.1 --wait sleep", *host);
    EXPECT_TRUE(shows(outcome, "0 errors and .* in 2 processes"));
    EXPECT_FALSE(shows(outcome, "\\[leak\\]")) << outcome.errors;
  }
}

}  // namespace
}  // namespace verbena::test
