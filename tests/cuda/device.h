// What the stand-ins share: the device's memory, its streams, and a log of what they were asked to do.
#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace stand_in {

using Work = std::function<void()>;

// Every entry point holds it.
std::recursive_mutex& mutex();
bool has_context();

// If STAND_IN_SHARES_MEMORY is set, any address is the device's, and work is done as soon as it is given.
bool is_allocated(const void* start, size_t bytes);
// Work waits in its stream until something waits for it, or goes to the graph that the stream is capturing.
CUresult enqueue(CUstream stream, Work work);
// Adds a line to STAND_IN_FOLDER/log.
void note(const std::string& line);

}  // namespace stand_in
