#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace verbena::test::ibv {

/// Orders for two stations. They follow from a seed alone, and never from an answer.
struct Script {
  struct Step {
    std::size_t station;
    std::string order;
  };

  std::string opening;  ///< What both open.
  std::vector<Step> steps{};
  std::vector<std::string> questions;  ///< For both, after each step.
};

/// Requests between two queue pairs, until one of them is meant to fail.
Script traffic_script(std::uint64_t seed);
/// One queue pair wanders through its states, and the other verbs are called on its objects.
Script transition_script(std::uint64_t seed);
/// A connection is made and ended, with calls left out and put in.
Script manager_script(std::uint64_t seed);

}  // namespace verbena::test::ibv
