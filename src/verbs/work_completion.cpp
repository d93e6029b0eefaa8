#include "verbena/verbs/work_completion.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/immortal.hpp"
#include "provider/queues.hpp"

namespace verbena {
namespace {

struct StatusInfo {
  CompletionStatus status;
  std::string_view name;
  std::string_view description;
};

constexpr std::array status_table = std::to_array<StatusInfo>({
    {CompletionStatus::success, "success", "success"},
    {CompletionStatus::local_length_error, "local_length_error",
     "local length error: the message is longer than the receive"},
    {CompletionStatus::local_operation_error, "local_operation_error",
     "local operation error: the device found the request malformed"},
    {CompletionStatus::local_protection_error, "local_protection_error",
     "local protection error: the memory is no longer registered, is too short, or lacks "
     "Access::local_write"},
    {CompletionStatus::flushed, "flushed", "flushed: the connection had failed or ended"},
    {CompletionStatus::bad_response, "bad_response", "bad response: the peer's answer makes no sense"},
    {CompletionStatus::local_access_error, "local_access_error",
     "local access error: the peer wrote where it may not"},
    {CompletionStatus::remote_invalid_request, "remote_invalid_request",
     "remote invalid request: the peer takes no such request, as when its receive is too short"},
    {CompletionStatus::remote_access_error, "remote_access_error",
     "remote access error: a remote key, range or right is wrong"},
    {CompletionStatus::remote_operation_error, "remote_operation_error",
     "remote operation error: the peer could not carry the request out"},
    {CompletionStatus::retry_exceeded, "retry_exceeded",
     "retry exceeded: the peer is dead or out of reach, or its queue pair has failed"},
    {CompletionStatus::receiver_not_ready, "receiver_not_ready",
     "receiver not ready: the peer posted no receive in the time allowed"},
    {CompletionStatus::remote_aborted, "remote_aborted", "remote aborted: the peer broke the operation off"},
    {CompletionStatus::fatal_error, "fatal_error", "fatal error: the device failed"},
    {CompletionStatus::response_timeout, "response_timeout",
     "response timeout: the peer's answer did not come"},
    {CompletionStatus::general_error, "general_error", "general error"},
});

const StatusInfo& info_of(CompletionStatus status) noexcept {
  const auto* found = std::ranges::find(status_table, status, &StatusInfo::status);
  return found != status_table.end() ? *found : status_table.back();
}

class CompletionCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "verbena completion"; }
  [[nodiscard]] std::string message(int value) const override {
    return std::string(info_of(static_cast<CompletionStatus>(value)).description);
  }
};

}  // namespace

std::string_view to_string(CompletionStatus status) noexcept { return info_of(status).name; }

std::string_view to_string(Opcode opcode) noexcept {
  switch (opcode) {
    case Opcode::send:
      return "send";
    case Opcode::write:
      return "write";
    case Opcode::read:
      return "read";
    case Opcode::compare_swap:
      return "compare_swap";
    case Opcode::fetch_add:
      return "fetch_add";
    case Opcode::receive:
      return "receive";
    case Opcode::receive_write_immediate:
      return "receive_write_immediate";
  }
  return "unknown";
}

const std::error_category& completion_category() noexcept { return base::immortal<CompletionCategory>(); }

Error provider::request_error(CompletionStatus status, std::optional<Opcode> opcode, std::uint64_t id,
                              std::string_view peer, std::string_view cause) {
  const std::string request =
      opcode ? fmt::format("{} (request id {})", to_string(*opcode), id) : fmt::format("request id {}", id);
  return {status, peer.empty() ? request : fmt::format("{} with {}", request, peer), cause};
}

void WorkCompletion::throw_failure() const {
  throw provider::request_error(status(), std::nullopt, id(), {});
}

}  // namespace verbena
