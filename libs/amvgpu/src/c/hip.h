// The parts of HIP's and HSA's binary interface that the library reads. check.sh compares them
// with AMD's headers.
#pragma once
#include "sys.h"

enum { HIP_OK = 0, HIP_OUT_OF_MEMORY = 2 };
enum { HIP_ATTACH_GLOBAL = 1, HIP_LOCATION_DEVICE = 1, HIP_ALLOCATION_PINNED = 1 };
enum { HIP_ARRAY_LAYERED = 1, HIP_ARRAY_CUBEMAP = 4 };
enum { HSA_PRIORITY_LOW = 0, HSA_PRIORITY_HIGH = 2 };
// Where totalGlobalMem is in the two versions of hipDeviceProp_t.
enum { TOTAL_MEMORY_R0000 = 256, TOTAL_MEMORY_R0600 = 288 };

enum format {
    FORMAT_U8 = 0x01,
    FORMAT_U16 = 0x02,
    FORMAT_U32 = 0x03,
    FORMAT_S8 = 0x08,
    FORMAT_S16 = 0x09,
    FORMAT_S32 = 0x0a,
    FORMAT_HALF = 0x10,
    FORMAT_FLOAT = 0x20,
};

struct extent {
    size_t width, height, depth;
};

struct pitched {
    void *pointer;
    size_t pitch, width, height;
};

struct channels {
    int x, y, z, w, kind;
};

struct array_2d {
    size_t width, height;
    int format;
    unsigned channels;
};

struct array_3d {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
};

// How both hipMemAllocationProp and hipMemPoolProps begin.
struct placement {
    int type, handle_types, location, device;
};

struct agent {
    uint64_t handle;
};
