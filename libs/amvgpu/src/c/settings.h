// Where settings come from: the plugin's limits file, PID 1's environment and the process's own.
#pragma once
#include "text.h"

#define MAX_DEVICES 64

// The environment that this process was started with.
const char *startup_value(const char *name);
// The limits file alone. NULL without one.
const char *granted_value(const char *name);
// What the container was given, whatever this process did since: the limits file, then PID 1,
// then the start-up environment.
const char *container_value(const char *name);
// The limit of each of the container's devices, 0 for none.
void read_limits(uint64_t limits[MAX_DEVICES]);
bool has_limits_file(void);
const char *accounts_path(void);
