#include "support/verbs/verbs_test.hpp"

#include <ostream>

namespace verbena {

void PrintTo(const WorkCompletion& completion, std::ostream* out) {
  test::PrintTo(test::Report{completion.id(), completion.status()}, out);
}

void PrintTo(CompletionStatus status, std::ostream* out) { *out << to_string(status); }

void PrintTo(EventType type, std::ostream* out) { *out << to_string(type); }

}  // namespace verbena

namespace verbena::test {

void PrintTo(const Report& report, std::ostream* out) {
  *out << "request " << report.id << ": " << to_string(report.status);
}

::testing::AssertionResult stays_empty(const CompletionQueue& queue) {
  WorkCompletion completion;
  const PollResult result = queue.wait({&completion, 1}, a_moment);
  if (result.code() == Errc::timed_out) {
    return ::testing::AssertionSuccess();
  }
  result.throw_if_failed();
  return ::testing::AssertionFailure() << "it reported " << ::testing::PrintToString(completion);
}

::testing::AssertionResult is_refused(const Side& side, const SendRequest& request, CompletionStatus status) {
  constexpr std::uint64_t id = 77;
  const bool iwarp = !side.queue.capabilities().confirms_delivery;
  const bool has_answer = request.opcode != Opcode::send && request.opcode != Opcode::write;
  const bool may_succeed = iwarp && !has_answer;
  const bool may_flush = iwarp && (!has_answer || side.id.transport() == Transport::hardware);

  side.post(request.with_id(id).signaled());
  const WorkCompletion completion = side.next_send();
  if (completion != failed(id, status) && !(may_succeed && completion == succeeded(id)) &&
      !(may_flush && completion == flushed(id))) {
    return ::testing::AssertionFailure() << "got " << ::testing::PrintToString(completion);
  }
  if (!side.fails()) {
    return ::testing::AssertionFailure() << "the queue pair did not fail";
  }
  return ::testing::AssertionSuccess();
}

void VerbsTest::connect(const SideOptions& client_options, const SideOptions& server_options) {
  const auto name = [](const SideOptions& options) {
    return std::string(options.placement == Placement::allocated ? "allocated" : "ordinary");
  };
  trace_.reset();
  trace_.emplace(__FILE__, __LINE__,
                 "memory: the client's " + name(client_options) + ", the server's " + name(server_options));
  Pair pair = connect_pair(target(), client_options, server_options);
  client = std::move(pair.client);
  server = std::move(pair.server);
}

void VerbsTest::with_every_placement(const std::function<void()>& body) {
  for (const Placement at_client : placements) {
    for (const Placement at_server : placements) {
      connect({.placement = at_client}, {.placement = at_server});
      body();
      if (HasFailure() || IsSkipped()) {
        return;
      }
    }
  }
}

}  // namespace verbena::test
