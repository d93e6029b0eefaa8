#include "run/fault_options.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <random>

#include "settings/clause.hpp"
#include "settings/faults.hpp"

namespace verbena::cli {

void FaultOptions::declare(Arguments& arguments) {
  arguments.option("--fault", "KIND[,KEY=VALUE...]",
                   "Inject a fault of the kind fail, error, delay or partition. Give it once for each",
                   [this](const std::string& text) {
                     has_random_fault_ |= settings::parse_fault(text).is_random();
                     faults_.push_back(text);
                   });
  arguments.flag("--shuffle", shuffles_, "Take every liberty with timing and order that an adapter may");
  arguments.option("--seed", "N", "Repeat the random choices of the run that printed this seed",
                   [this](const std::string& text) { seed_ = settings::parse_seed(text); });
}

void FaultOptions::prepare() {
  if (shuffles_ || has_random_fault_) {
    if (!seed_) {
      seed_ = std::random_device()();
    }
    fmt::print(stderr, "verbena: --seed {} repeats this run's choices\n", *seed_);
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

}  // namespace verbena::cli
