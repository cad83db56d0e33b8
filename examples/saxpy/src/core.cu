#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cuda_runtime.h>

__global__ void saxpy_kernel(float a, const float* x, float* y, size_t count) {
  const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}

static cudaError_t run(float a, const char* x, const char* y, char* result, size_t bytes) {
  const size_t count = bytes / sizeof(float);
  float* both = nullptr;
  cudaError_t status = cudaMalloc(&both, 2 * bytes);
  if (!status) status = cudaMemcpy(both, x, bytes, cudaMemcpyHostToDevice);
  if (!status) status = cudaMemcpy(both + count, y, bytes, cudaMemcpyHostToDevice);
  if (!status) {
    saxpy_kernel<<<count / 256 + 1, 256>>>(a, both, both + count, count);
    status = cudaGetLastError();
  }
  if (!status) status = cudaMemcpy(result, both + count, bytes, cudaMemcpyDeviceToHost);
  cudaFree(both);
  return status;
}

static PyObject* saxpy(PyObject*, PyObject* arguments) {
  float a;
  const char *x, *y;
  Py_ssize_t x_bytes, y_bytes;
  if (!PyArg_ParseTuple(arguments, "fy#y#", &a, &x, &x_bytes, &y, &y_bytes)) return nullptr;
  if (x_bytes != y_bytes || x_bytes % sizeof(float)) {
    return PyErr_Format(PyExc_ValueError, "x and y must hold the same number of floats");
  }
  PyObject* result = PyBytes_FromStringAndSize(nullptr, y_bytes);
  if (!result) return nullptr;
  if (const cudaError_t status = run(a, x, y, PyBytes_AsString(result), y_bytes)) {
    Py_DECREF(result);
    return PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(status));
  }
  return result;
}

static PyMethodDef methods[] = {{"saxpy", saxpy, METH_VARARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&module); }
