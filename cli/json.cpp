#include "json.hpp"

#include <nlohmann/json.hpp>

#include "bench/measurement.hpp"
#include "bench/plan.hpp"
#include "check/report.hpp"
#include "inventory.hpp"
#include "ps/survey.hpp"
#include "verbena/base/version.hpp"

namespace verbena::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json unless_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json device_json(const Inventory::DeviceEntry& device) {
  Json json{{"name", device.name}, {"kind", to_string(device.kind)}, {"ports", Json::array()}};
  for (const PortInfo& port : device.ports) {
    json["ports"].push_back({{"number", port.number},
                             {"active", port.active},
                             {"link_layer", port.link_layer},
                             {"mtu", port.mtu},
                             {"max_message_size", port.max_message_size}});
  }
  for (const auto& [name, offered] : device.capabilities) {
    json["capabilities"][name] = offered;
  }
  for (const auto& [name, limit] : device.limits) {
    json["limits"][name] = limit;
  }
  return json;
}

Json place_json(const Report::Entry::Place& place) {
  Json json{{"label", place.label}, {"stack", Json::array()}};
  for (const SourceFrame& frame : place.frames) {
    json["stack"].push_back({{"function", unless_empty(frame.function)},
                             {"file", unless_empty(frame.file)},
                             {"line", frame.file.empty() ? Json() : Json(frame.line)},
                             {"module", frame.module},
                             {"offset", frame.offset}});
  }
  return json;
}

Json queue_pair_json(const Survey::QueuePair& queue_pair) {
  const supervision::QueuePairStatus& status = *queue_pair.status;
  return {{"number", status.number},
          {"device", queue_pair.device->name},
          {"type", status.type},
          {"state", status.state},
          {"peer", status.peer != 0 ? Json(status.peer) : Json()},
          {"peer_address", unless_empty(status.peer_address)},
          {"peer_pid", queue_pair.peer_process != 0 ? Json(queue_pair.peer_process) : Json()},
          {"transport", unless_empty(status.transport)},
          {"requests", status.outstanding},
          {"oldest_seconds", static_cast<double>(status.oldest_microseconds) / 1e6},
          {"receives", status.receives},
          {"shares_receives", status.shares_receives},
          {"bytes_sent", status.bytes_sent},
          {"bytes_received", status.bytes_received},
          {"bytes_sent_per_second", queue_pair.sent_per_second},
          {"bytes_received_per_second", queue_pair.received_per_second},
          {"send_completion_queue", status.send_queue},
          {"receive_completion_queue", status.receive_queue},
          {"stuck", unless_empty(queue_pair.stuck_on)}};
}

Json details_json(const supervision::DeviceStatus& device) {
  Json json{{"name", device.name},
            {"completion_queues", Json::array()},
            {"regions", Json::array()},
            {"listeners", device.listeners}};
  for (const supervision::CompletionQueueStatus& queue : device.completion_queues) {
    json["completion_queues"].push_back({{"depth", queue.depth},
                                         {"waiting", queue.waiting},
                                         {"armed", queue.is_armed},
                                         {"overflowed", queue.has_overflowed}});
  }
  for (const supervision::RegionStatus& region : device.regions) {
    json["regions"].push_back(
        {{"address", region.address}, {"length", region.length}, {"rights", region.rights}});
  }
  return json;
}

}  // namespace

std::string to_json(const Survey& survey) {
  Json processes = Json::array();
  for (const Survey::Process& process : survey.processes) {
    Json json{{"pid", process.number},
              {"name", process.status->name},
              {"stopped", process.status->is_stopped},
              {"answered", process.status->has_answered},
              {"queue_pairs", Json::array()}};
    for (const Survey::QueuePair& queue_pair : process.queue_pairs) {
      json["queue_pairs"].push_back(queue_pair_json(queue_pair));
    }
    if (survey.has_details) {
      json["devices"] = Json::array();
      for (const supervision::DeviceStatus& device : process.status->devices) {
        json["devices"].push_back(details_json(device));
      }
    }
    processes.push_back(std::move(json));
  }
  return one_line({{"processes", std::move(processes)}});
}

std::string json_string(std::string_view text) { return one_line(Json(text)); }

std::string to_json(const Report& report) {
  Json json{{"errors", report.errors()},
            {"notes", report.notes()},
            {"suppressed", report.suppressed},
            {"processes", report.processes},
            {"findings", Json::array()}};
  for (const Report::Entry& entry : report.entries) {
    const supervision::KindTraits& traits = traits_of(entry.kind);
    Json finding{{"kind", traits.name},    {"severity", traits.is_error ? "error" : "note"},
                 {"count", entry.count},   {"message", entry.headline},
                 {"detail", entry.detail}, {"remedy", traits.remedy},
                 {"places", Json::array()}};
    for (const Report::Entry::Place& place : entry.places) {
      finding["places"].push_back(place_json(place));
    }
    json["findings"].push_back(std::move(finding));
  }
  return one_line(json);
}

std::string to_json(const Inventory& inventory) {
  Json json{{"version", version()}, {"transports", Json::array()}, {"devices", Json::array()}};
  for (const auto& [transport, why_unusable] : inventory.transports) {
    json["transports"].push_back({{"name", to_string(transport)},
                                  {"usable", !why_unusable},
                                  {"reason", why_unusable ? Json(*why_unusable) : Json()}});
  }
  json["cross_memory"] = {
      {"usable", !inventory.why_no_cross_memory},
      {"reason", inventory.why_no_cross_memory ? Json(*inventory.why_no_cross_memory) : Json()}};
  for (const Inventory::DeviceEntry& device : inventory.devices) {
    json["devices"].push_back(device_json(device));
    json["devices"].back()["warning"] = device.warning ? Json(*device.warning) : Json();
  }
  return one_line(json);
}

std::string to_json(const Plan& plan, const Measurement& measurement) {
  Json json{{"test", plan.test},
            {"transport", to_string(measurement.transport)},
            {"size", plan.size},
            {"chain", plan.chain},
            {"memory", plan.memory == Memory::allocated ? "allocated" : "ordinary"},
            {"verified", plan.payload == Payload::verified},
            {"idle_connections", plan.idle_connections},
            {"messages", measurement.messages},
            {"seconds", measurement.elapsed.count()},
            {"messages_per_second", measurement.messages_per_second()},
            {"bytes_per_second", measurement.messages_per_second() * plan.size}};
  if (const auto& latency = measurement.latency) {
    json["latency_ns"] = {{"mean", latency->mean},
                          {"p50", latency->p50},
                          {"p99", latency->p99},
                          {"p999", latency->p999},
                          {"max", latency->max}};
  }
  return one_line(json);
}

}  // namespace verbena::cli
