#include "support/errors.hpp"

#include <set>
#include <sstream>

#include "verbena/verbs/work_completion.hpp"

namespace verbena::test {
namespace {

static_assert(std::is_nothrow_copy_constructible_v<Error>);

TEST(Error, SaysOperationCauseAndRemedyOnOneLine) {
  const Error error(Errc::limit_reached, "register {memory}", "100% is in use", "raise the limit");
  EXPECT_STREQ(error.what(), "register {memory}: 100% is in use; raise the limit");
  EXPECT_EQ(error.operation(), "register {memory}");
  EXPECT_EQ(error.cause(), "100% is in use");
  EXPECT_EQ(error.remedy(), "raise the limit");
  EXPECT_STREQ(Error(Errc::timed_out, "wait").what(), "wait: timed out");
}

TEST(Error, CodesEqualTheirStandardTwins) {
  EXPECT_EQ(make_error_code(Errc::timed_out), std::errc::timed_out);
  EXPECT_EQ(make_error_code(Errc::refused), std::errc::connection_refused);
  EXPECT_EQ(make_error_code(Errc::address_in_use), std::errc::address_in_use);
  EXPECT_NE(make_error_code(Errc::rejected), std::errc::connection_refused);
  EXPECT_FALSE(make_error_code(Errc::none));
}

TEST(Error, EveryCodeHasWordsOfItsOwn) {
  const int last = static_cast<int>(Errc::unconfirmed);
  std::set<std::string> messages{error_category().message(last + 1)};
  for (int code = 0; code <= last; ++code) {
    EXPECT_TRUE(messages.insert(error_category().message(code)).second) << code;
  }
}

TEST(Error, ACompletionStatusCanBeItsCode) {
  const Error error(CompletionStatus::local_length_error, "receive");
  EXPECT_EQ(error.code(), CompletionStatus::local_length_error);
  EXPECT_NE(error.code(), Errc::invalid_argument) << "the two have the same number";
  EXPECT_NE(error.cause().find("longer than the receive"), std::string::npos);
  EXPECT_EQ(to_string(CompletionStatus::remote_access_error), "remote_access_error");
}

TEST(Result, ThrowsOnlyOnFailure) {
  EXPECT_TRUE(Result());
  EXPECT_FALSE(Result(Errc::closed));
  EXPECT_EQ(PollResult(Errc::none, 3).throw_if_failed(), 3U);
  EXPECT_ERROR(PollResult(Errc::timed_out).throw_if_failed(), Errc::timed_out);
  EXPECT_ERROR(PostResult(Errc::queue_full, 2).throw_if_failed(), Errc::queue_full, "post: queue full");
}

TEST(Result, ARefusedPostSaysWhatToDo) {
  EXPECT_ERROR(PostResult(Errc::queue_full).throw_if_failed(), Errc::queue_full, "signal one request");
  EXPECT_ERROR(PostResult(Errc::not_connected).throw_if_failed(), Errc::not_connected, "during set-up");
  EXPECT_ERROR(PostResult(Errc::closed).throw_if_failed(), Errc::closed, "post: closed");
}

TEST(Result, ComparesWithACode) {
  EXPECT_TRUE(PollResult(Errc::timed_out) == Errc::timed_out);
  EXPECT_TRUE(CloseResult() != Errc::peer_stalled);
  EXPECT_ERROR(CloseResult(Errc::timed_out).throw_if_failed(), Errc::timed_out, "close: timed out");
}

TEST(Enums, AreWrittenByName) {
  std::ostringstream out;
  out << Errc::timed_out << ' ' << CompletionStatus::flushed << ' ' << Opcode::fetch_add;
  EXPECT_EQ(out.str(), "timed_out flushed fetch_add");
}

}  // namespace
}  // namespace verbena::test
