#include "support/deviations.hpp"

#include <fnmatch.h>
#include <gtest/gtest.h>

#include <iostream>
#include <string>
#include <vector>

namespace verbena::test {
namespace {

using Status = CompletionStatus;

struct OtherStatus {
  Status expected;
  Status reported;
};

struct Deviation {
  const char* target;  // A shell pattern for the target's name.
  const char* test;    // A shell pattern for "Suite.Case", in which "@(a|b)" is either.
  const char* reason;  // What the device does instead.
  std::optional<OtherStatus> status{};
};

// Where a device that is not ours departs from verbs. If only a status differs, the test runs and takes that
// one too. Any other is skipped. Both print the reason. A feature that a connection's capabilities rule out
// needs no entry, and the software device never gets one. docs/contributors/drivers.md says what each means
// for an application.
const std::vector<Deviation>& known_deviations() {
  constexpr const char* cut_short = "a request that the peer cuts short ends in a local operation error";
  constexpr const char* first_error =
      "@(Failures.TheQueuePairRemembersItsFirstError|Transferring.AFailedRequestIsRemembered*)";
  static const std::vector<Deviation> table{
      {"rxe*", "@(Failures|Lifetimes).*", "it flushes a send or write whose local key is bad",
       OtherStatus{Status::local_protection_error, Status::flushed}},
      {"rxe*", first_error, "it flushes a write whose local key is bad, and so names no request"},
      {"rxe*", "@(Failures|Lifetimes).AReceive*", "it has one status for every receive that fails",
       OtherStatus{Status::local_protection_error, Status::local_operation_error}},
      {"rxe*", "@(Failures.AShortReceive*|SharedReceives.Outlive*)",
       "it has one status for every receive that fails",
       OtherStatus{Status::local_length_error, Status::local_operation_error}},
      {"rxe*", "Failures.AShortReceive*", "it has one status for every receive that fails",
       OtherStatus{Status::remote_invalid_request, Status::remote_operation_error}},
      {"rxe*", "Atomics.AMisalignedOne*", "its library refuses to post a misaligned atomic",
       OtherStatus{Status::remote_invalid_request, Status::flushed}},
      {"rxe*", "Completions.AFailureCountsAsSolicited", "a failure raises no solicited event"},
      {"siw*", "@(Failures|Lifetimes).*", "it calls a bad local key an operation error",
       OtherStatus{Status::local_protection_error, Status::local_operation_error}},
      {"siw*", first_error, "it calls a bad local key an operation error"},
      {"siw*", "@(Failures|Lifetimes).AReceive*", "it calls a receive with a bad key a general error",
       OtherStatus{Status::local_protection_error, Status::general_error}},
      {"siw*", "Failures.*", cut_short,
       OtherStatus{Status::remote_access_error, Status::local_operation_error}},
      {"siw*", "Failures.*", cut_short,
       OtherStatus{Status::remote_operation_error, Status::local_operation_error}},
      {"siw*", "Failures.*", cut_short,
       OtherStatus{Status::remote_invalid_request, Status::local_operation_error}},
      {"siw*", "Failures.QueuedAndLater*", "it may flush a request whose local key is bad",
       OtherStatus{Status::local_protection_error, Status::flushed}},
      {"siw*", "Transfers.AChainOfMixedRequestsCompletesInOrder",
       "it completes a send or write ahead of an earlier read"},
      {"siw*", "@(Completions.SolicitedOnlyIgnoresOtherMessages|Methods.ANotificationRequestArmsOnEachRun)",
       "it raises no solicited event, so verbena arms it for every completion"},
      {"siw*",
       "@(MessageClosing.AMessageThatThePeerNeverFetched*|ChannelRequests.ABufferGoesIntoABuffer*|"
       "AsioMessages.CancellingAPostedRequest*)",
       "it raises no solicited event, so every offer wakes the service, which fetches it"},
      {"dropin",
       "@(Addresses.AListenerThatAllowsEverything*|Fallback.NeverFollowsARejection|Fallback."
       "LeavesASlowServer*)",
       "its listeners are the software device's, and hold the same ports"},
      {"dropin", "Failures.ALocalFaultLeavesThePeerHealthy", "resetting a queue pair disconnects its peer"},
  };
  return table;
}

bool applies(const Deviation& known, std::string_view target, std::string_view test) {
  return ::fnmatch(known.target, std::string(target).c_str(), FNM_EXTMATCH) == 0 &&
         ::fnmatch(known.test, std::string(test).c_str(), FNM_EXTMATCH) == 0;
}

}  // namespace

std::optional<std::string_view> deviation(std::string_view target, std::string_view test) {
  for (const Deviation& known : known_deviations()) {
    if (!known.status && applies(known, target, test)) {
      return known.reason;
    }
  }
  return std::nullopt;
}

bool counts_as(CompletionStatus reported, CompletionStatus expected) {
  const ::testing::TestInfo* running = ::testing::UnitTest::GetInstance()->current_test_info();
  if (reported == expected || running == nullptr) {
    return reported == expected;
  }
  const std::string name = running->name();  // "Case/target"
  const std::string target = name.substr(name.find('/') + 1);
  const std::string test = running->test_suite_name() + ('.' + name.substr(0, name.find('/')));
  for (const Deviation& known : known_deviations()) {
    if (known.status && known.status->expected == expected && known.status->reported == reported &&
        applies(known, target, test)) {
      std::cout << target << " deviates: " << known.reason << '\n';
      return true;
    }
  }
  return false;
}

}  // namespace verbena::test
