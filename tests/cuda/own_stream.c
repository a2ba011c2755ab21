/* Calls f(x: float32[4], k: float) through the C API, with memory and a stream of its own. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <tiercel.h>

#define MUST(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s: %s\n", #call, tiercel_last_error()), exit(1)))

static void show(const char* label, const void* on_device, CUstream stream) {
  float x[4];
  MUST(cuMemcpyDtoHAsync(x, (CUdeviceptr)on_device, sizeof x, stream));
  MUST(cuStreamSynchronize(stream));
  printf("%s: %g %g %g %g\n", label, x[0], x[1], x[2], x[3]);
}

int main(int argc, char** argv) {
  tiercel_model* model = NULL;
  MUST(tiercel_load(argv[argc - 1], "device=cuda, tf32=false", &model));

  CUcontext context = NULL;
  CUstream stream = NULL;
  CUmemoryPool pool = NULL;
  CUdeviceptr memory = 0;
  const CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  float x[4] = {1, 4, 3, 2};
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxPushCurrent(context));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  MUST(cuMemPoolCreate(&pool, &properties));
  MUST(cuMemAllocFromPoolAsync(&memory, sizeof x, pool, stream));
  MUST(cuMemcpyHtoDAsync(memory, x, sizeof x, stream));

  int64_t size = 4;
  double k = 0.5;
  DLTensor inputs[] = {{x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size}, {&k, {kDLCPU, 0}, 0, {kDLFloat, 64, 1}}};
  tiercel_result* result = NULL;
  const tiercel_status status = tiercel_call_on_stream(model, inputs, 2, stream, &result);
  printf("%d: %s\n", (int)status, tiercel_last_error());

  inputs[0].data = (void*)memory;
  inputs[0].device.device_type = kDLCUDA;
  MUST(tiercel_call_on_stream(model, inputs, 2, stream, &result));
  const DLTensor *doubled = tiercel_result_tensor(result, 0), *place = tiercel_result_tensor(result, 1);
  show(doubled->device.device_type == kDLCUDA ? "device 2" : "elsewhere", doubled->data, stream);
  printf("device %d: %d\n", (int)place->device.device_type, (int)*(const int64_t*)place->data);
  show("input", inputs[0].data, stream);
  tiercel_result_free(result);
  MUST(cuStreamSynchronize(stream));
  MUST(cuStreamDestroy(stream));
  tiercel_model_free(model);

  int64_t calls = 0;
  MUST(tiercel_counter("calls.cuda", &calls));
  printf("calls.cuda %d\n", (int)calls);
  return 0;
}
