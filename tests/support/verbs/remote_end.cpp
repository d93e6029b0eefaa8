#include "support/verbs/remote_end.hpp"

#include <unistd.h>

#include <cstdlib>
#include <map>
#include <thread>

#include "support/support.hpp"

namespace verbena::test {
namespace {

void poll_briefly(const Side& side) {
  for (const Deadline end = Clock::now() + 3ms; Clock::now() < end;) {
    drain(side.receives);
  }
}

std::jthread start_stream(const Side& side, const SendRequest& request) {
  side.run(request);
  return std::jthread([&side, request](const std::stop_token& stop) {
    do {
      side.post(request.signaled());
    } while (side.next_send().is_success() && !stop.stop_requested());
  });
}

VERBENA_PEER(remote_end) {
  const Listener listener(Target::parse(arguments.at(0)));
  tell_parent(std::to_string(listener.port()));
  Side side = listener.accept({.placement = placements.at(std::stoul(arguments.at(1)))});
  const MemoryRegion memory = side.pattern(std::stoul(arguments.at(2)), 1);
  // ThreadSanitizer cannot see the order that the parent gives. Unlike a poll, this always takes the lock.
  const auto meet_library = [&] { static_cast<void>(side.queue.counters()); };
  meet_library();
  tell_parent(to_line(memory.remote()));

  std::jthread stream;
  std::string argument;
  const std::map<std::string, std::function<void()>> orders{
      {"sleep", [] {}},
      {"compute", [] {}},
      {"exit", [] {}},
      {"held", [] { tell_parent(std::to_string(held_bytes())); }},
      {"poll", [&] { poll_briefly(side); }},
      {"keep-polling", [&] { poll_briefly(side); }},
      {"arm", [&] { EXPECT_TRUE(side.sends.request_notify() && side.receives.request_notify()); }},
      {"receive", [&] { side.post(receive(memory)); }},
      {"expect",
       [&] {
         drain(side.receives);
         meet_library();
         EXPECT_TRUE(has_pattern(memory.bytes(), std::stoul(argument)));
         meet_library();
       }},
      {"stream", [&] { stream = start_stream(side, write(memory, remote_from_line(argument))); }},
      {"fork", fork_bystander}};
  for (std::string line = hear_parent(); !line.empty(); line = hear_parent()) {
    const std::string word = line.substr(0, line.find(' '));
    argument = line.substr(word.size());
    orders.at(word)();
    tell_parent("done");
    while (word == "compute" && !is_readable(STDIN_FILENO)) {
    }
    while (word == "keep-polling" && !is_readable(STDIN_FILENO)) {
      drain(side.receives);
    }
    if (word == "exit") {
      std::exit(0);  // NOLINT(concurrency-mt-unsafe): exiting among running threads is the point.
    }
  }
}

}  // namespace

RemoteEnd::RemoteEnd(const Target& target, Placement placement, std::size_t size,
                     const ConnectionOptions& options)
    : process(ChildProcess::peer(
          "remote_end",
          {target.to_string(), std::to_string(static_cast<int>(placement)), std::to_string(size)})),
      local(Side::dial(target, port_from_line(process.read_line()),
                       {.placement = placement, .connection = options})),
      memory(remote_from_line(process.read_line())) {}

void RemoteEnd::order(const std::string& line) {
  process.write_line(line);
  process.read_line();
}

std::size_t RemoteEnd::held_bytes() {
  process.write_line("held");
  const std::size_t bytes = std::stoul(process.read_line());
  process.read_line();
  return bytes;
}

}  // namespace verbena::test
