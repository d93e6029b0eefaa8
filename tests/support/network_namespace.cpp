#include "support/network_namespace.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <stdexcept>
#include <system_error>

#include "support/child_process.hpp"

namespace verbena::test {
namespace {

int open_thread_network() { return ::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }

void return_to_network(int home) {
  ::setns(home, CLONE_NEWNET);
  ::close(home);
}

[[noreturn]] void throw_network_error(int home, const char* operation) {
  const int error = errno;
  ::close(home);
  throw std::system_error(error, std::generic_category(), operation);
}

}  // namespace

NetworkNamespace::Visit::Visit(const NetworkNamespace& network) : home_(open_thread_network()) {
  if (::setns(network.descriptor_, CLONE_NEWNET) != 0) {
    throw_network_error(home_, "enter a network namespace");
  }
}

NetworkNamespace::Visit::~Visit() { return_to_network(home_); }

std::optional<std::string> NetworkNamespace::why_unavailable() {
  try {
    const NetworkNamespace trial;
    return std::nullopt;
  } catch (const std::exception& error) {
    return std::string("network namespaces need root and iproute2: ") + error.what();
  }
}

NetworkNamespace::NetworkNamespace() {
  const int home = open_thread_network();
  if (::unshare(CLONE_NEWNET) != 0) {
    throw_network_error(home, "make a network namespace");
  }
  descriptor_ = open_thread_network();
  return_to_network(home);
  run({"ip", "link", "set", "lo", "up"});
}

NetworkNamespace::~NetworkNamespace() { ::close(descriptor_); }

void NetworkNamespace::run(const std::vector<std::string>& command) const {
  const Outcome outcome = run_command(command, {.network = this});
  if (outcome.status != 0) {
    throw std::runtime_error(command.at(0) + " failed: " + outcome.errors);
  }
}

void NetworkNamespace::link(const std::string& address, const NetworkNamespace& other,
                            const std::string& other_address) const {
  const std::string other_path =
      "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(other.descriptor_);
  run({"ip", "link", "add", "name", "wire", "type", "veth", "peer", "name", "wire", "netns", other_path});
  for (const auto& [end, own] : {std::pair(this, address), {&other, other_address}}) {
    end->run({"ip", "address", "add", own, "dev", "wire"});
    end->run({"ip", "link", "set", "wire", "up"});
  }
}

void NetworkNamespace::drop_incoming() const {
  run({"nft",
       "add table inet partition; "
       "add chain inet partition input { type filter hook input priority 0; policy drop; }"});
}

}  // namespace verbena::test
