#include "provider/software/datagram/router.hpp"

#include <fmt/ranges.h>

#include <cstdlib>

#include "base/logging.hpp"
#include "base/random.hpp"

namespace verbena::software {
namespace {

std::string group_names(const Gid& group, std::string_view part) {
  return fmt::format("group/{:02x}/{}/", fmt::join(group, ""), part);
}

void notify_senders(const Gid& group) {
  const std::string prefix = group_names(group, "sender");
  for (const std::string& sender : names::list(prefix)) {
    names::notify(prefix + sender);
  }
}

}  // namespace

DatagramRouter::Membership::Membership(const Gid& group, std::uint32_t queue_pair)
    : group_(group), claim_(names::claim(group_names(group, "member") + std::to_string(queue_pair))) {
  if (!claim_) {
    throw Error(Errc::address_in_use, "join a multicast group",
                "another process has taken the member's name");
  }
  notify_senders(group);
}

DatagramRouter::Membership::~Membership() {
  claim_.reset();
  try {
    notify_senders(group_);
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "leave a multicast group: {}", error.what());
  }
}

std::uint32_t DatagramRouter::number_of(const DatagramPath& path) {
  if (const auto found = numbers_.find(path); found != numbers_.end()) {
    return found->second;
  }
  const auto number = static_cast<std::uint32_t>(paths_.size());
  paths_.push_back(path);
  numbers_.emplace(path, number);
  device().seams().tell(happening::PathMade{device(), number, path});
  return number;
}

void DatagramRouter::add_receiver(std::vector<Receiver>& receivers, const Envelope& envelope,
                                  const Host& host) {
  const Directory::Way way = directory_.find({.number = envelope.destination, .host = host});
  if (way.session != nullptr || way.remote) {
    receivers.push_back(
        {envelope, Session::Use(way.session != nullptr ? *way.session : directory_.call(*way.remote))});
  } else if (!way.obstacle.empty() && std::exchange(latest_obstacle_, way.obstacle) != way.obstacle) {
    base::log(LogLevel::warning, "dropping datagrams: {}", way.obstacle);
  }
}

std::vector<DatagramRouter::Receiver> DatagramRouter::find(std::uint32_t source, DatagramAddress address,
                                                           base::Descriptor& notices) {
  const DatagramPath& path = paths_.at(static_cast<std::uint64_t>(address) >> 32U);
  Envelope envelope = path.envelope;
  envelope.source = source;
  envelope.destination = static_cast<std::uint32_t>(address);
  std::vector<Receiver> receivers;
  if (envelope.destination == multicast_queue_pair) {
    if (!notices) {  // Before the list is read, so that no member can come unnoticed.
      notices = names::claim(group_names(envelope.destination_gid, "sender") +
                             std::to_string(base::random_nonzero<std::uint64_t>()));
    }
    for (const std::string& member : names::list(group_names(envelope.destination_gid, "member"))) {
      envelope.destination = static_cast<std::uint32_t>(std::strtoul(member.c_str(), nullptr, 10));
      add_receiver(receivers, envelope, directory_.network().host);
    }
  } else if (path.host) {
    add_receiver(receivers, envelope, *path.host);
  }
  return receivers;
}

}  // namespace verbena::software
