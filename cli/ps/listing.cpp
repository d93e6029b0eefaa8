#include "ps/listing.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "text.hpp"

namespace verbena::cli {
namespace {

using Cells = std::vector<std::string>;

/// The first row has the headings. Without another there is no table.
void add_table(std::vector<std::string>& lines, const std::vector<Cells>& rows) {
  if (rows.size() == 1) {
    return;
  }
  std::vector<std::size_t> widths(rows.front().size());
  for (const Cells& row : rows) {
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, std::size_t width) {
      return std::max(cell.size(), width);
    });
  }
  for (const Cells& row : rows) {
    std::string line;
    for (std::size_t column = 0; column != row.size(); ++column) {
      line += fmt::format("  {:{}}", row[column], widths[column]);
    }
    lines.push_back(printable(line.erase(line.find_last_not_of(' ') + 1)));
  }
}

std::string describe_peer(const Survey::QueuePair& queue_pair) {
  const supervision::QueuePairStatus& status = *queue_pair.status;
  if (status.peer == 0) {
    return status.peer_address.empty() ? "-" : status.peer_address;
  }
  if (queue_pair.peer_process != 0) {
    return fmt::format("{:#x} in {}", status.peer, queue_pair.peer_process);
  }
  return fmt::format("{:#x}{}{}", status.peer, status.peer_address.empty() ? "" : " on ",
                     status.peer_address);
}

Cells cells_of(const Survey::QueuePair& queue_pair, bool with_rates) {
  const supervision::QueuePairStatus& status = *queue_pair.status;
  const auto amount = [with_rates](std::uint64_t total, double rate) {
    return with_rates ? format_size(static_cast<std::uint64_t>(rate)) + "/s" : format_size(total);
  };
  return {fmt::format("{:#x}", status.number),
          status.type,
          status.state,
          describe_peer(queue_pair),
          status.transport.empty() ? "-" : status.transport,
          std::to_string(status.outstanding),
          status.outstanding == 0
              ? "-"
              : fmt::format("{:.1f} s", static_cast<double>(status.oldest_microseconds) / 1e6),
          fmt::format("{}{}", status.receives, status.shares_receives ? " shared" : ""),
          amount(status.bytes_sent, queue_pair.sent_per_second),
          amount(status.bytes_received, queue_pair.received_per_second),
          queue_pair.stuck_on};
}

void add_details(std::vector<std::string>& lines, const supervision::DeviceStatus& device) {
  lines.push_back("\n  Device " + printable(device.name));
  std::vector<Cells> queues{{"CQ", "DEPTH", "WAITING", "ARMED", "QUEUE PAIRS"}};
  for (const supervision::CompletionQueueStatus& queue : device.completion_queues) {
    queues.push_back({std::to_string(queues.size() - 1),
                      queue.has_overflowed ? "overflowed" : std::to_string(queue.depth),
                      std::to_string(queue.waiting), queue.is_armed ? "yes" : "no", ""});
  }
  for (const supervision::QueuePairStatus& queue_pair : device.queue_pairs) {
    const bool has_one = queue_pair.send_queue == queue_pair.receive_queue;
    queues.at(queue_pair.send_queue + 1).back() +=
        fmt::format("{:#x}{} ", queue_pair.number, has_one ? "" : " (sends)");
    queues.at(queue_pair.receive_queue + 1).back() +=
        has_one ? "" : fmt::format("{:#x} (receives) ", queue_pair.number);
  }
  add_table(lines, queues);

  std::vector<Cells> regions{{"REGION", "LENGTH", "RIGHTS"}};
  for (const supervision::RegionStatus& region : device.regions) {
    regions.push_back({fmt::format("{:#x}", region.address), format_size(region.length),
                       fmt::format("{}", fmt::join(region.rights, ", "))});
  }
  add_table(lines, regions);
  for (const std::string& listener : device.listeners) {
    lines.push_back("  It listens on " + printable(listener));
  }
}

}  // namespace

std::string to_listing(const Survey& survey, bool with_rates) {
  std::vector<std::string> lines;
  for (const Survey::Process& process : survey.processes) {
    const char* const silence = process.status->is_stopped ? " (stopped)" : " (does not answer)";
    lines.push_back(fmt::format("{}{} {}{}", lines.empty() ? "" : "\n", process.number,
                                printable(process.status->name),
                                process.status->has_answered ? "" : silence));
    std::vector<Cells> rows{{"QP", "TYPE", "STATE", "PEER", "VIA", "REQUESTS", "OLDEST", "RECEIVES", "SENT",
                             "RECEIVED", "STUCK"}};
    for (const Survey::QueuePair& queue_pair : process.queue_pairs) {
      rows.push_back(cells_of(queue_pair, with_rates));
    }
    add_table(lines, rows);
    if (survey.has_details) {
      std::ranges::for_each(process.status->devices, [&](const auto& device) { add_details(lines, device); });
    }
  }
  return lines.empty() ? "No process of this user has a queue pair or a listener on the software device."
                       : fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace verbena::cli
