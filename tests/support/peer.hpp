#pragma once

#include <functional>
#include <string>
#include <vector>

// The child's side of ChildProcess::peer() and ChildProcess::fork():
//
//     VERBENA_PEER(doubler) { tell_parent(arguments.at(0) + hear_parent()); }
//
//     auto child = ChildProcess::peer("doubler", {"a"});
//     child.write_line("b");
//     EXPECT_EQ(child.read_line(), "ab");
//     EXPECT_EQ(child.wait(), 0);
//
// EXPECT and ASSERT work in a peer. A failure or an exception is printed, and makes the exit status 1.

namespace verbena::test {

/// Sends a line to ChildProcess::read_line().
void tell_parent(const std::string& line);
/// Sleeps until ChildProcess::write_line() sends a line. Returns an empty one once the input has ended.
std::string hear_parent();
/// Forks a child that does nothing, and lives until the input ends.
void fork_bystander();

/// Replaces this peer, by exec, with the one called `name`. That has the same pipes to the parent.
[[noreturn]] void become_peer(const std::string& name);

/// What VERBENA_PEER defines.
using PeerFunction = void (*)(const std::vector<std::string>& arguments);
/// The first argument of an executable that is to be a peer. The peer's name and arguments follow.
inline constexpr const char* peer_flag = "--peer";

/// For VERBENA_PEER.
bool register_peer(const char* name, PeerFunction function);
/// For main(): runs a peer, and returns the exit status.
int run_peer(const std::string& name, const std::vector<std::string>& arguments);
/// Takes the standard output for tell_parent(), runs `body`, and returns the exit status.
int run_as_child(const std::function<void()>& body);

}  // namespace verbena::test

/// Defines a function for ChildProcess::peer(). Its body sees `const std::vector<std::string>& arguments`.
#define VERBENA_PEER(name)                                                                               \
  static void name##_peer(const std::vector<std::string>& arguments);                                    \
  [[maybe_unused]] static const bool name##_known = ::verbena::test::register_peer(#name, &name##_peer); \
  static void name##_peer([[maybe_unused]] const std::vector<std::string>& arguments)
