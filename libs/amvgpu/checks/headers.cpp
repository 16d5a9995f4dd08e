// Compiles only if the hook's idea of HIP and HSA matches AMD's headers: the size of every
// argument of every function, the offset of every field that is read, and every constant.
#include "calls.h"

#include <cstdlib>
#include <cstring>
#include <hsa/hsa_ext_amd.h>
#include <type_traits>

// HIP's C declarations only, without the C++ overloads.
#undef __cplusplus
#include <hip/hip_runtime_api.h>
// After the header above, on which it relies.
#include <hip/hip_deprecated.h>

// The name is a macro for the newest version. The symbol keeps the oldest one's structure.
#undef hipGetDeviceProperties
hipError_t hipGetDeviceProperties(hipDeviceProp_tR0000 *, int);
hipError_t hipGetDevicePropertiesR0000(hipDeviceProp_tR0000 *, int);

template <size_t size, bool pointer> struct passed_as {};
template <class... T> struct list {};
template <class... T> using signature = list<passed_as<sizeof(T), std::is_pointer<T>::value>...>;

template <class R, class... T> signature<R, T...> signature_of(R (*)(T...));

#define SAME_CALL(n, name, ...)                                                                    \
    static_assert(                                                                                 \
        std::is_same<decltype(signature_of(library().name)), decltype(signature_of(name))>(),      \
        #name);
HIP_COUNTED(SAME_CALL, 0)
HIP_REPORTED(SAME_CALL, 0)
HIP_HELPERS(SAME_CALL, 0)
HSA_WRAPPED(SAME_CALL, 0)
HSA_HELPERS(SAME_CALL, 0)

#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&                    \
                      sizeof(ours().our_field) == sizeof(theirs().their_field),                    \
                  #theirs "." #their_field)
SAME_FIELD(extent, width, hipExtent, width);
SAME_FIELD(extent, height, hipExtent, height);
SAME_FIELD(extent, depth, hipExtent, depth);
SAME_FIELD(pitched, pointer, hipPitchedPtr, ptr);
SAME_FIELD(pitched, pitch, hipPitchedPtr, pitch);
SAME_FIELD(channels, x, hipChannelFormatDesc, x);
SAME_FIELD(channels, y, hipChannelFormatDesc, y);
SAME_FIELD(channels, z, hipChannelFormatDesc, z);
SAME_FIELD(channels, w, hipChannelFormatDesc, w);
SAME_FIELD(array_2d, width, HIP_ARRAY_DESCRIPTOR, Width);
SAME_FIELD(array_2d, height, HIP_ARRAY_DESCRIPTOR, Height);
SAME_FIELD(array_2d, format, HIP_ARRAY_DESCRIPTOR, Format);
SAME_FIELD(array_2d, channels, HIP_ARRAY_DESCRIPTOR, NumChannels);
SAME_FIELD(array_3d, width, HIP_ARRAY3D_DESCRIPTOR, Width);
SAME_FIELD(array_3d, height, HIP_ARRAY3D_DESCRIPTOR, Height);
SAME_FIELD(array_3d, depth, HIP_ARRAY3D_DESCRIPTOR, Depth);
SAME_FIELD(array_3d, format, HIP_ARRAY3D_DESCRIPTOR, Format);
SAME_FIELD(array_3d, channels, HIP_ARRAY3D_DESCRIPTOR, NumChannels);
SAME_FIELD(array_3d, flags, HIP_ARRAY3D_DESCRIPTOR, Flags);
SAME_FIELD(placement, type, hipMemAllocationProp, type);
SAME_FIELD(placement, location, hipMemAllocationProp, location.type);
SAME_FIELD(placement, device, hipMemAllocationProp, location.id);
SAME_FIELD(placement, device, hipMemPoolProps, location.id);

#define SAME(ours, theirs) static_assert(size_t(ours) == size_t(theirs), #theirs)
SAME(TOTAL_MEMORY_R0000, offsetof(hipDeviceProp_tR0000, totalGlobalMem));
SAME(TOTAL_MEMORY_R0600, offsetof(hipDeviceProp_tR0600, totalGlobalMem));
SAME(HIP_OK, hipSuccess);
SAME(HIP_OUT_OF_MEMORY, hipErrorOutOfMemory);
SAME(HIP_ATTACH_GLOBAL, hipMemAttachGlobal);
SAME(HIP_LOCATION_DEVICE, hipMemLocationTypeDevice);
SAME(HIP_ALLOCATION_PINNED, hipMemAllocationTypePinned);
SAME(HIP_ARRAY_LAYERED, hipArrayLayered);
SAME(HIP_ARRAY_CUBEMAP, hipArrayCubemap);
SAME(0, hipStreamCaptureStatusNone);
SAME(HSA_PRIORITY_LOW, HSA_AMD_QUEUE_PRIORITY_LOW);
SAME(HSA_PRIORITY_HIGH, HSA_AMD_QUEUE_PRIORITY_HIGH);
SAME(FORMAT_U8, HIP_AD_FORMAT_UNSIGNED_INT8);
SAME(FORMAT_U16, HIP_AD_FORMAT_UNSIGNED_INT16);
SAME(FORMAT_U32, HIP_AD_FORMAT_UNSIGNED_INT32);
SAME(FORMAT_S8, HIP_AD_FORMAT_SIGNED_INT8);
SAME(FORMAT_S16, HIP_AD_FORMAT_SIGNED_INT16);
SAME(FORMAT_S32, HIP_AD_FORMAT_SIGNED_INT32);
SAME(FORMAT_HALF, HIP_AD_FORMAT_HALF);
SAME(FORMAT_FLOAT, HIP_AD_FORMAT_FLOAT);
