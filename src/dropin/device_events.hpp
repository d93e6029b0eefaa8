#pragma once

#include "provider/software/device_core.hpp"

// How what befalls a whole device reaches the program's contexts and completion channels. Thread-safe.
namespace verbena::dropin {

struct Adapter;
struct Channel;
struct Context;

// Each hears of its device from the first call to the second.
void watch_device(Context& context);
void unwatch_device(Context& context) noexcept;
void watch_device(Channel& channel, const Adapter& adapter);
void unwatch_device(Channel& channel) noexcept;

void report_device_event(const Adapter& adapter, software::DeviceEvent event);

}  // namespace verbena::dropin
