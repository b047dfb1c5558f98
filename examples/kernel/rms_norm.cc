// RMS normalisation over the last axis, and its gradient, in float32. These are MindSpore's "aot" entry points.
#include <cmath>
#include <cstdint>
#include <cstring>

namespace {
constexpr double kEpsilon = 1e-6;

struct Rows {
  int64_t count = 1, width;
  Rows(int rank, const int64_t *shape) : width(shape[rank - 1]) {
    for (int axis = 0; axis < rank - 1; ++axis) count *= shape[axis];
  }
};

double MeanProduct(const float *a, const float *b, int64_t width) {
  double sum = 0;
  for (int64_t j = 0; j < width; ++j) sum += double(a[j]) * b[j];
  return sum / width;
}
}  // namespace

extern "C" int Forward(int, void **tensors, int *ranks, int64_t **shapes, const char **dtypes, void *, void *) {
  if (std::strcmp(dtypes[0], "float32")) return 1;
  const Rows rows(ranks[0], shapes[0]);
  auto x = static_cast<const float *>(tensors[0]);
  auto y = static_cast<float *>(tensors[1]);
  for (int64_t i = 0; i < rows.count; ++i, x += rows.width, y += rows.width) {
    const double scale = 1 / std::sqrt(MeanProduct(x, x, rows.width) + kEpsilon);
    for (int64_t j = 0; j < rows.width; ++j) y[j] = x[j] * scale;
  }
  return 0;
}

extern "C" int Backward(int, void **tensors, int *ranks, int64_t **shapes, const char **, void *, void *) {
  const Rows rows(ranks[0], shapes[0]);
  auto x = static_cast<const float *>(tensors[0]), dy = static_cast<const float *>(tensors[1]);
  auto dx = static_cast<float *>(tensors[2]);
  for (int64_t i = 0; i < rows.count; ++i, x += rows.width, dy += rows.width, dx += rows.width) {
    const double scale = 1 / std::sqrt(MeanProduct(x, x, rows.width) + kEpsilon);
    const double slope = scale * scale * MeanProduct(x, dy, rows.width);
    for (int64_t j = 0; j < rows.width; ++j) dx[j] = scale * (dy[j] - slope * x[j]);
  }
  return 0;
}
