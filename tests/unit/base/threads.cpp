#include "verbena/base/threads.hpp"

#include <sched.h>

#include <filesystem>
#include <fstream>

#include "support/support.hpp"
#include "support/verbs/side.hpp"

namespace verbena::test {
namespace {

// Whether there are threads with the library's name, and all may run on exactly `cpus`.
bool library_threads_run_on(const cpu_set_t& cpus) {
  bool found = false;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    cpu_set_t allowed{};
    if (name.starts_with("verbena-") &&
        ::sched_getaffinity(std::stoi(task.path().filename()), sizeof allowed, &allowed) == 0) {
      if (!CPU_EQUAL(&allowed, &cpus)) {
        return false;
      }
      found = true;
    }
  }
  return found;
}

TEST(BackgroundThreads, HaveNamesAndCanBePinnedAndReleased) {
  cpu_set_t all{};
  cpu_set_t one{};
  ::sched_getaffinity(0, sizeof all, &all);
  const auto cpu = static_cast<unsigned>(::sched_getcpu());
  CPU_SET(cpu, &one);

  pin_background_threads({cpu});
  const Pair pair = connect_pair(Target::parse("shm=shm@127.0.0.1"));
  EXPECT_TRUE(eventually([&] { return library_threads_run_on(one); }));
  pin_background_threads({});
  EXPECT_TRUE(library_threads_run_on(all));
  EXPECT_ERROR(pin_background_threads({100'000}), Errc::invalid_argument, "100000");
}

}  // namespace
}  // namespace verbena::test
