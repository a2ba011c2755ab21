/* Calls a model on tensors of ones, and prints the first element of each float32 output.
 *
 *   cc run_model.c $(pkg-config --cflags --libs tiercel) -o run_model && ./run_model model.pt2 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiercel.h>

enum { kFreeSize = 4, kCalls = 3 };

static void check(tiercel_status status) {
  if (status == TIERCEL_OK) return;
  fprintf(stderr, "error %d: %s\n", (int)status, tiercel_last_error());
  exit(1);
}

static void* zeroed(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (!memory) abort();
  return memory;
}

static int is_float32(DLDataType dtype) { return dtype.code == kDLFloat && dtype.bits == 32; }

static DLTensor ones_for(const tiercel_port* port) {
  DLTensor tensor = {.device = {kDLCPU, 0}, .ndim = port->rank < 0 ? 0 : port->rank, .dtype = port->dtype};
  const size_t width = port->dtype.bits / 8;
  const float real = 1;
  const int64_t whole = 1;
  size_t count = 1;
  tensor.shape = zeroed((size_t)tensor.ndim, sizeof(int64_t));
  for (int dim = 0; dim < tensor.ndim; ++dim) {
    const int64_t least = port->least_sizes[dim], most = port->most_sizes[dim];
    tensor.shape[dim] = kFreeSize < least ? least : kFreeSize > most ? most : kFreeSize;
    count *= (size_t)tensor.shape[dim];
  }
  tensor.data = zeroed(count, width);
  for (size_t i = 0; i < count; ++i)
    memcpy((char*)tensor.data + i * width, is_float32(port->dtype) ? (const void*)&real : &whole, width);
  return tensor;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s MODEL [OPTIONS]\n", argv[0]);
    return 2;
  }
  tiercel_model* model = NULL;
  check(tiercel_load(argv[1], argc > 2 ? argv[2] : NULL, &model));

  const size_t count = tiercel_input_count(model);
  DLTensor* inputs = zeroed(count, sizeof(DLTensor));
  for (size_t i = 0; i < count; ++i) inputs[i] = ones_for(tiercel_input(model, i));

  for (int call = 0; call < kCalls; ++call) {
    tiercel_result* result = NULL;
    check(tiercel_call(model, inputs, count, &result));
    for (size_t i = 0; i < tiercel_result_count(result); ++i) {
      const DLTensor* output = tiercel_result_tensor(result, i);
      int is_empty = 0;
      for (int dim = 0; dim < output->ndim; ++dim) is_empty |= output->shape[dim] == 0;
      if (is_float32(output->dtype) && !is_empty)
        printf("%s %.6f\n", tiercel_result_name(result, i), *(const float*)output->data);
    }
    tiercel_result_free(result);
  }

  int64_t compiled = 0;
  check(tiercel_counter("calls.baseline", &compiled));
  printf("calls.baseline %lld\n", (long long)compiled);

  for (size_t i = 0; i < count; ++i) {
    free(inputs[i].data);
    free(inputs[i].shape);
  }
  free(inputs);
  tiercel_model_free(model);
  return 0;
}
