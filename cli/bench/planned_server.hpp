#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/test.hpp"
#include "wire.hpp"

namespace verbena::cli {

/// The server of a test whose client connects, and then sends its plan. `Client` owns one connection.
template <typename Client>
class PlannedServer : public BenchServer {
 public:
  explicit PlannedServer(Admission admission) : admission_(std::move(admission)) {}

  Plan serve(Timeout timeout) final {
    for (const Deadline deadline = timeout.deadline();;) {
      Client client = accept(deadline);
      if (const std::optional<Plan> plan = admit(client)) {
        follow(client, *plan);
        return *plan;
      }
    }
  }

 private:
  virtual Client accept(Deadline deadline) = 0;
  /// What the client sent as its plan, or nothing if it left or stayed silent.
  virtual std::optional<std::vector<std::byte>> hear_plan(Client& client, Timeout timeout) = 0;
  /// A client that has left is no failure.
  virtual void refuse(Client& client, std::string_view reason, Timeout timeout) = 0;
  virtual void follow(Client& client, const Plan& plan) = 0;

  std::optional<Plan> admit(Client& client) {
    constexpr std::chrono::seconds time_to_speak{5};
    const auto request = hear_plan(client, time_to_speak);
    try {
      return request ? std::optional(admission_.admit(*request)) : std::nullopt;
    } catch (const ProtocolError& error) {
      refuse(client, error.what(), time_to_speak);
      return std::nullopt;
    }
  }

  Admission admission_;
};

}  // namespace verbena::cli
