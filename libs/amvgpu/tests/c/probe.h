// The probe is a HIP program that takes one command a line and answers each with a line.
#pragma once
#include "standin.h"
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

// These return false if the command is not one of theirs.
bool run_call(const char *name, const size_t *numbers);
bool run_load(const char *name, const size_t *numbers);
