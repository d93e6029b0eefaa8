#include "faults/restrictions.hpp"

#include <fcntl.h>
#include <grp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <system_error>

#include "support/scale.hpp"

namespace verbena::test {
namespace {

void insist(bool succeeded, const std::string& what) {
  if (!succeeded) {
    throw std::system_error(errno, std::generic_category(), what);
  }
}

}  // namespace

DescriptorsLeft::DescriptorsLeft(std::size_t count) {
  for (int filler = 0; (filler = ::open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) {
    fillers_.push_back(filler);
  }
  for (; count > 0; --count) {
    insist(!fillers_.empty() && ::close(fillers_.back()) == 0, "leave a descriptor");
    fillers_.pop_back();
  }
}

DescriptorsLeft::~DescriptorsLeft() { std::ranges::for_each(fillers_, &::close); }

std::optional<std::string> why_descriptors_cannot_run_out() {
  if (under_sanitizer() && !under_thread_sanitizer()) {
    return "UndefinedBehaviorSanitizer needs a pipe to check a virtual call";
  }
  return std::nullopt;
}

void become(uid_t user) {
  insist(::setgroups(0, nullptr) == 0 && ::setresgid(user, user, user) == 0 &&
             ::setresuid(user, user, user) == 0,
         "become another user");
  // The change has cleared both. The first lets the process read its own entries in /proc.
  ::prctl(PR_SET_DUMPABLE, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void refuse_system_call(const std::string& name) {
  const int number = ::seccomp_syscall_resolve_name(name.c_str());
  const std::unique_ptr<void, void (*)(scmp_filter_ctx)> filter(::seccomp_init(SCMP_ACT_ALLOW),
                                                                &::seccomp_release);
  insist(::seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_TSYNC, 1) == 0 &&
             ::seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(EPERM), number, 0) == 0 &&
             ::seccomp_load(filter.get()) == 0 && ::syscall(number, -1, 0, 0, 0, 0, 0) == -1 &&
             errno == EPERM,
         "refuse " + name);
}

}  // namespace verbena::test
