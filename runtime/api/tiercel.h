/* Tiercel's C API: runs .pt2 and .tir files in a process with no Python.
 *
 * Build with `pkg-config --cflags --libs tiercel`. No exception leaves these functions. One that can fail returns a
 * status, leaves its message for tiercel_last_error, and sets what it would have made to NULL. */
#ifndef TIERCEL_H
#define TIERCEL_H

/* Any version of DLPack's header will do, such as PyTorch's, if it comes first. */
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum tiercel_status {
  TIERCEL_OK = 0,
  TIERCEL_ERROR_USAGE = 1, /* a null pointer, an index out of range, an unknown option or counter */
  TIERCEL_ERROR_LOAD = 2,  /* a file that is absent, damaged or foreign, or that needs ops which Tiercel lacks */
  TIERCEL_ERROR_INPUT = 3, /* an input that is missing, or has a wrong dtype or size; nothing has run */
  TIERCEL_ERROR_RUN = 4,   /* an op or an assertion failed, as it would in PyTorch */
  TIERCEL_ERROR_MEMORY = 5,
  TIERCEL_ERROR_INTERNAL = 6 /* a fault in Tiercel */
} tiercel_status;

const char* tiercel_version(void);

/* Of this thread's last failure. It lasts until the next one. */
const char* tiercel_last_error(void);

/* Models */

typedef struct tiercel_model tiercel_model;

/* `options` is NULL, or some of these with commas between:
 *   tier=auto|interpreter|baseline|optimized   of each call after a variant's first, which is interpreted
 *   threads=N                                  for kernels; the default is OMP_NUM_THREADS, or the cores allowed
 *   freeze=true|false                          whether to keep prepared copies of weights; true is faster
 *   device=cpu|cuda|cuda:N                     where the weights go, and where the inputs and outputs are
 *   tf32=true|false                            whether a GPU may round float32 products to TF32; the default is false
 * The model keeps its own copy of the weights, so the file may then be changed or removed. */
tiercel_status tiercel_load(const char* path, const char* options, tiercel_model** model);

/* Its results and tensors stay valid. NULL is ignored, here and in the other functions that free. */
void tiercel_model_free(tiercel_model* model);

/* An input or an output. Those inside dicts and tuples are listed one by one, and constants are left out. A number is a
 * tensor of rank 0. Later versions may add fields at the end. */
typedef struct tiercel_port {
  const char* name;     /* its path, as in "batch.ids.0" */
  DLDataType dtype;     /* bool has code 6 and 8 bits */
  int32_t rank;         /* -1 if a .tir file declares nothing */
  const int64_t* sizes; /* -1 where a size may vary */
  const int64_t* least_sizes;
  const int64_t* most_sizes; /* INT64_MAX where there is no limit */
} tiercel_port;

size_t tiercel_input_count(const tiercel_model* model);
/* 0 for a .tir file, which declares none. */
size_t tiercel_output_count(const tiercel_model* model);
/* These last as long as the model. NULL if the index is out of range. */
const tiercel_port* tiercel_input(const tiercel_model* model, size_t index);
const tiercel_port* tiercel_output(const tiercel_model* model, size_t index);

/* Calls */

typedef struct tiercel_result tiercel_result;

/* The inputs are on the model's device, in the order of their ports, with strides that are NULL or not negative. They
 * are used in place: a model that writes to an input writes to your memory, and an output that is an input, or a view
 * of one, points into it. A number is always on the CPU. Many threads may call one model, unless it writes to its own
 * buffers. On a GPU, the call returns once CUDA's default stream has been given the work. */
tiercel_status tiercel_call(tiercel_model* model, const DLTensor* inputs, size_t count, tiercel_result** result);
/* With a CUstream or a cudaStream_t of the device's primary context. The outputs are freed in that stream's order, so
 * it must outlive them. A model on the CPU ignores it. */
tiercel_status tiercel_call_on_stream(tiercel_model* model, const DLTensor* inputs, size_t count, void* stream,
                                      tiercel_result** result);

size_t tiercel_result_count(const tiercel_result* result);
/* These last as long as the result. NULL if the index is out of range. A tensor has the strides that PyTorch would give
 * it, which need not be contiguous. */
const DLTensor* tiercel_result_tensor(const tiercel_result* result, size_t index);
const char* tiercel_result_name(const tiercel_result* result, size_t index);
/* The same memory, in a tensor that outlives the result. Call its deleter, or hand it to another library. */
tiercel_status tiercel_result_export(const tiercel_result* result, size_t index, DLManagedTensor** tensor);
void tiercel_result_free(tiercel_result* result);

/* The process */

/* calls.interpreter, calls.baseline, calls.optimized, calls.cuda, guard_failures, variants_compiled, kernels_compiled,
 * compile_failures or cache_hits. */
tiercel_status tiercel_counter(const char* name, int64_t* value);

/* Returns once no compilation is queued or running. */
tiercel_status tiercel_wait(void);

/* Shells. One thread at a time may use each. While it runs a statement, SIGINT stops that statement. */

typedef struct tiercel_shell tiercel_shell;

/* `options` are as for tiercel_load. */
tiercel_status tiercel_shell_create(const char* options, tiercel_shell** shell);
void tiercel_shell_free(tiercel_shell* shell);

/* The shell's function is your model itself, with the variants that your calls have made. */
tiercel_status tiercel_shell_add_model(tiercel_shell* shell, const char* name, tiercel_model* model);
/* The shell's variable is your memory, which must outlive the shell. */
tiercel_status tiercel_shell_add_tensor(tiercel_shell* shell, const char* name, const DLTensor* tensor);

/* Runs the lines of a script. `output` may be NULL, and otherwise gets all that they print, errors too, until the next
 * use of the shell. If a line fails, the rest still run, and the status is TIERCEL_ERROR_RUN. */
tiercel_status tiercel_shell_execute(tiercel_shell* shell, const char* script, const char** output);
/* Reads standard input until its end or `:quit`, with line editing if it is a terminal. */
tiercel_status tiercel_shell_interact(tiercel_shell* shell);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
