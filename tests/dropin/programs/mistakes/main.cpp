// Small wrong programs for `verbena run --check`, each with a correct twin.
//
//   mistakes CASE wrong|right actor|peer
//
// The actor makes the mistake. The two processes meet through named pipes in their working directory.

#include <map>

#include "end.hpp"

namespace {

std::map<std::string_view, mistakes::Case>& all_cases() {
  static std::map<std::string_view, mistakes::Case> cases;
  return cases;
}

}  // namespace

mistakes::Cases::Cases(std::initializer_list<Case> cases) {
  for (const Case& one : cases) {
    all_cases().emplace(one.name, one);
  }
}

int main(int count, char** arguments) {
  mistakes::need(count == 4);
  const mistakes::Case& chosen = all_cases().at(arguments[1]);
  ::alarm(120);  // It ends by itself, whatever happens.
  mistakes::End end(std::string_view(arguments[3]) == "actor", std::string_view(arguments[2]) == "wrong",
                    chosen.shape);
  (end.is_actor ? chosen.actor : chosen.peer)(end);
}
