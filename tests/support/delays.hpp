#pragma once

namespace verbena::test {

/// With `VERBENA_TEST_DELAYS=N`, threads now and then sleep at one in N of the library's comparisons, picked
/// at random for each process. That widens races of a few instructions. It needs the `asan` preset, whose
/// library calls a coverage hook at every comparison. Call it before any thread starts.
void start_random_delays();

}  // namespace verbena::test
