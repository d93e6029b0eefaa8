#pragma once

namespace verbena::dropin {

/// From now on `_exit()` waits for what this process has written to its rsockets. Throws Errc::limit_reached.
void deliver_at_immediate_exit();

}  // namespace verbena::dropin
