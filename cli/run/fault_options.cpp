#include "run/fault_options.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "settings/clause.hpp"
#include "settings/devices.hpp"
#include "settings/faults.hpp"
#include "supervision/roll_call.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

void check_device(const std::string& name, const std::string& clauses) {
  std::vector<std::string> names;
  for (const settings::Adapter& adapter : settings::parse_devices(clauses)) {
    names.push_back(adapter.name);
  }
  if (name != "software" && std::ranges::count(names, name) == 0) {
    throw UsageError(fmt::format("--fault: '{}' is no device; there are: {}, and software for the C++ API",
                                 name, fmt::join(names, ", ")));
  }
}

}  // namespace

void FaultOptions::declare(Arguments& arguments) {
  arguments.option("--fault", "KIND[,KEY=VALUE...]",
                   fmt::format("Inject a fault. Give it once for each. The kinds are {}", kinds_of_fault),
                   [this](const std::string& text) {
                     has_random_fault_ |= settings::parse_fault(text).is_random();
                     faults_.push_back(text);
                   });
  arguments.flag("--shuffle", shuffles_, "Take every liberty with timing and order that an adapter may");
  arguments.option("--seed", "N", "Repeat the random choices of the run that printed this seed",
                   [this](const std::string& text) { seed_ = settings::parse_seed(text); });
}

std::uint64_t announce_seed(std::optional<std::uint64_t> given) {
  const std::uint64_t seed = given ? *given : std::random_device()();
  fmt::print(stderr, "verbena: --seed {} repeats this run's choices\n", seed);
  return seed;
}

void FaultOptions::prepare(const std::vector<std::string>& devices) {
  const char* const inherited = std::getenv(settings::devices_variable);  // NOLINT(concurrency-mt-unsafe)
  for (const std::string& text : faults_) {
    if (const std::string device = settings::parse_fault(text).device; !device.empty()) {
      check_device(device,
                   devices.empty() && inherited != nullptr ? inherited : settings::join_clauses(devices));
    }
  }
  if (shuffles_ || has_random_fault_) {
    seed_ = announce_seed(seed_);
  }
}

std::vector<std::pair<std::string, std::string>> FaultOptions::environment() const {
  std::vector<std::pair<std::string, std::string>> all;
  if (!faults_.empty()) {
    all.emplace_back(settings::faults_variable, settings::join_clauses(faults_));
  }
  if (shuffles_) {
    all.emplace_back(settings::shuffle_variable, "1");
  }
  if (seed_) {
    all.emplace_back(settings::seed_variable, std::to_string(*seed_));
  }
  return all;
}

bool FaultOptions::names_a_program() const {
  return std::ranges::any_of(
      faults_, [](const std::string& text) { return !settings::parse_fault(text).program.empty(); });
}

void FaultOptions::read(const supervision::Record& record) {
  if (record.size() == 2 && record.front() == supervision::program_topic) {
    programs_.insert(record.back());
  }
}

void FaultOptions::conclude() const {
  const std::string users =
      programs_.empty() ? "no program used a device"
                        : fmt::format("the programs that used a device were: {}", fmt::join(programs_, ", "));
  for (const std::string& text : faults_) {
    if (const std::string program = settings::parse_fault(text).program;
        !program.empty() && !programs_.contains(program)) {
      fmt::print(stderr, "verbena fault: '{}' never fired; {}\n", text, printable(users));
    }
  }
}

}  // namespace verbena::cli
