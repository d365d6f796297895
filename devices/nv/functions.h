/* The functions of NVIDIA's libraries that the plugin calls, as X(result, name, parameters). A name
 * is the symbol's, less the library's prefix. A test holds them to NVIDIA's headers. */
#ifndef GRAFT_DEVICES_NV_FUNCTIONS_H
#define GRAFT_DEVICES_NV_FUNCTIONS_H

// clang-format off
#define NV_DRIVER_FUNCTIONS(X) \
  X(CUresult, Init, (unsigned)) \
  X(CUresult, DriverGetVersion, (int *)) \
  X(CUresult, GetErrorName, (CUresult, const char **)) \
  X(CUresult, GetErrorString, (CUresult, const char **)) \
  X(CUresult, DeviceGetCount, (int *)) \
  X(CUresult, DeviceGet, (CUdevice *, int)) \
  X(CUresult, DeviceGetName, (char *, int, CUdevice)) \
  X(CUresult, DeviceGetAttribute, (int *, CUdevice_attribute, CUdevice)) \
  X(CUresult, DevicePrimaryCtxRetain, (CUcontext *, CUdevice)) \
  X(CUresult, DevicePrimaryCtxRelease_v2, (CUdevice)) \
  X(CUresult, CtxPushCurrent_v2, (CUcontext)) \
  X(CUresult, CtxPopCurrent_v2, (CUcontext *)) \
  X(CUresult, CtxEnablePeerAccess, (CUcontext, unsigned)) \
  X(CUresult, CtxGetStreamPriorityRange, (int *, int *)) \
  X(CUresult, MemAlloc_v2, (CUdeviceptr *, size_t)) \
  X(CUresult, MemFree_v2, (CUdeviceptr)) \
  X(CUresult, MemGetInfo_v2, (size_t *, size_t *)) \
  X(CUresult, MemHostAlloc, (void **, size_t, unsigned)) \
  X(CUresult, MemFreeHost, (void *)) \
  X(CUresult, MemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream)) \
  X(CUresult, MemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream)) \
  X(CUresult, MemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
  X(CUresult, MemcpyPeerAsync, (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream)) \
  X(CUresult, StreamCreateWithPriority, (CUstream *, unsigned, int)) \
  X(CUresult, StreamDestroy_v2, (CUstream)) \
  X(CUresult, StreamSynchronize, (CUstream)) \
  X(CUresult, StreamWaitEvent, (CUstream, CUevent, unsigned)) \
  X(CUresult, EventCreate, (CUevent *, unsigned)) \
  X(CUresult, EventRecord, (CUevent, CUstream)) \
  X(CUresult, EventQuery, (CUevent)) \
  X(CUresult, EventSynchronize, (CUevent)) \
  X(CUresult, EventElapsedTime, (float *, CUevent, CUevent)) \
  X(CUresult, EventDestroy_v2, (CUevent)) \
  X(CUresult, ModuleLoadData, (CUmodule *, const void *)) \
  X(CUresult, ModuleGetFunction, (CUfunction *, CUmodule, const char *)) \
  X(CUresult, ModuleUnload, (CUmodule)) \
  X(CUresult, LaunchKernel, (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, \
                             unsigned, unsigned, CUstream, void **, void **))

#define NV_NVRTC_FUNCTIONS(X) \
  X(const char *, GetErrorString, (nvrtcResult)) \
  X(nvrtcResult, GetNumSupportedArchs, (int *)) \
  X(nvrtcResult, GetSupportedArchs, (int *)) \
  X(nvrtcResult, CreateProgram, (nvrtcProgram *, const char *, const char *, int, \
                                 const char *const *, const char *const *)) \
  X(nvrtcResult, DestroyProgram, (nvrtcProgram *)) \
  X(nvrtcResult, CompileProgram, (nvrtcProgram, int, const char *const *)) \
  X(nvrtcResult, GetProgramLogSize, (nvrtcProgram, size_t *)) \
  X(nvrtcResult, GetProgramLog, (nvrtcProgram, char *)) \
  X(nvrtcResult, GetCUBINSize, (nvrtcProgram, size_t *)) \
  X(nvrtcResult, GetCUBIN, (nvrtcProgram, char *)) \
  X(nvrtcResult, GetPTXSize, (nvrtcProgram, size_t *)) \
  X(nvrtcResult, GetPTX, (nvrtcProgram, char *))

#define NV_CUBLASLT_FUNCTIONS(X) \
  X(const char *, GetStatusName, (cublasStatus_t)) \
  X(cublasStatus_t, Create, (cublasLtHandle_t *)) \
  X(cublasStatus_t, Destroy, (cublasLtHandle_t)) \
  X(cublasStatus_t, MatmulDescCreate, (cublasLtMatmulDesc_t *, cublasComputeType_t, cudaDataType_t)) \
  X(cublasStatus_t, MatmulDescDestroy, (cublasLtMatmulDesc_t)) \
  X(cublasStatus_t, MatmulDescSetAttribute, \
    (cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, const void *, size_t)) \
  X(cublasStatus_t, MatrixLayoutCreate, \
    (cublasLtMatrixLayout_t *, cudaDataType_t, uint64_t, uint64_t, int64_t)) \
  X(cublasStatus_t, MatrixLayoutDestroy, (cublasLtMatrixLayout_t)) \
  X(cublasStatus_t, MatrixLayoutSetAttribute, \
    (cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t, const void *, size_t)) \
  X(cublasStatus_t, MatmulPreferenceCreate, (cublasLtMatmulPreference_t *)) \
  X(cublasStatus_t, MatmulPreferenceDestroy, (cublasLtMatmulPreference_t)) \
  X(cublasStatus_t, MatmulPreferenceSetAttribute, \
    (cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, const void *, size_t)) \
  X(cublasStatus_t, MatmulAlgoGetHeuristic, \
    (cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, \
     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int, \
     cublasLtMatmulHeuristicResult_t *, int *)) \
  X(cublasStatus_t, Matmul, \
    (cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *, cublasLtMatrixLayout_t, \
     const void *, cublasLtMatrixLayout_t, const void *, const void *, cublasLtMatrixLayout_t, \
     void *, cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t *, void *, size_t, CUstream))
// clang-format on

#endif
