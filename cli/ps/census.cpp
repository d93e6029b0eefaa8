#include "ps/census.hpp"

#include <poll.h>

#include <algorithm>
#include <optional>
#include <set>

namespace verbena::cli {

Census CensusTaker::take() {
  const std::set<std::string> doors = list_doors();
  for (auto& [door, call] : calls_) {
    call.read();  // A late answer is out of date.
  }
  std::erase_if(calls_,
                [&](const auto& entry) { return entry.second.is_over() || !doors.contains(entry.first); });

  Census census{.time = std::chrono::steady_clock::now()};
  for (const std::string& door : doors) {
    const pid_t process = census.doors[door] =
        calls_.try_emplace(door, door, supervision::status_inquiry).first->second.process();
    if (process != 0) {
      census.processes.try_emplace(process);
    } else {
      calls_.erase(door);
    }
  }
  wait_for_answers(census);
  for (auto& [door, call] : calls_) {
    Census::Process& process = census.processes.at(call.process());
    call.is_overdue = !call.is_over() && !process.is_stopped;
    if (auto device = call.is_over() ? supervision::from_answer(call.answer()) : std::nullopt) {
      process.has_answered = true;
      if (std::ranges::count(process.devices, device->identity, &supervision::DeviceStatus::identity) == 0) {
        process.devices.push_back(std::move(*device));
      }
    }
  }
  std::erase_if(census.processes,
                [](const auto& entry) { return !entry.second.has_answered && entry.second.name.empty(); });
  return census;
}

void CensusTaker::wait_for_answers(Census& census) {
  constexpr std::chrono::seconds patience{3};
  constexpr int step_in_milliseconds = 100;  // A process may be stopped meanwhile.
  for (std::vector<pollfd> awaited;; awaited.clear()) {
    for (auto& [number, process] : census.processes) {
      if (std::optional<ProcessState> state = state_of(number)) {
        process.name = std::move(state->name);
        process.is_stopped = state->is_stopped;
      }
    }
    for (auto& [door, call] : calls_) {
      call.read();
      if (!call.is_over() && !call.is_overdue && !census.processes.at(call.process()).is_stopped) {
        awaited.push_back({.fd = call.socket(), .events = POLLIN, .revents = 0});
      }
    }
    if (awaited.empty() || std::chrono::steady_clock::now() > census.time + patience) {
      return;
    }
    ::poll(awaited.data(), awaited.size(), step_in_milliseconds);
  }
}

}  // namespace verbena::cli
