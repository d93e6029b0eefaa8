#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

// How the processes of one host find each other: by the names of abstract Unix sockets. Such a name belongs
// to the network namespace, as an address does, and goes with its process. So there is no daemon, and nothing
// goes stale. Every name starts with the version of the layout, so that releases which differ in that do not
// meet.
namespace verbena::software::names {

/// A socket that listens under `name`. Empty if the name is taken.
base::Descriptor listen_as(std::string_view name);

enum class Answer : std::uint8_t { connected, backlog_full, other_user, nobody };

/// `socket` is set if the answer is `connected`.
Answer call(std::string_view name, base::Descriptor& socket);

bool is_same_user(const base::Descriptor& socket) noexcept;
/// The process at the other end, by its number in this PID namespace, or 0 if it has none.
pid_t process_behind(const base::Descriptor& socket) noexcept;

/// Holds `name` while the result is open. Empty if it is taken. Claims are apart from listeners' names.
base::Descriptor claim(std::string_view name);
/// Looking does not get in the way of a claim that is being made.
bool is_claimed(std::string_view name);
/// Makes the claim of that name readable, if there is one.
void notify(std::string_view name);
/// Returns whether it has been notified since the last call.
bool take_notice(const base::Descriptor& claim) noexcept;

/// What follows `prefix` in every name that starts with it. It reads all the namespace's sockets, so it is
/// slow.
std::vector<std::string> list(std::string_view prefix);

/// Whether a process of another release listens under a name that ends in this port. As slow as list().
bool is_of_another_release(std::uint16_t port);
/// listen_as() in the way of the release before this one, to tell its callers' trouble from silence.
base::Descriptor listen_for_earlier_release(std::string_view name);

inline constexpr std::string_view release_mismatch =
    "the peer runs another release of verbena, and both ends of `verbena run` need the same";

}  // namespace verbena::software::names
